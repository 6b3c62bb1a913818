"""`cowo.set_result` and `cowo.mark`, which tell `cowo show` and the report how work turned out."""

import itertools
import json

from cowo._checks import flag
from cowo._errors import InvalidArgument
from cowo._events import Marked, Returned
from cowo._runtime.scope import Scope, enclosing_scope
from cowo._runtime.task_run import TaskRun
from cowo._text import plain, require_text, shortened

_ITEMS_KEPT = 1000
_TEXT_KEPT = 100_000


def set_result(value: object) -> None:
    """Make `value` the result that `cowo show` and the report open on.

    The last call wins, also over whatever a graph or `cowo.run` returns later. A value with a
    `_repr_markdown_()` method is shown as that Markdown, and `cowo show --json` has what a
    `_repr_json_()` method gives. Outside a run, nothing is recorded.
    """
    if scope := enclosing_scope():
        scope.run.emit(_returned(scope.run.id, value, is_chosen=True))


def mark(task: str | TaskRun, outcome: str, *, ok: bool = True) -> None:
    """Say what became of a finished task's work, such as "landed" or "rejected".

    `cowo show` and the report give `outcome` in place of the task's state. Outside a run, nothing
    is recorded.

    Args:
        task: The task's name, or `graph[task]`. Of several with one name, the latest is meant.
        outcome: A word or two.
        ok: False shows the task in the colour of a failure.
    """
    if not isinstance(task, str | TaskRun):
        raise InvalidArgument(f"task must be a name or a TaskRun, not {type(task).__name__}")
    require_text("outcome", outcome)
    flag("ok", ok)
    if scope := enclosing_scope():
        name, task_id = (task, None) if isinstance(task, str) else (task.name, task.id)
        scope.run.emit(Marked(scope.run.id, name, task_id, outcome, ok))


def announce_result(scope: Scope, value: object) -> None:
    """Report what a graph or `cowo.run` returned, unless it returned to a task's own code."""
    if scope.task is None and value is not None:
        scope.run.emit(_returned(scope.run.id, value, is_chosen=False))


def _returned(run_id: str, value: object, *, is_chosen: bool) -> Returned:
    markdown = None
    data = None
    try:
        if hasattr(type(value), "_repr_json_"):
            data = json.dumps(value._repr_json_())  # type: ignore[attr-defined]
        if hasattr(type(value), "_repr_markdown_"):
            markdown = value._repr_markdown_()  # type: ignore[attr-defined]
        text = markdown if isinstance(markdown, str) else _as_text(value)
    except Exception:  # A result can be any object, and showing it must not fail the run.
        text = f"({type(value).__name__}, which cannot be shown)"
    shown = shortened(text, _TEXT_KEPT)
    return Returned(run_id, shown, isinstance(markdown, str), is_chosen, data)


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple | dict) and (more := len(value) - _ITEMS_KEPT) > 0:
        if isinstance(value, dict):
            first = _as_text(dict(itertools.islice(value.items(), _ITEMS_KEPT)))
        else:
            first = _as_text(value[:_ITEMS_KEPT])
        return f"{first}\n[{more:,} more items left out]"
    data = plain(value, repr)
    return data if isinstance(data, str) else json.dumps(data, indent=2, ensure_ascii=False)
