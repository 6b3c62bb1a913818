"""What happens in a run, for whoever wants to watch."""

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
    """The run's own code, or a graph that it ran, gave a result."""

    text: str
    is_markdown: bool = False
    is_chosen: bool = False
    """True if `cowo.set_result` gave it. The run's result is the last such, or else the last."""
    data: str | None = None
    """The result as JSON text, if it has a `_repr_json_` method."""


@dataclass(frozen=True, slots=True)
class Marked(Event):
    """`cowo.mark` or `cowo.land` said what became of a finished task's work."""

    name: str
    task_id: int | None
    """None if the task was given by name."""
    outcome: str
    ok: bool


@dataclass(frozen=True, slots=True)
class LimitChanged(Event):
    limit: Limit
    value: float | None
    """None when the limit is lifted. A pause is a limit of 0."""


@dataclass(frozen=True, slots=True)
class TaskEvent(Event):
    task_id: int
    name: str


@dataclass(frozen=True, slots=True)
class TaskAdded(TaskEvent):
    kind: Kind
    upstream: tuple[int, ...]
    parent: int | None
    """The task whose code or expansion made this one."""


@dataclass(frozen=True, slots=True)
class TaskChanged(TaskEvent):
    state: State
    reused: bool
    error: Exception | None
    key: str | None = None
    """What an agent's answer is recorded under. Unlike `task_id`, it survives a resume."""


@dataclass(frozen=True, slots=True)
class TurnStarted(TaskEvent):
    model: str
    prompt: str | None
    """None when an earlier turn is carried on."""
    provider: str = ""
    """Its name in codex's config, or its base URL."""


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
    """None when codex retries by itself."""


@dataclass(frozen=True, slots=True)
class Steered(TaskEvent):
    message: str


@dataclass(frozen=True, slots=True)
class Remarked(TaskEvent):
    """A whole message that is not the answer, or a summary of the model's reasoning."""

    kind: Literal["message", "reasoning"]
    text: str


@dataclass(frozen=True, slots=True)
class Checked(TaskEvent):
    check: str
    """Its name or command line, or "schema"."""
    complaint: str | None
    """None if it passed."""


@dataclass(frozen=True, slots=True)
class Produced(TaskEvent):
    """A step, command or landing succeeded with a result, of which this is a short text."""

    text: str


@dataclass(frozen=True, slots=True)
class WorkSaved(TaskEvent):
    """A task's changes are in git, from `base` to `commit`."""

    repo: str
    base: str
    commit: str
    branch: str | None
    """None if nothing changed."""


@dataclass(frozen=True, slots=True)
class Outdated(TaskEvent):
    """A recorded result no longer holds, so the task runs again."""

    reason: str


@dataclass(frozen=True, slots=True)
class Recalled(TaskEvent):
    """An answer came from the cache, so this run has no turn for it."""

    prompt: str
    answer: str


@dataclass(frozen=True, slots=True)
class Noted(TaskEvent):
    """Something that cowo did or decided for the task, in words for a person."""

    text: str


@dataclass(frozen=True, slots=True)
class ItemsCounted(TaskEvent):
    """How far a map has come. It is sent at the start, at the end, and at most twice a second."""

    done: int
    failed: int
    reused: int
    """How many of those done took a recorded answer, or that of an equal item."""
    total: int | None
    """None if the items have no length."""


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
    """Stands for the events that a listener was too far behind to be given."""

    count: int
