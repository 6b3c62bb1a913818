"""The state of reading an answer back from the strict form."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from cowo._schemas._problems import Problem

# What each departure from the strict form adds to a reading's distance.
WRONG_TYPE = math.inf
WRONG_PART = 100
NOT_ENCODED = 1  # Written in the original schema's shape, which is still understood.


@dataclass
class Reading:
    """A value in the original schema's shape."""

    value: Any
    distance: float = 0
    """How far the answer is from the strict form. A union takes its nearest branch."""
    problems: list[Problem] = field(default_factory=list)

    def take(self, part: "Reading", *steps: str | int) -> Any:
        """Counts a part towards this whole, and returns the part's value."""
        self.distance += WRONG_PART if part.distance == WRONG_TYPE else part.distance
        self.problems += [Problem((*steps, *path), complaint) for path, complaint in part.problems]
        return part.value


@dataclass
class Reader:
    """One pass over one answer."""

    left_absent: Container[object] = ()
    """The properties whose defaults are not to be filled in."""
    filled: dict[object, None] = field(default_factory=dict)
    """Those whose defaults were, in order."""
    known: dict[tuple[str, int], Reading] = field(default_factory=dict)
    """Readings so far, by the definition's name and the value's id."""
