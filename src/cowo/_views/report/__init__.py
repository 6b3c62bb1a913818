"""Writing a run's report, a single self-contained HTML page."""

import base64
import hashlib
import html
import json
import operator
import os
import re
import time
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._folders import write_private
from cowo._masking import masked
from cowo._runs.board import TaskRecord
from cowo._runs.data import as_data
from cowo._runs.journals import collector_paused
from cowo._runs.nesting import load_with_inner_runs
from cowo._runs.records import RunRecord
from cowo._runs.transcripts import Entry, transcript
from cowo._text import shortened
from cowo._views import words
from cowo._views.shape import critical_path

_TEXT_KEPT = 20_000
_DIFF_KEPT = 100_000
_LEAST_KEPT_OF_A_FILE = 400
_TOKEN_COUNTS = operator.attrgetter("input", "cached", "output", "estimated")
_FAILED_WITHIN = "Tasks that it started have failed."
_SCRIPTS = "elements", "overview", "timeline", "details"
_COLUMNS = (
    *("id", "name", "kind", "state", "reused", "upstream"),
    *("parent", "started", "seconds", "waited", "usd", "tokens", "failure", "branch"),
    *("looks", "word"),
)


@collector_paused()
def report(run_id: str, output: str | os.PathLike[str] | None = None) -> Path:
    """Write a run's report, by default to `RUN.html`, and return its path."""
    run = load_with_inner_runs(run_id)
    path = Path(output or f"{run.summary.id}.html")
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgument(f"{str(path)!r} exists and is not an .html file; it was left alone")
    text = page(run)
    try:
        write_private(path, masked(text))
    except OSError as error:
        raise InvalidArgument(
            f"cannot write the report to {str(path)!r}: {error.strerror}"
        ) from None
    return path


def page(run: RunRecord) -> str:
    from cowo._views.drawing import COLOURS, svg

    tasks = {task.id: task for task in run.tasks}
    critical = critical_path(tasks, interrupted=run.summary.status in ("interrupted", "died"))
    data = {
        "run": _overview(run),
        "columns": _COLUMNS,
        "rows": [_row(run, task) for task in run.tasks],
        "critical": critical,
        "colours": {state: strong for state, (strong, _) in COLOURS.items()},
        "signs": {state: sign for state, (sign, _) in words.MARKS.items()},
    }
    script = "".join(_source(f"{name}.js") for name in _SCRIPTS)
    return Template(_source("page.html")).substitute(
        title=html.escape(words.line(f"{run.summary.program} {run.summary.id}")),
        style=_source("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        graph=svg(tasks, set(critical)),
        data=_embedded(data),
        transcripts=_embedded(_transcripts(run)),
    )


def _overview(run: RunRecord) -> Json:
    summary = run.summary
    overview: Json = {
        "status": words.status(summary),
        "ending": words.ending(summary),
        "urgency": words.URGENCY,
        "estimated": words.Spend.of_run(summary).estimated,
    }
    overview["seconds"] = max(0.001, _end_of(run) - (summary.started_at or 0))
    # A gate's question is never shortened, because nobody should approve what they only partly saw.
    gates = _shown(as_data(run.gates), whole=True)
    return {**_shown(as_data(summary) | overview), "gates": gates, "result": _result(run)}


def _result(run: RunRecord) -> list[Any] | None:
    """Return the result in the form of `as_elements`, whether it is Markdown or plain text."""
    if run.result is None:
        return None
    if not run.result_is_markdown:
        return [["pre", _shown(run.result)]]
    from cowo._views.markdown import as_elements

    return as_elements(run.result)


def _end_of(run: RunRecord) -> float:
    return run.summary.ended_at or time.time()


def _row(run: RunRecord, task: TaskRecord) -> list[Any]:
    """Return a task's values in the order of `_COLUMNS`. Times count from the run's start."""
    started = None
    seconds = None
    if task.started_at:
        started = round(task.started_at - (run.summary.started_at or 0), 4)
        seconds = round((task.ended_at or _end_of(run)) - task.started_at, 4)
    failure = None
    if task.state == "failed":
        failure = words.first_line(task.error) if task.is_failure else _FAILED_WITHIN
    branch = (saved := task.changes) and words.line(saved.branch)
    return [
        *(task.id, _shown(task.name), task.kind, task.state, task.reused, task.upstream),
        *(task.parent, started, seconds, round(task.waited, 2), *run.cost(task), failure, branch),
        *(task.shown_state, words.state(task)),
    ]


def _transcripts(run: RunRecord) -> dict[int, list[Any]]:
    """Return each task's spend and transcript, as lists in the order that details.js reads them.

    Objects with named fields would double the size of the page.
    """

    def about(task: TaskRecord) -> list[Any]:
        models = [
            [_shown(spend.model), spend.usd, *_TOKEN_COUNTS(spend.usage)]
            for spend in run.spend(task)
        ]
        entries = [
            [entry.kind, _shown(entry.title), _text_of(entry), _shown(entry.subject), entry.failed]
            for entry in transcript(task)
        ]
        return [models, entries]

    return {task.id: about(task) for task in run.tasks if task.history or task.error}


def _text_of(entry: Entry) -> str:
    if entry.kind == "changes":
        return words.block(_shortened_diff(entry.text))
    is_whole = entry.kind == "question"
    return words.block(entry.text if is_whole else shortened(entry.text, _TEXT_KEPT))


def _shortened_diff(diff: str) -> str:
    """Shorten a long diff one file at a time, so that every file keeps its header."""
    if len(diff) <= _DIFF_KEPT:
        return diff
    files = re.split(r"^(?=diff --git )", diff, flags=re.MULTILINE)
    share = max(_LEAST_KEPT_OF_A_FILE, _DIFF_KEPT // len(files))
    parts = (file.partition("\n@@") for file in files)
    return "".join(header + start + shortened(hunks, share) for header, start, hunks in parts)


def _source(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _embedded(data: Any) -> str:
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _shown(data: Any, *, whole: bool = False) -> Any:
    """Return JSON data with control characters escaped, and long texts cut unless `whole`."""
    match data:
        case str():
            return words.block(data if whole else shortened(data, _TEXT_KEPT))
        case dict():
            return {name: _shown(value, whole=whole) for name, value in data.items()}
        case list():
            return [_shown(item, whole=whole) for item in data]
    return data
