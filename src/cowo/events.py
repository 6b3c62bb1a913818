"""What happens in a run, as one typed stream. See docs/events.md."""

from cowo._api.listeners import listen
from cowo._api.streams import Stream, stream
from cowo._api.tracing import trace
from cowo._backend import Action
from cowo._events import (
    Event,
    EventsDropped,
    LimitChanged,
    Retrying,
    RunEnded,
    RunStarted,
    Steered,
    TaskAdded,
    TaskChanged,
    TaskEvent,
    TextReceived,
    ToolCalled,
    TurnEnded,
    TurnStarted,
    UsageReported,
)
from cowo._public import publish

__all__ = [
    "Action",
    "Event",
    "EventsDropped",
    "LimitChanged",
    "Retrying",
    "RunEnded",
    "RunStarted",
    "Steered",
    "Stream",
    "TaskAdded",
    "TaskChanged",
    "TaskEvent",
    "TextReceived",
    "ToolCalled",
    "TurnEnded",
    "TurnStarted",
    "UsageReported",
    "listen",
    "stream",
    "trace",
]
publish(__name__)
