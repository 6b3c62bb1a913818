"""A file's text as a reviewer reads it, and the reasons why a file is not worth reading."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_HEAD_BYTES = 8000  # Git reads this many bytes to tell whether a file is binary.
_MOST_CHARS = 1_000_000
_MOST_CHARS_OF_SETTINGS = 50_000
_MINIFIED_CHARS_PER_LINE = 1000

_MAY_BE_MINIFIED = ".js", ".mjs", ".cjs", ".css", ".html", ".json", ".xml"
_FORMATS = r"(json|xml|ya?ml|properties)"
_REASON_BY_NAME = {
    "secrets": r"(^|/)\.env(\.(?!example$|sample$|template$)[^/]+)?$",
    "generated": r"(\.lock|\.lockfile|\.min\.(js|css)|\.(js|css)\.map|_pb2(_grpc)?\.pyi?"
    r"|\.pb\.(go|cc|h)|(^|/)(go\.sum|(npm-shrinkwrap|package-lock)\.json|pnpm-lock\.yaml))$",
    "translations": r"\.(pot?|xlf|xliff|arb|strings)$"
    rf"|(^|/)(locales?|i18n|l10n|translations)/.*\.(ftl|{_FORMATS})$",
    "data": r"\.(csv|tsv|jsonl|ndjson|geojson|svg|snap)$"
    rf"|(^|/)(fixtures|testdata)/.*\.{_FORMATS}$",
}
_GENERATED_NOTICE = re.compile(
    r"^\s*(#|//|/?\*|--|;|<!--|\"\"\").*(@generated|generated\b.*do not (edit|modify)"
    r"|do not (edit|modify)\b.*generated)"
    r"|^\W+(this (file|code) (is|was) )?(auto-?|automatically )generated\b",
    re.IGNORECASE,
)
_CELL_SOURCE = re.compile(r'"source"\s*:\s*')


@dataclass(frozen=True)
class FileText:
    """The lines of one version of a file."""

    lines: list[str]
    numbers: Sequence[int]
    """Each line's number in the file. Only a notebook has gaps."""
    reason: str | None = None
    """The reason why the content is not worth reviewing, or None if it is worth it."""
    is_text: bool = True
    """False if `lines` only describes the file, as for an image or a link."""
    is_verbatim: bool = True
    """True if `lines` are exactly the file's lines, so that a suggestion can replace them."""

    @classmethod
    def described(cls, description: str, reason: str) -> "FileText":
        return cls([f"({description})"], [1], reason, is_text=False, is_verbatim=False)


def reason_by_name(name: str) -> str | None:
    return next((why for why, names in _REASON_BY_NAME.items() if re.search(names, name)), None)


def text_of(name: str, content: bytes) -> FileText:
    head = content[:_HEAD_BYTES]
    if b"\0" in head or head.startswith((b"%PDF-", b"version https://git-lfs")):
        return FileText.described(f"binary, {hashlib.sha256(content).hexdigest()}", "binary")
    text = content.decode("utf-8-sig", errors="backslashreplace")
    if name.endswith(".ipynb") and (cells := _notebook_lines(text)):
        lines = [line for _, line in cells]
        numbers = [number for number, _ in cells]
        return FileText(lines, numbers, _reason_by_content(name, lines), is_verbatim=False)
    lines = _split(text)
    return FileText(lines, range(1, len(lines) + 1), _reason_by_content(name, lines))


def _split(text: str) -> list[str]:
    """Split at line feeds alone, as git does. `str.splitlines` splits at other characters too."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _reason_by_content(name: str, lines: list[str]) -> str | None:
    size = sum(map(len, lines))
    if not any(map(str.strip, lines)):
        return "empty"
    if name.endswith((".json", ".xml")) and size > _MOST_CHARS_OF_SETTINGS:
        return "data"
    is_dense = size > _MINIFIED_CHARS_PER_LINE * (len(lines) + 2)
    is_minified = is_dense and name.endswith(_MAY_BE_MINIFIED)
    if is_minified or any(_GENERATED_NOTICE.search(line[:300]) for line in lines[:10]):
        return "generated"
    return "too large" if size > _MOST_CHARS else None


def _notebook_lines(text: str) -> list[tuple[int, str]] | None:
    """Return the cells' lines with their numbers in the file, or None for a damaged notebook."""
    try:
        return list(_cell_lines(text))
    except (ValueError, LookupError, TypeError):
        return None


def _cell_lines(text: str) -> Iterator[tuple[int, str]]:
    places = _sources_in(text)
    for cell in json.loads(text)["cells"]:
        # An output can have a key named "source" too.
        place = next((place for place in places if place[0] == cell["source"]), None)
        if place is None:
            raise LookupError
        source, first, last = place
        yield first, f"# %% [{cell['cell_type']}]"
        code = "".join(source).encode(errors="replace").decode()
        for number, line in enumerate(_split(code), first + 1):
            yield min(number, last), line


def _sources_in(text: str) -> Iterator[tuple[Any, int, int]]:
    """Yield each value of a key named "source", with its first and last line."""
    line = 1
    counted_to = 0
    for key in _CELL_SOURCE.finditer(text):
        line += text.count("\n", counted_to, key.end())
        counted_to = key.end()
        value, end = json.JSONDecoder().raw_decode(text, key.end())
        yield value, line, line + text.count("\n", key.end(), end)
