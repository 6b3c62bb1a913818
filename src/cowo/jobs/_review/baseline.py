"""Recognising the findings of a review that an earlier report, the baseline, already had."""

import dataclasses
import json
import operator
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import pydantic

from cowo._errors import InvalidArgument
from cowo._masking import masked
from cowo.jobs._review.findings import Finding, Severity, fingerprint, neighbours
from cowo.jobs._review.sources import Sources

Report = TypeVar("Report", bound=pydantic.BaseModel)

_LEEWAY = 5
"""The most lines by which each end of a reworded finding may lie from the earlier finding's code.
"""


class _Earlier(pydantic.BaseModel):
    file: str
    line: int
    severity: Severity
    title: str
    end_line: int = 0
    fingerprint: str | None = None
    neighbours: list[str] = []


class _BaselineFile(pydantic.BaseModel):
    findings: list[_Earlier]


class Baseline:
    """The findings of an earlier `--format json` report. With no file, there are none."""

    def __init__(self, file: str | Path | None = None) -> None:
        self._earlier = (
            [] if file is None else read_report(Path(file), _BaselineFile, "--baseline").findings
        )

    def mark(self, findings: Iterable[Finding], sources: Sources) -> list[Finding]:
        """Return the findings with `in_baseline` set. Each earlier finding matches at most one."""
        marked = sorted(findings, key=lambda found: (found.file, found.line, found.title))
        unused = list(self._earlier)
        gone = {old.file for old in unused if not (sources.root / old.file).exists()}
        # Findings with an unchanged title are matched first, so that a looser match cannot use up
        # their earlier finding.
        for by_title in (True, False):
            for index, found in enumerate(marked):
                if found.in_baseline:
                    continue
                candidates = [old for old in unused if old.file == found.file or old.file in gone]
                lines = (candidates and sources.lines(found.file)) or []
                for old in candidates:
                    if _is_same(old, found, lines, by_title=by_title):
                        unused.remove(old)
                        marked[index] = dataclasses.replace(found, in_baseline=True)
                        break
        return marked


def _is_same(old: _Earlier, found: Finding, lines: list[str], *, by_title: bool) -> bool:
    """Return True if `found` is the same fault as the earlier finding `old`.

    A model words a fault differently each time, so findings are matched by the code they are on.
    """
    if by_title and old.title != masked(found.title):
        return False
    if not by_title and found.severity != old.severity and found.reaches(old.severity):
        return False  # This may be another and worse fault in the same code.
    if old.fingerprint is None:
        return by_title and old.file == found.file
    length = max(0, old.end_line - old.line)
    for first in range(max(1, found.line - length), found.end_line + 1):
        last = first + length
        if fingerprint(lines, first, last) != old.fingerprint:
            continue
        is_near = max(abs(first - found.line), abs(last - found.end_line)) <= _LEEWAY
        is_same_place = any(map(operator.eq, old.neighbours, neighbours(lines, first, last)))
        if by_title or (is_near and is_same_place):
            return True
    return False


def read_report(file: Path, form: type[Report], flag: str) -> Report:
    """Parse a `--format json` report into the model `form`. Errors name the user's `flag`."""
    try:
        return form.model_validate(json.loads(file.read_bytes()))
    except OSError as error:
        raise InvalidArgument(f"{flag}: cannot read {file}: {error.strerror}") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    except ValueError as error:
        problem = str(error)
    message = f"{flag}: {file} is not a report from `cowo review --format json` ({problem})"
    raise InvalidArgument(message)
