"""Reading this project's recorded runs, and steering the live ones. See docs/watching.md."""

from cowo._events.encoding import RecordedError
from cowo._public import publish
from cowo._runs.board import TaskRecord, TurnRecord
from cowo._runs.records import ModelSpend, RunRecord, RunSummary, WaitingGate, load, prune, recent
from cowo._runs.steering import RunLimits, RunNotLive, cancel, pause, set_limits, steer, unpause
from cowo._runs.transcripts import Entry, transcript
from cowo._views.report import report

__all__ = [
    "Entry",
    "ModelSpend",
    "RecordedError",
    "RunLimits",
    "RunNotLive",
    "RunRecord",
    "RunSummary",
    "TaskRecord",
    "TurnRecord",
    "WaitingGate",
    "cancel",
    "load",
    "pause",
    "prune",
    "recent",
    "report",
    "set_limits",
    "steer",
    "transcript",
    "unpause",
]
publish(__name__)
