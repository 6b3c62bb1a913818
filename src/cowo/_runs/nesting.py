"""Showing the runs that a script opened as parts of the script's own run."""

import contextlib
import dataclasses

from cowo._errors import CowoError
from cowo._runs.records import RunRecord, load


def load_with_inner_runs(run_id: str) -> RunRecord:
    """Load a run, and add the tasks and gates of the runs that it opened in its latest start.

    Each added task gets its run's id as a prefix, and a number above those of the outer run.
    """
    run = load(run_id)
    for inner_id in run.summary.inner_runs:
        with contextlib.suppress(CowoError):  # The inner run may have been pruned.
            inner = load_with_inner_runs(inner_id)
            if _started_during(inner, run):
                _add(inner, run)
    return run


def _started_during(inner: RunRecord, outer: RunRecord) -> bool:
    started_at = inner.summary.started_at or 0
    return (outer.summary.started_at or 0) <= started_at <= (outer.summary.ended_at or started_at)


def _add(inner: RunRecord, outer: RunRecord) -> None:
    offset = max((task.id for task in outer.tasks), default=0)
    outer.tasks += [
        dataclasses.replace(
            task,
            id=task.id + offset,
            name=f"{inner.summary.id}: {task.name}",
            upstream=tuple(number + offset for number in task.upstream),
            parent=task.parent and task.parent + offset,
        )
        for task in inner.tasks
    ]
    outer.gates += inner.gates
    if outer.result is None:
        outer.result = inner.result
        outer.result_is_markdown = inner.result_is_markdown
        outer.result_data = inner.result_data
