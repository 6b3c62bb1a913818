"""Getting places without an agent: from a command's output, or from a review's findings."""

import codecs
import json
import os
import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cowo._agents.commands import Outcome
from cowo._agents.excerpts import excerpt
from cowo._errors import CommandFailed, InvalidArgument
from cowo._text import first_few
from cowo.jobs._migration.places import Place

_LINES_QUOTED = 20
_LONGEST_QUOTE = 300
# As in "--> a.py:1:2" from ruff and rustc, "[warn] a.js" from prettier, and black's words.
_LEAD = re.compile(r"(-->|\[\w+\]|would reformat:?|Would \w+:)\s+")
# After the path comes the end, ":12: message" or "(12,3): message".
_END_OF_PATH = re.compile(r":|\(\d|$")
# Grep exits with 1 if it finds nothing, and xargs then with 123.
_FOUND_NOTHING = (1, 123)
NOT_RUN = (None, 126, 127)
"""The exit codes of a command that ran out of time, or that the shell could not start."""


def places_printed(outcome: Outcome, files: Container[str], prefix: str) -> list[Place]:
    """One place for each of `files` that a line of the command's output starts with.

    `prefix` leads from the top of the repository to the folder that `files` are relative to.
    """
    remarks: dict[str, list[str]] = {}
    for printed in re.split(r"\n|\\x00", outcome.output):
        if found := _file_and_remark(printed.strip(), files, prefix):
            file, remark = found
            remarks.setdefault(file, []).extend(filter(None, [remark[:_LONGEST_QUOTE]]))
    # A command that has broken down must not be taken for one that found nothing.
    is_quiet = outcome.exit_code in _FOUND_NOTHING and not outcome.output.strip()
    if outcome.exit_code in NOT_RUN or not (remarks or outcome.exit_code == 0 or is_quiet):
        raise CommandFailed(f"--find did not work: {outcome.complaint}")
    if not remarks and any(
        word in files for word in re.findall(r"[^\s\"',]+\.\w+", outcome.output)
    ):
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


class _Finding(BaseModel):
    file: str
    line: int
    title: str
    detail: str = ""
    suggestion: str | None = None

    def __str__(self) -> str:
        advice = f"\nThe reviewer suggests:\n{self.suggestion}" if self.suggestion else ""
        return f"Line {self.line}: {self.title}\n{self.detail}{advice}".strip()


class _Review(BaseModel):
    findings: list[_Finding]


def places_in_review(path: Path, files: Container[str], prefix: str) -> list[Place]:
    """One place for each file with findings in the JSON of `cowo review`."""
    try:
        review = _Review.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise InvalidArgument(f"--from: cannot read {str(path)!r}: {error.strerror}") from None
    except ValueError as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'the whole'}: {first['msg']}"
        raise InvalidArgument(
            f"--from: {str(path)!r} is not the output of `cowo review --json` ({cause})"
        ) from None
    by_file: dict[str, list[str]] = defaultdict(list)
    for finding in review.findings:
        file = os.path.relpath(f"/{finding.file}", f"/{prefix}")
        if file not in files:
            raise InvalidArgument(
                f"--from: {finding.file!r} is not a committed file in or below the current folder"
            )
        by_file[file].append(str(finding))
    return [Place(files=[file], task="\n\n".join(said)) for file, said in sorted(by_file.items())]
