"""What happens in a run, as one typed stream. See docs/events.md."""

from cowo._api.listeners import listen
from cowo._api.streams import Stream, stream
from cowo._api.tracing import trace
from cowo._backend import Action
from cowo._events import (
    Checked,
    Event,
    EventsDropped,
    GateAnswered,
    GateAsked,
    LimitChanged,
    Noted,
    Outdated,
    Recalled,
    Remarked,
    Retrying,
    Returned,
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
    WorkSaved,
)
from cowo._public import publish

__all__ = [
    "Action",
    "Checked",
    "Event",
    "EventsDropped",
    "GateAnswered",
    "GateAsked",
    "LimitChanged",
    "Noted",
    "Outdated",
    "Recalled",
    "Remarked",
    "Retrying",
    "Returned",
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
    "WorkSaved",
    "listen",
    "stream",
    "trace",
]
publish(__name__)
