"""What the text of a shell command says about the files that it touches."""

# Most of these words are no paths, and pathlib would refuse some.
# ruff: noqa: PTH111, PTH118, PTH120

import functools
import itertools
import os
import re
import shlex
from dataclasses import dataclass

_SHELL = re.compile(r"(.*/)?(ba|z|da)?sh")
_SEPARATORS = {"|", "||", "&&", ";", "\n"}
_HARMLESS_REDIRECTION = re.compile(r"\s[12]?> ?(/dev/null|&[12])(?![^\s;|&])")
_QUOTED = re.compile(r"""\\.|'[^']*'|("(?:\\.|[^"\\])*")""", re.DOTALL)
"""Only within double quotes, its group, does the shell still expand anything."""
_WORD = re.compile(r"""[^\s"'`;|&<>(),=:]+""")
_WILDCARD = re.compile(r"[*?\[{]")
_LONGEST_PATH = 1024

# Programs that read the paths they are given, or else their input, and write nothing.
_FILTERS = {"cat", "head", "tail", "nl", "wc", "cut", "tr", "diff", "cmp", "stat", "sed", "sort"}
_FILTERS |= {"echo", "printf", "pwd", "test"}
# The same, but given no path they may read the current folder.
_SEARCHES = {"rg", "grep", "ls", "find"}
_UNORDERED = {"rg", "grep", "find"}
_GIT_QUERIES = {"status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse"}
_WRITING_OPTIONS = {
    "sort": re.compile(r"-\w*o|--output|--compress"),
    "rg": re.compile(r"--pre"),
    "find": re.compile(r"-(exec|ok|delete|fprint|fls)"),
    "git": re.compile(r"--output|-O|--open-files"),
    "sed": re.compile(r"-(?!n$)"),
}
_SWITCH = re.compile(r"-[nilcvaFS]+")
_PRINT_LINES = re.compile(r"([\d,$]+p;?)+")


@dataclass(frozen=True, slots=True)
class Reach:
    paths: frozenset[str]
    """Every word that could be a path, made absolute. A wildcard stands for its folder."""
    only_reads: bool = False
    """Whether it is made of programs that are known to read those paths and change nothing."""
    searches: bool = False
    """Whether it may also read any file of the project."""
    unordered: bool = False
    """Whether the order of its output is left to chance."""

    def sees(self, path: str) -> bool:
        return self.searches or any(f"{path}/".startswith(f"{it}/") for it in self.paths)


def script_of(command: str) -> str:
    """What the model wrote, without the `bash -c` that codex puts around it."""
    try:
        shell, option, script = shlex.split(command)
    except ValueError:
        return command
    return script if _SHELL.fullmatch(shell) and option in ("-c", "-lc") else command


@functools.lru_cache(maxsize=4096)
def reach_of(script: str, cwd: str) -> Reach:
    commands = _simple_commands(script)
    words = [word for command in commands for word in command[1:]]
    if commands and all(map(_only_reads, commands)):
        searches = any(map(_searches, commands))
        unordered = commands[0][0] in _UNORDERED and all(map(_keeps_lines, commands[1:]))
        return Reach(_paths(words, [cwd]), True, searches, unordered)
    found = _WORD.findall(script)
    entered = [
        os.path.join(cwd, after) for word, after in itertools.pairwise(found) if word == "cd"
    ]
    return Reach(_paths([*words, *found], [cwd, *entered[:4]]))


def _simple_commands(script: str) -> list[list[str]]:
    """The commands of a list or pipeline. Empty if the script is anything more than that."""
    script = _HARMLESS_REDIRECTION.sub(" ", script)
    if re.search(r"[$`]", _QUOTED.sub(r"\1", script)):
        return []
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word in _SEPARATORS:
                commands.append([])
            elif word and not word.strip(lexer.punctuation_chars):
                return []
            else:
                commands[-1].append(word)
    except ValueError:
        return []
    return [command for command in commands if command]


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
    return program not in _FILTERS and not (
        program in ("rg", "grep", "ls") and is_plain and paths > 0
    )


def _keeps_lines(command: list[str]) -> bool:
    """Whether it only passes on some lines of a search, such as `head -50` does."""
    operands = [word for word in command[1:] if not word.startswith("-") and not word.isdigit()]
    return command[0] in _UNORDERED or (command[0] == "head" and not operands)


def _paths(words: list[str], folders: list[str]) -> frozenset[str]:
    def path(word: str) -> str:
        if wildcard := _WILDCARD.search(word):
            word = os.path.dirname(word[: wildcard.start()])
        return os.path.expanduser(word) if word.startswith("~/") else word

    return frozenset(
        os.path.normpath(os.path.join(folder, path(word)))
        for word in words
        if word and not word.startswith("-") and len(word) < _LONGEST_PATH and "\0" not in word
        for folder in folders
    )
