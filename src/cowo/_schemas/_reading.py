"""The state that is kept while a model's answer is converted back to the user's schema.

The model was given the strict form, a rewriting of the user's schema into the subset of JSON Schema
that OpenAI accepts. An answer may still depart from it, so each conversion gets a distance that
scores the departures.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from cowo._schemas._problems import SchemaProblem

# These are the amounts that each kind of departure adds to the distance.
WRONG_TYPE = math.inf
WRONG_PART = 100
NOT_ENCODED = 1  # The value has the original schema's layout, which is understood too.


@dataclass
class ReadValue:
    """A value that has been converted back to the original schema's layout."""

    value: Any
    distance: float = 0
    """The score of the answer's departures. A union picks the branch with the lowest."""
    problems: list[SchemaProblem] = field(default_factory=list)

    def take(self, part: "ReadValue", *steps: str | int) -> Any:
        """Add a nested part's distance and problems to this value's, and return the part's value.

        `steps` is the path from this value to the part.
        """
        self.distance += WRONG_PART if part.distance == WRONG_TYPE else part.distance
        self.problems += [
            SchemaProblem((*steps, *path), complaint) for path, complaint in part.problems
        ]
        return part.value


@dataclass
class Reader:
    """The state of one pass over one answer."""

    left_absent: Container[object] = ()
    """The properties whose defaults are not to be filled in."""
    filled: dict[object, None] = field(default_factory=dict)
    """The properties whose defaults were filled in. The dict serves as an ordered set."""
    known: dict[tuple[str, int], ReadValue] = field(default_factory=dict)
    """A cache of converted values, keyed by the `$ref`'s name and the value's `id()`."""
