"""This module reduces a command's output to its *gist*, which is the same in identical checkouts.

The gist leaves out the dates and owners that `ls -l` prints, and the order in which a search came
upon files.
"""

import itertools
import re

SANDBOX_PLACEHOLDERS = frozenset({".git", ".codex", ".agents", ".aws"})
"""Codex's sandbox leaves empty folders with these names while a command runs."""

_RUNS_LS = re.compile(r"(?<![\w-])ls\s+-")
_RUNS_SEARCH = re.compile(r"(?<![\w-])(find|grep|rg)\s")
_LONG_ENTRY = re.compile(
    r"(?P<kind>[-dl])[-r][-w](?P<executable>[-xsS])[-rwxsStT]{6}[.+@]? +\d+ +\S+ +\S+ +"
    r"(?P<size>\S+) +(\w{3} +\d+ +[\d:]+|[\d-]{10} [\d:.]+( [-+]\d{4})?) (?P<name>.+)"
)
_TOTAL = re.compile(r"total [\d.]+[KMG]?")
_FOUND_PATH = re.compile(r"[^\s:]*/[^\s:]*(?=:|$)")


def gist_of(script: str, output: str) -> str:
    """Return the output with its listings in a normal form. All other lines stay as they are."""
    lines = output.split("\n")
    if _RUNS_LS.search(script):
        lines = [said for line in lines if (said := _without_times(line)) is not None]
    if _RUNS_SEARCH.search(script):
        # A search finds files in the disk's order. The sort is stable, so the lines of one file
        # stay in their order.
        blocks = itertools.groupby(lines, lambda line: bool(_path_of(line)))
        lines = [line for _, block in blocks for line in sorted(block, key=_path_of)]
    return "\n".join(lines)


def _without_times(line: str) -> str | None:
    """Return the parts of a line of `ls -l` that a clone keeps, or None to drop the line."""
    entry = _LONG_ENTRY.fullmatch(line)
    name = entry["name"] if entry else line
    if name in SANDBOX_PLACEHOLDERS or _TOTAL.fullmatch(line):
        return None
    if entry and entry["kind"] == "-":
        return f"{entry['executable']} {entry['size']} {name}"
    return f"{entry['kind']} {name}" if entry else line


def _path_of(line: str) -> str:
    found = _FOUND_PATH.match(line)
    return found[0] if found else ""
