"""Cut a command's long output down to the part that explains a failure."""

import re

from cowo._text import printable

_START_CHARS = 1000
_MIDDLE_CHARS = 5000
_END_CHARS = 6000
_LONGEST_LINE = 500
_LINES_BEFORE = 2
_LINES_AFTER = 5
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(\x07|\x1b\\))")
_TROUBLE = re.compile(
    r"^E {2,}|^not ok|^Traceback|^\s*\d+ failing|\b(FAIL|FAILED|ERROR|panicked|fatal)\b|[✗✕✖●]"
    r"|(Error|Exception|\berror)(:|\[| TS\d)"
)


def as_plain_text(output: str) -> str:
    """Remove terminal codes, and keep only the last state of a line that was redrawn."""
    lines = _TERMINAL_CODE.sub("", output).split("\n")
    return printable("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def excerpt(text: str) -> str:
    """Return the text's start and end, and between them the first lines that mention a failure."""
    if len(text) <= _START_CHARS + _MIDDLE_CHARS + _END_CHARS:
        return text.strip()
    lines = [_shortened(line) for line in text.strip().split("\n")]
    kept: set[int] = set()

    def keep(numbers: "list[int] | range", room: int) -> None:
        for number in numbers:
            if number not in kept:
                if (room := room - len(lines[number]) - 1) < 0:
                    return
                kept.add(number)

    keep(range(len(lines)), _START_CHARS)
    keep(range(len(lines) - 1, -1, -1), _END_CHARS)
    troubles = [at for at, line in enumerate(lines) if at not in kept and _TROUBLE.search(line)]
    around = (
        range(max(0, at - _LINES_BEFORE), min(len(lines), at + _LINES_AFTER))
        for at in troubles[:200]
    )
    keep([number for numbers in around for number in numbers], _MIDDLE_CHARS)

    shown = []
    expected = 0
    for number in sorted(kept):
        if number > expected:
            shown.append(f"[{number - expected:,} lines left out]")
        shown.append(lines[number])
        expected = number + 1
    return "\n".join(shown)


def _shortened(line: str) -> str:
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}[…]{line[-half:]}"
