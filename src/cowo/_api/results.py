"""A run's result as text, for the views."""

import itertools
import json

from cowo._events import Returned
from cowo._runtime.scope import Scope
from cowo._text import plain, shortened

_ITEMS_KEPT = 1000
_TEXT_KEPT = 100_000


def announce_result(scope: Scope, value: object) -> None:
    """What a task's own code gets from a graph is not the run's result."""
    if scope.task is None and value is not None:
        try:
            text = _as_text(value)
        except Exception:  # A result can be any object, and showing it must not fail the run.
            text = f"({type(value).__name__}, which cannot be shown)"
        scope.run.emit(Returned(scope.run.id, shortened(text, _TEXT_KEPT)))


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple | dict) and (more := len(value) - _ITEMS_KEPT) > 0:
        if isinstance(value, dict):
            first = _as_text(dict(itertools.islice(value.items(), _ITEMS_KEPT)))
        else:
            first = _as_text(value[:_ITEMS_KEPT])
        return f"{first}\n[{more:,} more items left out]"
    data = plain(value, repr)
    return data if isinstance(data, str) else json.dumps(data, indent=2, ensure_ascii=False)
