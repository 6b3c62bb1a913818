"""The events that a run reports to its views, its listeners and its journal.

A task is one agent call, step, gate or other node of a run. A turn is one prompt to an agent and
all the work up to its answer. A gate is a task that waits for a person's approval.
"""

import time
from dataclasses import dataclass, field
from typing import Literal

from cowo._backend import Action
from cowo._usage import Limit, Usage

State = Literal["pending", "running", "waiting", "done", "failed", "skipped", "cancelled"]
Kind = Literal["agent", "step", "each", "gate", "merge", "map", "land"]
RunStatus = Literal["succeeded", "failed", "out of budget", "interrupted", "piloted"]


@dataclass(frozen=True, slots=True)
class Event:
    run_id: str
    at: float = field(default_factory=time.time, kw_only=True)


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    resumed: bool


@dataclass(frozen=True, slots=True)
class RunEnded(Event):
    status: RunStatus
    reused: int
    exit_code: int | None = None
    """The code that the script gave to `sys.exit`, if that ended the run."""


@dataclass(frozen=True, slots=True)
class Returned(Event):
    """The run's own code, or one of its graphs, produced a result."""

    text: str
    is_markdown: bool = False
    is_chosen: bool = False
    """True if the result came from `cowo.set_result`.

    The run's result is the last chosen one or, if none was chosen, the last one returned.
    """
    data: str | None = None
    """The result as JSON text, if it has a `_repr_json_` method."""


@dataclass(frozen=True, slots=True)
class Marked(Event):
    """`cowo.mark` or `cowo.land` said what became of a finished task's work."""

    name: str
    task_id: int | None
    """The task's number, or None if the caller identified the task by name."""
    outcome: str
    ok: bool


@dataclass(frozen=True, slots=True)
class LimitChanged(Event):
    limit: Limit
    value: float | None
    """The new limit, or None if the limit was lifted. Pausing sets the "pause" limit to 0."""


@dataclass(frozen=True, slots=True)
class TaskEvent(Event):
    task_id: int
    name: str


@dataclass(frozen=True, slots=True)
class TaskAdded(TaskEvent):
    kind: Kind
    upstream: tuple[int, ...]
    parent: int | None
    """The number of the task that created this one, by running code or by fanning out."""


@dataclass(frozen=True, slots=True)
class TaskChanged(TaskEvent):
    state: State
    reused: bool
    error: Exception | None
    key: str | None = None
    """The key of an agent's answer in the journal. Unlike `task_id`, it survives a resume."""


@dataclass(frozen=True, slots=True)
class TurnStarted(TaskEvent):
    model: str
    prompt: str | None
    """The prompt, or None if this turn continues an earlier one without a new prompt."""
    provider: str = ""
    """The provider's name in codex's config, or the provider's base URL."""


@dataclass(frozen=True, slots=True)
class TurnEnded(TaskEvent):
    answer: str | None
    error: Exception | None


@dataclass(frozen=True, slots=True)
class TextReceived(TaskEvent):
    text: str


@dataclass(frozen=True, slots=True)
class ToolCalled(TaskEvent):
    action: Action


@dataclass(frozen=True, slots=True)
class UsageReported(TaskEvent):
    model: str
    usage: Usage
    tier: str | None = None
    """The service tier, such as "fast" or "flex", if it was not the standard one."""


@dataclass(frozen=True, slots=True)
class Retrying(TaskEvent):
    reason: str
    delay: float | None
    """The seconds until the next attempt, or None if codex itself is retrying."""


@dataclass(frozen=True, slots=True)
class Steered(TaskEvent):
    message: str


@dataclass(frozen=True, slots=True)
class Remarked(TaskEvent):
    """The model sent a complete message that is not its answer, or a summary of its reasoning."""

    kind: Literal["message", "reasoning"]
    text: str


@dataclass(frozen=True, slots=True)
class Checked(TaskEvent):
    check: str
    """The check's name or command line, or "schema" for the validation of the answer's type."""
    complaint: str | None
    """The reason that the check failed, or None if it passed."""


@dataclass(frozen=True, slots=True)
class Produced(TaskEvent):
    """A step, command or `cowo.land` succeeded. `text` is a short rendering of its result."""

    text: str


@dataclass(frozen=True, slots=True)
class WorkSaved(TaskEvent):
    """A task's changes were committed to git, as the range from `base` to `commit`."""

    repo: str
    base: str
    commit: str
    branch: str | None
    """The branch that holds the changes, or None if the task changed nothing."""


@dataclass(frozen=True, slots=True)
class Outdated(TaskEvent):
    """A task's recorded result is out of date, so the task runs again."""

    reason: str


@dataclass(frozen=True, slots=True)
class Recalled(TaskEvent):
    """An answer came from the cache, so this run has no turn for it."""

    prompt: str
    answer: str


@dataclass(frozen=True, slots=True)
class Noted(TaskEvent):
    """A note that tells a person what cowo did or decided for the task."""

    text: str


@dataclass(frozen=True, slots=True)
class ItemsCounted(TaskEvent):
    """The progress of a `cowo.map`, sent at its start, its end, and at most twice a second."""

    done: int
    failed: int
    reused: int
    """The number of done items that reused a recorded answer, or the answer of an equal item."""
    total: int | None
    """The number of items, or None if the iterable has no length."""


@dataclass(frozen=True, slots=True)
class GateAsked(TaskEvent):
    question: str


@dataclass(frozen=True, slots=True)
class GateAnswered(TaskEvent):
    approved: bool
    text: str | None
    """An approval's value as JSON, or a rejection's feedback."""


@dataclass(frozen=True, slots=True)
class EventsDropped(Event):
    """A placeholder for `count` events that were dropped because the listener fell behind."""

    count: int
