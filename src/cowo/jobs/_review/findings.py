"""A finding, and what identifies it once its lines have moved."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from cowo._text import digest

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst first."""


@dataclass(frozen=True)
class Finding:
    """A fault at some lines of one file."""

    file: str
    line: int
    severity: Severity
    title: str
    detail: str
    end_line: int = 0
    """By default, the same as `line`."""
    suggestion: str | None = None
    """What to put in place of the lines from `line` to `end_line`."""
    reproduction: str | None = None
    """What the second agent ran to show the fault, and what came out."""
    in_baseline: bool = False
    """Whether an earlier report has it too, so that it fails no run."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "end_line", max(self.line, self.end_line))

    @property
    def place(self) -> str:
        more = f"-{self.end_line}" if self.end_line > self.line else ""
        return f"{self.file}:{self.line}{more}"

    def reaches(self, severity: Severity) -> bool:
        """Whether it is that severe, or worse."""
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)


def fingerprint(lines: Sequence[str], first: int, last: int) -> str:
    """Hash the code on those lines, whatever its place and its spacing."""
    return digest("".join("".join(lines[first - 1 : last]).split()))[:16]


def neighbours(lines: Sequence[str], first: int, last: int) -> list[str]:
    """Hash the two lines of code above those lines, and the two below, to tell like code apart."""
    sides = reversed(lines[: first - 1]), lines[last:]
    nearest = (list(itertools.islice(filter(str.strip, side), 2)) for side in sides)
    return [fingerprint(side, 1, 2) for side in nearest]
