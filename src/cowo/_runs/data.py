"""Converting runs, tasks and events to JSON data, for `--json` and the HTML report."""

import dataclasses
from typing import Any

from cowo._backend import Json
from cowo._events import Event
from cowo._events.encoding import RecordedError
from cowo._runs.board import TaskRecord
from cowo._runs.records import RunRecord
from cowo._runs.transcripts import transcript

_TASK_FIELDS = (
    *("id", "name", "kind", "state", "reused", "upstream", "parent"),
    *("started_at", "ended_at", "waited", "usage", "error", "outdated"),
    *("outcome", "outcome_is_ok"),
)


def as_data(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case BaseException():
            error = RecordedError.of(value)
            return {"type": error.kind, "message": error.message, "traceback": error.trace or None}
        case dict():
            return {name: as_data(item) for name, item in value.items()}
        case list() | tuple():
            return [as_data(item) for item in value]
    data = {field.name: as_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return {"event": type(value).__name__, **data} if isinstance(value, Event) else data


def task_data(run: RunRecord, task: TaskRecord, *, in_full: bool) -> Json:
    names = [*_TASK_FIELDS, *(("prompt", "answer", "turns") if in_full else ())]
    data = {name: as_data(getattr(task, name)) for name in names}
    data |= {"usd": run.usd(task), "models": as_data(run.spend(task))}
    data["branch"] = (saved := task.changes) and saved.branch
    return data | {"transcript": as_data(transcript(task))} if in_full else data


def run_data(run: RunRecord) -> Json:
    tasks = [task_data(run, task, in_full=False) for task in run.tasks]
    outcome = {"result": run.result, "result_data": run.result_data, "gates": as_data(run.gates)}
    return {"run": as_data(run.summary), **outcome, "tasks": tasks}
