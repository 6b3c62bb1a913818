"""This project's runs: what they did, and steering those that are live. See docs/watching.md."""

from cowo._events.encoding import RecordedError
from cowo._public import publish
from cowo._runs.board import TaskRecord, TurnRecord
from cowo._runs.records import RunRecord, RunSummary, load, prune, recent
from cowo._runs.steering import RunLimits, RunNotLive, cancel, pause, set_limits, steer, unpause
from cowo._views.report import report

__all__ = [
    "RecordedError",
    "RunLimits",
    "RunNotLive",
    "RunRecord",
    "RunSummary",
    "TaskRecord",
    "TurnRecord",
    "cancel",
    "load",
    "pause",
    "prune",
    "recent",
    "report",
    "set_limits",
    "steer",
    "unpause",
]
publish(__name__)
