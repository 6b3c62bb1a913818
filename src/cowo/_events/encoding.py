"""Converting events to and from the JSON that a run's journal stores.

Each event is a list: a tag that names its class, its time, and then its other fields in order.
"""

import dataclasses
import json
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from cowo import _events as events
from cowo._backend import Action
from cowo._errors import CowoError, text_of
from cowo._events.tracebacks import traceback_text
from cowo._masking import masked, masked_json
from cowo._text import headline, shortened
from cowo._usage import Usage

_MAX_ERROR_LENGTH = 20_000
_KINDS: dict[str, type[events.Event]] = {
    "RunStarted": events.RunStarted,
    "RunEnded": events.RunEnded,
    "LimitChanged": events.LimitChanged,
    "TaskAdded": events.TaskAdded,
    "TaskChanged": events.TaskChanged,
    "TurnStarted": events.TurnStarted,
    "TurnEnded": events.TurnEnded,
    "ToolCalled": events.ToolCalled,
    "UsageReported": events.UsageReported,
    "Retrying": events.Retrying,
    "Steered": events.Steered,
    "Returned": events.Returned,
    "Marked": events.Marked,
    "Produced": events.Produced,
    "Remarked": events.Remarked,
    "Checked": events.Checked,
    "WorkSaved": events.WorkSaved,
    "Outdated": events.Outdated,
    "Recalled": events.Recalled,
    "Noted": events.Noted,
    "ItemsCounted": events.ItemsCounted,
    "GateAsked": events.GateAsked,
    "GateAnswered": events.GateAnswered,
}
"""The event classes that are recorded, by their tag. Journals store the tags, so keep them."""
_PARTS: dict[str, type] = {"usage": Usage, "action": Action}
_TAGS = {kind: tag for tag, kind in (_KINDS | _PARTS).items()}
# The first two fields are `run_id`, which is not stored, and `at`, which is stored first.
_FIELDS = {kind: [field.name for field in dataclasses.fields(kind)][2:] for kind in _KINDS.values()}
_VALUES = {kind: operator.attrgetter("at", *names) for kind, names in _FIELDS.items()}


class RecordedError(CowoError):
    """An exception as the journal stores it: its type's name, its message and its traceback."""

    def __init__(self, kind: str, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.trace = masked(trace)
        """The traceback, for an error that the user's own code raised."""

    @classmethod
    def of(cls, error: BaseException, *, brief: bool = False) -> "RecordedError":
        """Convert an exception. With `brief`, keep one short line and no traceback."""
        if isinstance(error, cls):
            return error
        message = error.message if isinstance(error, CowoError) else text_of(error)
        if brief:
            return cls(type(error).__name__, headline(" ".join(message[:800].split()), 200))
        trace = "" if isinstance(error, CowoError) else traceback_text(error)
        message = "\n".join([message, *map(str, getattr(error, "__notes__", ()))])
        return cls(
            type(error).__name__,
            shortened(message, _MAX_ERROR_LENGTH),
            shortened(trace, _MAX_ERROR_LENGTH),
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind


def encode(batch: Iterable[events.Event]) -> str:
    rows = []
    for event in batch:
        if isinstance(event, events.TaskChanged) and event.error and event.state != "failed":
            # One failure can cause a great many skips, so each skip stores only a short error.
            event = dataclasses.replace(event, error=RecordedError.of(event.error, brief=True))
        if values := _VALUES.get(type(event)):
            rows.append((_TAGS[type(event)], *values(event)))
    return json.dumps(rows, default=_encode_value, separators=(",", ":"))


def decode(run_id: str, text: str) -> Iterator[events.Event]:
    """Yield a batch's events, ignoring kinds and trailing fields that a newer cowo added."""
    for name, at, *values in json.loads(masked_json(text), object_hook=_decode_value):
        if kind := _KINDS.get(name):
            yield kind(run_id, *values[: len(_FIELDS[kind])], at=at)


def _encode_value(value: Any) -> Any:
    if isinstance(value, BaseException):
        error = RecordedError.of(value)
        return {"error": [error.kind, error.message, error.trace]}
    return {_TAGS[type(value)]: dataclasses.astuple(value)}


def _decode_value(tagged: dict[str, list[Any]]) -> Any:
    [(tag, values)] = tagged.items()
    kind = RecordedError if tag == "error" else _PARTS.get(tag)
    return kind(*values) if kind else None
