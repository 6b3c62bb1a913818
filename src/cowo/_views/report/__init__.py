"""A run as one HTML page that needs nothing else."""

import base64
import hashlib
import html
import json
import os
import time
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._runs.board import TaskRecord
from cowo._runs.data import as_data, task_data
from cowo._runs.records import RunRecord, load
from cowo._views import words
from cowo._views.shape import critical_path

_TEXT_KEPT = 20_000


def report(run_id: str, output: str | os.PathLike[str] | None = None) -> Path:
    """Write a run's report, by default to `RUN.html`, and return its path."""
    run = load(run_id)
    path = Path(output or f"{run.summary.id}.html")
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgument(f"{str(path)!r} exists and is not an .html file; it was left alone")
    text = page(run)
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidArgument(
            f"cannot write the report to {str(path)!r}: {error.strerror}"
        ) from None
    return path


def page(run: RunRecord) -> str:
    from cowo._views.drawing import COLOURS, svg

    tasks = {task.id: task for task in run.tasks}
    critical = critical_path(tasks)
    data = {
        "run": _shown(as_data(run.summary)) | {"written_at": time.time()},
        "tasks": [_shown(_task(run, task)) for task in run.tasks],
        "critical": critical,
        "colours": {state: strong for state, (strong, _) in COLOURS.items()},
    }
    template, style, script = (
        files(__name__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    return Template(template).substitute(
        title=html.escape(words.line(f"{run.summary.program} {run.summary.id}")),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        graph=svg(tasks, set(critical)),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _task(run: RunRecord, task: TaskRecord) -> Json:
    turns = [
        as_data(turn)
        | {"actions": [as_data(one) | {"summary": words.described(one)} for one in turn.actions]}
        for turn in task.turns
    ]
    return task_data(run, task, in_full=False) | {"turns": turns}


def _shown(data: Any) -> Any:
    """With control characters spelt out, and very long texts cut in the middle."""
    match data:
        case dict():
            return {name: _shown(value) for name, value in data.items()}
        case list():
            return [_shown(item) for item in data]
        case str() if len(data) > _TEXT_KEPT:
            gap = f"\n[{len(data) - _TEXT_KEPT:,} characters left out; `cowo show` has them]\n"
            return words.block(data[: _TEXT_KEPT // 2] + gap + data[-_TEXT_KEPT // 2 :])
        case str():
            return words.block(data)
    return data
