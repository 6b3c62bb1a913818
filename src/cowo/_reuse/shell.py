"""What the text of a shell command says about the files that it touches."""

# Most of these words are no paths, and pathlib would refuse some.
# ruff: noqa: PTH111, PTH118, PTH120

import functools
import itertools
import os
import re
from typing import NamedTuple

_SHELL = re.compile(r"(.*/)?(ba|z|da)?sh")
_SEPARATORS = {"|", "||", "&&", ";", "\n"}
_HARMLESS_REDIRECTION = re.compile(r"\s[12]?> ?(/dev/null|&[12])(?![^\s;|&])")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)["]""", re.DOTALL)
_ESCAPED = re.compile(r"""\\([\\"$`])|\\\n""")
_TOKEN = re.compile(
    r"""#[^\n]*|\\\n|((?:[^\s();<>|&'"\\]+|\\.|'[^']*'|"(?:\\.|[^"\\])*")+)|([();<>|&]+|[^ \t])""",
    re.DOTALL,
)
"""Its groups are a word, as it is written, and an operator."""
_WORD = re.compile(r"""[^\s"'`;|&<>(),=:]+""")
_WILDCARD = re.compile(r"[*?\[{]")
_LONGEST_PATH = 1024

# Programs that read the paths they are given, or else their input, and write nothing.
_FILTERS = {"cat", "head", "tail", "nl", "wc", "cut", "tr", "diff", "cmp", "stat", "sed", "sort"}
_FILTERS |= {"echo", "printf", "pwd", "test", "sleep", "true"}
# The same, but given no path they may read the current folder.
_SEARCHES = {"rg", "grep", "ls", "find"}
_UNORDERED = {"rg", "grep", "find"}
# Programs that write the paths they are given, and nothing else.
_EDITORS = {"tee", "touch", "mkdir", "rm", "mv", "cp"}
_EDITORS_SWITCH = re.compile(r"-[afprR]+")
_HISTORY_QUERIES = {"log", "show", "rev-parse"}
_GIT_QUERIES = {"status", "diff", "blame", "grep", "ls-files", *_HISTORY_QUERIES}
_WRITING_OPTIONS = {
    "sort": re.compile(r"-\w*o|--output|--compress"),
    "rg": re.compile(r"--pre"),
    "find": re.compile(r"-(exec|ok|delete|fprint|fls)"),
    "git": re.compile(r"--output|-O|--open-files"),
    "sed": re.compile(r"-(?!n$)"),
}
_SWITCH = re.compile(r"-[nilcvaFS]+")
_PRINT_LINES = re.compile(r"([\d,$]+p;?)+")


class Reach(NamedTuple):
    paths: frozenset[str]
    """Every word that could be a path, made absolute. A wildcard stands for its folder."""
    writes: frozenset[str] | None = None
    """All that it can change. None unless it is made of known programs."""
    searches: bool = False
    """Whether it may also read any file of the project."""
    unordered: bool = False
    """Whether the order of its output is left to chance."""
    only_history: bool = False
    """Whether it reads git's commits and nothing else."""

    @property
    def only_reads(self) -> bool:
        return self.writes is not None and not self.writes

    def sees(self, path: str) -> bool:
        return self.searches or any(is_within(path, it) for it in self.paths)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def script_of(command: str) -> str:
    """What the model wrote, without the `bash -c` that codex puts around it."""
    match _TOKEN.findall(command):
        case [(shell, _), ("-c" | "-lc", _), (script, "")] if _SHELL.fullmatch(_unquoted(shell)):
            return _unquoted(script)
    return command


@functools.lru_cache(maxsize=4096)
def reach_of(script: str, cwd: str) -> Reach:
    written, targets = _simple_commands(script)
    words = [word for command in written for word in command[1:]] + targets
    commands, readers = [list(map(_unquoted, command)) for command in written], []
    for command, (_, *arguments) in zip(commands, written, strict=True):
        if _edits_its_operands(command):
            targets += arguments[-1:] if command[0] == "cp" else arguments
        else:
            readers.append(command)
    if commands and all(map(_only_reads, readers)):
        return Reach(
            *(_paths(words, [cwd]), _paths(targets, [cwd])),
            searches=any(map(_searches, readers)),
            unordered=commands[0][0] in _UNORDERED and all(map(_keeps_lines, commands[1:])),
            only_history=all(it[0] == "git" and it[1] in _HISTORY_QUERIES for it in commands),
        )
    found = _WORD.findall(script)
    entered = [
        os.path.join(cwd, after) for word, after in itertools.pairwise(found) if word == "cd"
    ]
    return Reach(_paths([*words, *found], [cwd, *entered[:4]]))


def _simple_commands(script: str) -> tuple[list[list[str]], list[str]]:
    """The commands of a list or pipeline, and the files that they send output to, still quoted.

    Nothing if the script is more than that.
    """
    commands: list[list[str]] = [[]]
    targets: list[str] = []
    tokens = iter(_TOKEN.findall(_HARMLESS_REDIRECTION.sub(" ", script)))
    for word, operator in tokens:
        if word:
            commands[-1].append(word)
        elif operator in _SEPARATORS:
            commands.append([])
        elif operator in (">", ">>") and (target := next(tokens, [""])[0]):
            targets.append(f"./{target}" if _unquoted(target).startswith("-") else target)
        elif operator:
            return [], []
    if any(map(_is_expanded, itertools.chain(targets, *commands))):
        return [], []
    return [command for command in commands if command], targets


def _unquoted(word: str) -> str:
    def text(part: re.Match[str]) -> str:
        escaped, in_single, in_double = part.groups("")
        return escaped.strip("\n") + in_single + (in_double and _ESCAPED.sub(r"\1", in_double))

    return _QUOTED.sub(text, word)


def _is_expanded(word: str) -> bool:
    """Within double quotes, the shell still runs commands and fills in variables."""
    return ("$" in word or "`" in word) and bool(re.search("[$`]", _QUOTED.sub(r"\3", word)))


def _edits_its_operands(command: list[str]) -> bool:
    options = [word for word in command if word.startswith("-")]
    return command[0] in _EDITORS and all(map(_EDITORS_SWITCH.fullmatch, options))


def _only_reads(command: list[str]) -> bool:
    program, *arguments = command
    if (writing := _WRITING_OPTIONS.get(program)) and any(map(writing.match, arguments)):
        return False
    operands = [argument for argument in arguments if not argument.startswith("-")]
    if program == "sed":
        return bool(operands and _PRINT_LINES.fullmatch(operands[0]))
    if program == "git":
        return bool(arguments) and arguments[0] in _GIT_QUERIES
    return program in _FILTERS or program in _SEARCHES


def _searches(command: list[str]) -> bool:
    """Whether it may read files other than those in the paths that it is given."""
    program, *arguments = command
    operands = [word for word in arguments if not word.startswith("-")]
    # After any other option, a word could be that option's value and no path.
    is_plain = all(_SWITCH.fullmatch(word) for word in arguments if word.startswith("-"))
    paths = len(operands) - (program != "ls")
    if program in _FILTERS:
        return any(word.startswith("--f") and "from" in word for word in arguments)
    return not (program in ("rg", "grep", "ls") and is_plain and paths > 0)


def _keeps_lines(command: list[str]) -> bool:
    """Whether it only passes on some lines of a search, such as `head -50` does."""
    operands = [word for word in command[1:] if not word.startswith("-") and not word.isdigit()]
    return command[0] in _UNORDERED or (command[0] == "head" and not operands)


def _paths(words: list[str], folders: list[str]) -> frozenset[str]:
    paths: set[str] = set()
    for written in words:
        word = _unquoted(written)
        if word and not word.startswith("-") and len(word) < _LONGEST_PATH and "\0" not in word:
            if (wildcard := _WILDCARD.search(word)) and _WILDCARD.search(_QUOTED.sub("", written)):
                word = os.path.dirname(word[: wildcard.start()])
            word = os.path.expanduser(word) if written.startswith("~") else word
            paths.update(os.path.normpath(os.path.join(folder, word)) for folder in folders)
    return frozenset(paths)
