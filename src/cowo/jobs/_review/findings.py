"""A review's finding, and the hashes that identify it after its lines have moved."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from cowo._text import digest

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The severities, from the worst to the mildest."""


@dataclass(frozen=True)
class Finding:
    """A fault at some lines of one file."""

    file: str
    line: int
    severity: Severity
    title: str
    detail: str
    end_line: int = 0
    """The last line of the fault, which defaults to `line`."""
    suggestion: str | None = None
    """The text to put in place of the lines from `line` to `end_line`."""
    reproduction: str | None = None
    """The code that the second agent ran to show the fault, and its output."""
    in_baseline: bool = False
    """True if an earlier report has this finding too. Such a finding does not fail the run."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "end_line", max(self.line, self.end_line))

    @property
    def place(self) -> str:
        more = f"-{self.end_line}" if self.end_line > self.line else ""
        return f"{self.file}:{self.line}{more}"

    def reaches(self, severity: Severity) -> bool:
        """Return True if the finding is at least as severe as `severity`."""
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)


def fingerprint(lines: Sequence[str], first: int, last: int) -> str:
    """Hash the code on lines `first` to `last`, ignoring its position and its whitespace."""
    return digest("".join("".join(lines[first - 1 : last]).split()))[:16]


def neighbours(lines: Sequence[str], first: int, last: int) -> list[str]:
    """Hash the two non-blank lines above the range, and the two below.

    These hashes tell apart identical pieces of code in one file.
    """
    sides = reversed(lines[: first - 1]), lines[last:]
    nearest = (list(itertools.islice(filter(str.strip, side), 2)) for side in sides)
    return [fingerprint(side, 1, 2) for side in nearest]
