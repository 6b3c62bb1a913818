"""This module reads a migration's places from a command's output or a review's findings.

A *place* is a file, or several that must change together. Here each place is one file.
"""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from pydantic import BaseModel

from cowo._agents.shell.commands import Outcome
from cowo._agents.shell.excerpts import excerpt
from cowo._errors import CommandFailed, InvalidArgument
from cowo._text import first_few
from cowo.jobs._migration.branch import MigrationBranch
from cowo.jobs._migration.places import Place
from cowo.jobs._review.baseline import read_report
from cowo.jobs._review.findings import Finding

_LINES_QUOTED = 20
_LONGEST_QUOTE = 300
# Tools put these before a path: "-->" (ruff, rustc), "[warn]" (prettier), "would reformat" (black).
_LEAD = re.compile(r"(-->|\[\w+\]|would reformat:?|Would \w+:)\s+")
# A path is followed by the end of the line, by ":12: message" or by "(12,3): message".
_END_OF_PATH = re.compile(r":|\(\d|$")
# Grep exits with 1 if it finds nothing, and xargs then with 123.
_FOUND_NOTHING = (1, 123)
# A pipe has the exit code of its last command, so an earlier one's failure shows only in words.
_BREAKDOWN = re.compile(
    r"^(fatal|error|usage):|^Traceback "
    r"|^\S+: .*(not found|No such file|(invalid|unrecognized) option)",
    re.MULTILINE | re.IGNORECASE,
)
_GAP = re.compile(r"^\[[\d,]+ bytes left out\]$", re.MULTILINE)
NOT_RUN = (None, 126, 127)
"""The exit codes of a command that ran out of time, or that the shell could not start."""


def places_printed(outcome: Outcome, files: Container[str], prefix: str) -> list[Place]:
    """Return a place for each of `files` that starts a line of the command's output.

    `prefix` leads from the top of the repository to the folder that `files` are relative to.
    """
    if _GAP.search(outcome.output):  # Only the two ends of a very long output are kept.
        raise CommandFailed(
            "--find prints too much. Have it name each file once, as `grep -l` does."
        )
    remarks: dict[str, list[str]] = {}
    for printed in re.split(r"\n|\\x00", outcome.output):
        if found := _file_and_remark(printed.strip(), files, prefix):
            file, remark = found
            remarks.setdefault(file, []).extend(filter(None, [remark[:_LONGEST_QUOTE]]))
        elif printed.startswith("../"):
            raise CommandFailed(f"--find names a file outside the current folder: {printed}")
    # A command that has broken down must not be mistaken for one that found nothing.
    is_quiet = outcome.exit_code in _FOUND_NOTHING and not outcome.output.strip()
    is_clean = outcome.exit_code == 0 and not _BREAKDOWN.search(outcome.output)
    if outcome.exit_code in NOT_RUN or not (remarks or is_quiet or is_clean):
        raise CommandFailed(f"--find did not work: {outcome.complaint or excerpt(outcome.output)}")
    words = [] if remarks else re.findall(r"[^\s\"',:]+\.\w+", outcome.output)
    if any(_file_and_remark(word, files, prefix) for word in words):
        raise CommandFailed(
            f"--find has to print each file at the start of a line:\n{excerpt(outcome.output)}"
        )
    return [
        Place(files=[file], task="\n".join(first_few(lines, _LINES_QUOTED)) or None)
        for file, lines in sorted(remarks.items())
    ]


def _file_and_remark(line: str, files: Container[str], prefix: str) -> tuple[str, str] | None:
    if lead := _LEAD.match(line):
        line = line[lead.end() :]
    if quoted := re.match(r'"((?:[^"\\]|\\.)+)"', line):  # Git quotes an unusual name as C does.
        name = codecs.escape_decode(quoted[1].encode(), "ignore")[0]
        line = os.fsdecode(name) + line[quoted.end() :]
    for end in _END_OF_PATH.finditer(line):
        path = os.path.normpath(line[: end.start()])
        # An absolute path leads into a worktree, so only its end is a path in the project.
        tails = [path.split("/", at)[-1] for at in range(path.count("/") + 1)]
        for file in tails if path.startswith("/") else [path, path.removeprefix(prefix)]:
            if file in files:
                return file, line[end.start() :].lstrip(":").strip()
    return None


class _ReviewFile(BaseModel):
    findings: list[Finding]
    unfinished: list[str] = []


def read_review(
    path: Path, branch: MigrationBranch, files: Container[str]
) -> tuple[list[Place], list[str]]:
    """Return a place for each file with findings, and the files whose review did not finish.

    A finding must be in one of `files`, or in a file that the branch once had.
    """
    review = read_report(path, _ReviewFile, "--from")
    by_file: dict[str, list[str]] = defaultdict(list)
    for finding in review.findings:
        [file] = branch.local([finding.file])
        if file.startswith("../") or not (file in files or branch.has_had(file)):
            raise InvalidArgument(
                f"--from: {finding.file!r} is not a committed file in or below the current folder"
            )
        by_file[file].append(_as_task(finding))
    places = [Place(files=[file], task="\n\n".join(said)) for file, said in sorted(by_file.items())]
    return places, review.unfinished


def _as_task(finding: Finding) -> str:
    more = f" to {finding.end_line}" if finding.end_line > finding.line else ""
    parts = [f"Line {finding.line}{more}: {finding.title}", finding.detail]
    if finding.reproduction:
        parts.append(f"The reviewer reproduced it:\n{finding.reproduction}")
    if finding.suggestion is not None:
        parts.append(
            f"In place of that code, the reviewer suggests:\n{finding.suggestion or '(none)'}"
        )
    return "\n".join(parts)
