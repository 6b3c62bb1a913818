"""This module reads from a shell command's text which files the command can read and write.

That is the command's *reach*. A command that runs any program not listed here is *opaque*: it may
read and write any file.
"""

# This file uses os.path, since most words of a command are not paths, and pathlib refuses some.
# ruff: noqa: PTH111, PTH118, PTH120

import functools
import itertools
import os
import re
from collections.abc import Collection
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
"""The pattern for one token. Its two groups are a word, with its quotes, and an operator."""
_WORD = re.compile(r"""[^\s"'`;|&<>(),=:]+""")
_WILDCARD = re.compile(r"[*?\[{]")
_LONGEST_PATH = 1024

# These programs read the paths they are given, or else their input, and write nothing.
_FILTERS = {"cat", "head", "tail", "nl", "wc", "cut", "tr", "diff", "cmp", "stat", "sed", "sort"}
_FILTERS |= {"echo", "printf", "pwd", "test", "sleep", "true"}
# These programs only read too, but given no path they may read the current folder.
_SEARCHES = {"rg", "grep", "ls", "find"}
_UNORDERED = {"rg", "grep", "find"}
# These programs write the paths they are given, and nothing else.
_EDITORS = {"tee", "touch", "mkdir", "rm", "mv", "cp"}
_EDITORS_SWITCH = re.compile(r"-[afprR]+")
_HISTORY_QUERIES = {"log", "show", "rev-parse", "merge-base"}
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
# These sed scripts only substitute, delete or add lines. Others can run commands and open files.
_EDIT_LINES = re.compile(r"[\d,$]*(s([/|#])((?:\\.|(?!\2)[^\\])*\2){2}[gI\d]*|d|[aic] .*)")
_QUOTED_HEREDOC = re.compile(r"""<<-? ?(['"])(\w+)\1([^\n]*)\n.*?^\t*\2$""", re.DOTALL | re.M)
# These programs enter ignored folders only if given such an argument. For rg, that includes a glob
# which matches every name.
_PAST_GITIGNORE = {
    "rg": re.compile(r"-\w*u|--no-ignore|--unrestricted|(-g|--i?glob=)?[*/]*\*$"),
    "ls": re.compile(r"-\w*R|--recursive"),
    "diff": re.compile(r"-\w*r|--recursive|--from-file"),
    "git": re.compile(r"--no-index|--no-exclude-standard|--ignored|--others|-[a-z]*o[a-z]*$"),
}
_MOVES_GIT = re.compile(
    r"\bgit\b[^\n;|&]*\s(add|am|branch|checkout|cherry-pick|commit|merge|mv|pull|read-tree|rebase"
    r"|reset|restore|revert|rm|stash|switch|tag|update-ref)(?!\S)"
)


class Reach(NamedTuple):
    """The files that a command can read and write. All paths are absolute."""

    paths: frozenset[str] = frozenset()
    """Every word of the command that could be a path. A wildcard stands for its folder."""
    targets: frozenset[str] = frozenset()
    """The files and folders that the command is known to write."""
    is_opaque: bool = False
    """True if the command runs a program that could read and write any other file too."""
    searches: bool = True
    """True if the command may read files of the project that it does not name."""
    sees_ignored: bool = True
    """True if the command may read unnamed files that git ignores."""
    unordered: bool = False
    """True if the order of all the command's output is left to chance."""
    only_history: bool = False
    """True if the command reads git's commits and nothing else."""
    moves_git: bool = False
    """True if the command has git change the commit, a branch or the index."""

    @property
    def only_reads(self) -> bool:
        return not (self.is_opaque or self.targets)

    def sees(self, paths: Collection[str]) -> bool:
        """Return True if a change in any of these files could change what the command does."""
        if self.searches:
            return bool(paths)
        sources = self.paths - self.targets
        return any(is_within(path, source) for path in paths for source in sources)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def script_of(command: str) -> str:
    """Return what the model wrote, without the `bash -c` that codex puts around it."""
    match _TOKEN.findall(command):
        case [(shell, _), ("-c" | "-lc", _), (script, "")] if _SHELL.fullmatch(_unquoted(shell)):
            return _unquoted(script)
    return command


@functools.lru_cache(maxsize=4096)
def reach_of(script: str, cwd: str) -> Reach:
    """Return the files that the script can read and write when it runs in `cwd`."""
    written, inputs, targets = _simple_commands(script)
    words = [word for command in written for word in command[1:]] + inputs + targets
    commands = [list(map(_unquoted, command)) for command in written]
    readers = []
    for command, (_, *arguments) in zip(commands, written, strict=True):
        if (edited := _edited_operands(command, arguments)) is None:
            readers.append(command)
        else:
            targets += edited
    if commands and all(map(_only_reads, readers)):
        has_wildcard = any(map(_has_wildcard, words))
        return Reach(
            _paths(words, [cwd]),
            _paths(targets, [cwd]),
            searches=any(map(_searches, readers)),
            sees_ignored=has_wildcard or any(map(_sees_ignored, readers)),
            unordered=commands[0][0] in _UNORDERED and all(map(_keeps_lines, commands[1:])),
            only_history=all(map(_reads_history, commands)),
        )
    found = _WORD.findall(script)
    entered = [
        os.path.join(cwd, after) for word, after in itertools.pairwise(found) if word == "cd"
    ]
    return Reach(
        _paths([*words, *found], [cwd, *entered]),
        _paths([] if entered else targets, [cwd]),
        is_opaque=True,
        moves_git=bool(_MOVES_GIT.search(script)),
    )


def paths_in(text: str, cwd: str) -> frozenset[str]:
    """Return every word of any text that could be a path, made absolute."""
    return _paths(_WORD.findall(text), [cwd])


def _simple_commands(script: str) -> tuple[list[list[str]], list[str], list[str]]:
    """Return the commands of a list or pipeline, and the files after `<` and `>`, still quoted.

    All three lists are empty if the script uses any other syntax of the shell.
    """
    commands: list[list[str]] = [[]]
    inputs: list[str] = []
    targets: list[str] = []
    plain = _HARMLESS_REDIRECTION.sub(" ", _QUOTED_HEREDOC.sub(r"\3", script))
    tokens = iter(_TOKEN.findall(plain))
    for word, operator in tokens:
        if word:
            commands[-1].append(word)
        elif operator in _SEPARATORS:
            commands.append([])
        elif operator in ("<", ">", ">>") and (file := next(tokens, [""])[0]):
            file = f"./{file}" if _unquoted(file).startswith("-") else file
            (inputs if operator == "<" else targets).append(file)
        elif operator:
            return [], [], []
    if any(map(_is_expanded, itertools.chain(inputs, targets, *commands))):
        return [], [], []
    return [command for command in commands if command], inputs, targets


def _unquoted(word: str) -> str:
    def text(part: re.Match[str]) -> str:
        escaped, in_single, in_double = part.groups("")
        return escaped.strip("\n") + in_single + (in_double and _ESCAPED.sub(r"\1", in_double))

    return _QUOTED.sub(text, word)


def _is_expanded(word: str) -> bool:
    """Return True if the shell would run a command or fill in a variable in this word."""
    return ("$" in word or "`" in word) and bool(re.search("[$`]", _QUOTED.sub(r"\3", word)))


def _edited_operands(command: list[str], quoted: list[str]) -> list[str] | None:
    """Return the words that a known editor writes to, or None for any other program."""
    program, *arguments = command
    options = [word for word in arguments if word.startswith("-")]
    operands = [word for word in quoted if not _unquoted(word).startswith("-")]
    if program == "sed" and "-i" in options and set(options) <= {"-i", "-E", "-r"}:
        return operands[1:] if operands and _EDIT_LINES.fullmatch(_unquoted(operands[0])) else None
    if program in _EDITORS and all(map(_EDITORS_SWITCH.fullmatch, options)):
        return operands[-1:] if program == "cp" else operands
    return None


def _reads_history(command: list[str]) -> bool:
    return command[0] == "git" and command[1] in _HISTORY_QUERIES


def _sees_ignored(command: list[str]) -> bool:
    program, *arguments = command
    if option := _PAST_GITIGNORE.get(program):
        return any(map(option.match, arguments))
    return _searches(command)


def _has_wildcard(word: str) -> bool:
    return bool(_WILDCARD.search(_QUOTED.sub("", word)))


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
    """Return True if the command may read files outside the paths that it is given."""
    program, *arguments = command
    operands = [word for word in arguments if not word.startswith("-")]
    # After any other option, a word could be that option's value rather than a path.
    is_plain = all(_SWITCH.fullmatch(word) for word in arguments if word.startswith("-"))
    paths = len(operands) - (program != "ls")
    if program in _FILTERS:
        return any(word.startswith("--f") and "from" in word for word in arguments)
    return not (program in ("rg", "grep", "ls") and is_plain and paths > 0)


def _keeps_lines(command: list[str]) -> bool:
    """Return True if the command only passes on some lines of its input, as `head -50` does."""
    operands = [word for word in command[1:] if not word.startswith("-") and not word.isdigit()]
    return command[0] in _UNORDERED or (command[0] == "head" and not operands)


def _paths(words: list[str], folders: list[str]) -> frozenset[str]:
    paths: set[str] = set()
    for written in words:
        word = _unquoted(written)
        if word and not word.startswith("-") and len(word) < _LONGEST_PATH and "\0" not in word:
            if (wildcard := _WILDCARD.search(word)) and _has_wildcard(written):
                word = os.path.dirname(word[: wildcard.start()])
            word = os.path.expanduser(word) if written.startswith("~") else word
            paths.update(os.path.normpath(os.path.join(folder, word)) for folder in folders)
    return frozenset(paths)
