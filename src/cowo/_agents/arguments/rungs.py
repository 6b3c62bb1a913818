"""Validate the `model` option, which is one name or a *ladder*: a list of models to try in order.

Each entry of a ladder is called a *rung*.
"""

from collections.abc import Callable, Mapping
from typing import Any

from cowo._errors import InvalidArgument
from cowo._text import require_text

Ladder = tuple[dict[str, Any], ...]
"""The options that each rung sets."""
_SET_BY_A_RUNG = ("model", "provider", "effort", "tier", "temperature", "max_output_tokens")


def model_or_ladder(
    name: str, value: object, validated: Callable[[Mapping[str, Any]], dict[str, Any]]
) -> str | Ladder:
    if not isinstance(value, list | tuple):
        return require_text(name, value)
    if not value:
        raise InvalidArgument(f"{name} is an empty list")
    rungs = [entry if isinstance(entry, Mapping) else {"model": entry} for entry in value]
    for number, rung in enumerate(rungs):
        require_text(f"the model of {name}[{number}]", rung.get("model"))
        if other := next((key for key in rung if key not in _SET_BY_A_RUNG), None):
            allowed = ", ".join(_SET_BY_A_RUNG)
            raise InvalidArgument(f"{name}[{number}] can have {allowed}; not {other!r}")
    return tuple(map(validated, rungs))
