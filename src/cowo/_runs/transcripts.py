"""A task's transcript: everything that happened to the task, in order.

`cowo show`, its JSON output and the HTML report all display these entries.
"""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cowo import _events as events
from cowo._backend import Action
from cowo._errors import CowoError
from cowo._events.encoding import RecordedError
from cowo._masking import masked
from cowo._runs.board import TaskRecord

# Journals of format 1 kept only this many characters from the end of a command's output. They did
# not mark the cut, and stored no exit code.
_FORMAT_1_OUTPUT_LENGTH = 4000
_STATUS_SUFFIXES = {"started": ", unfinished", "failed": ", failed", "succeeded": ""}


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing that happened to a task."""

    kind: str
    title: str
    text: str = ""
    subject: str | None = None
    """The command line, tool call or branch that `text` came from."""
    failed: bool = False
    model: str | None = None
    exit_code: int | None = None


def transcript(task: TaskRecord) -> list[Entry]:
    entries = list(_entries(task.history))
    if saved := task.changes:
        title = f"Changes, {saved.base[:10]}..{saved.commit[:10]}"
        entries.append(Entry("changes", title, _diff(saved), saved.branch))
    if task.error:
        # The last turn's error is also the task's error, so it is shown only once.
        if entries and entries[-1].kind == "error":
            entries.pop()
        title = "Skipped because of" if task.state == "skipped" else "Error"
        entries.append(_error(title, task.error))
    return entries


def described(action: Action) -> str:
    """Return a short description of an action, showing a command without its shell wrapper."""
    if action.kind != "command":
        return f"{action.kind} {action.summary}"
    with contextlib.suppress(ValueError):
        match shlex.split(action.summary):
            case [shell, "-c" | "-lc", script] if shell.endswith("sh"):
                return f"$ {script}"
    return f"$ {action.summary}"


def _entries(history: Sequence[events.TaskEvent]) -> Iterator[Entry]:
    model: str | None = None
    repairing = False
    for at, event in enumerate(history):
        match event:
            case events.TurnStarted(model=model, prompt=None):
                yield Entry("prompt", f"Carried on by {model}", model=model)
            case events.TurnStarted(model=model, prompt=str(prompt)):
                kind = "repair" if repairing else "prompt"
                yield Entry(kind, f"{kind.capitalize()} to {model}", prompt, model=model)
                repairing = False
            case events.Remarked(kind=remark, text=text):
                yield Entry(remark, remark.capitalize(), text, model=model)
            case events.ToolCalled(action=action) if not _reported_again(action, history, at):
                yield _action(action)
            case events.Steered(message=message):
                yield Entry("steering", "Steered with", message)
            case events.Retrying(reason=reason):
                yield Entry("retry", "Retrying", reason)
            case events.TurnEnded(answer=str(answer)):
                yield Entry("answer", f"Answer from {model}", answer, model=model)
            case events.TurnEnded(error=Exception() as error):
                yield _error("The turn failed", RecordedError.of(error))
            case events.Checked(check=check, complaint=complaint):
                repairing = complaint is not None
                title = "Check failed" if repairing else "Check passed"
                yield Entry("check", title, complaint or "", check, failed=repairing)
            case events.Outdated(reason=reason):
                yield Entry("outdated", "Ran again because", reason)
            case events.Recalled(prompt=prompt, answer=answer):
                yield Entry("prompt", "Prompt", prompt)
                yield Entry("answer", "Answer from the cache", answer)
            case events.Produced(text=text):
                yield Entry("result", "Result", text)
            case events.Noted(text=text):
                yield Entry("note", "Note", text)
            case events.GateAsked(question=question):
                yield Entry("question", "Question", question)
            case events.GateAnswered(approved=approved, text=given):
                title = "Approved" if approved else "Sent back" if given else "Rejected"
                yield Entry("verdict", title, given or "", failed=not approved)


def _reported_again(action: Action, history: Sequence[events.TaskEvent], at: int) -> bool:
    """Return True if a later event in the same turn reports the end of this action.

    An action is reported when it starts and when it ends, and only the last report is shown.
    """
    for position in range(at + 1, len(history) if action.status == "started" else 0):
        match history[position]:
            case events.ToolCalled(action=later) if later.id == action.id:
                return True
            case events.TurnStarted():
                break
    return False


def _action(action: Action) -> Entry:
    code = action.exit_code
    output = action.output
    if code is None and len(output) == _FORMAT_1_OUTPUT_LENGTH:
        output = f"[any earlier output was left out]\n{output}"
    outcome = _STATUS_SUFFIXES[action.status] if code is None else f", exit code {code}"
    title = action.kind.capitalize() + outcome
    failed = action.status == "failed"
    return Entry(action.kind, title, output, described(action), failed, exit_code=code)


def _error(title: str, error: RecordedError) -> Entry:
    return Entry("error", title, error.trace or str(error), failed=True)


def _diff(saved: events.WorkSaved) -> str:
    from cowo._git import Changes

    try:
        return masked(Changes(None, Path(saved.repo), saved.base, saved.commit, saved.branch).diff)
    except (CowoError, OSError) as error:
        return f"[the diff cannot be read from {saved.repo}: {error}]"
