"""Hiding the values of known secrets, such as API keys, in an event's text."""

import dataclasses
import functools
from typing import Any, TypeVar, cast

from cowo._backend import Action
from cowo._masking import masked

T = TypeVar("T")


def masked_event(event: T) -> T:
    """Return an event or action with secrets masked, or the same object if it holds none."""
    changes = {}
    for name in _text_fields(cast("Any", type(event))):
        value = getattr(event, name)
        if isinstance(value, str | Action):
            safe = masked(value) if isinstance(value, str) else masked_event(value)
            if safe is not value:
                changes[name] = safe
    return dataclasses.replace(event, **changes) if changes else event  # type: ignore[type-var]


@functools.cache
def _text_fields(kind: Any) -> list[str]:
    free_text = (str, str | None, Action)
    ids = ("run_id", "key", "id")
    return [f.name for f in dataclasses.fields(kind) if f.type in free_text and f.name not in ids]
