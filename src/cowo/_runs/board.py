"""What a run's events add up to. Every view is drawn from this."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from cowo import _events as events
from cowo._backend import Action
from cowo._events import Kind, State
from cowo._events.encoding import RecordedError
from cowo._usage import Limit, Usage

_NOTHING = Usage()
_TIMES_REMEMBERED = 64
_FAILURES_REMEMBERED = 3


@dataclass(slots=True)
class TurnRecord:
    model: str
    prompt: str | None
    """None when an earlier turn was carried on."""
    answer: str | None = None
    error: RecordedError | None = None
    actions: list[Action] = field(default_factory=list)
    """Its commands, edits and tool calls."""
    messages: list[str] = field(default_factory=list)
    """What it was steered with."""


@dataclass(eq=False, slots=True)
class TaskRecord:
    """One task, as of the run's latest start."""

    id: int
    name: str
    kind: Kind
    upstream: tuple[int, ...]
    parent: int | None
    added_at: float
    state: State = "pending"
    started_at: float | None = None
    ended_at: float | None = None
    reused: bool = False
    error: RecordedError | None = None
    usage: Usage = _NOTHING
    requests: tuple[tuple[str, Usage], ...] = field(default=(), repr=False)
    turns: tuple[TurnRecord, ...] = field(default=(), repr=False)
    """Those of earlier starts too, if its answer was reused or carried on."""
    activity: Action | str | None = None
    """While it runs: the action under way, or why it is trying again."""

    @property
    def prompt(self) -> str | None:
        return next((turn.prompt for turn in self.turns if turn.prompt), None)

    @property
    def answer(self) -> str | None:
        """None unless it is done: an answer that was rejected is only in `turns`."""
        return self.turns[-1].answer if self.turns and self.state == "done" else None

    @property
    def seconds(self) -> float | None:
        return self.ended_at - self.started_at if self.started_at and self.ended_at else None


class Board:
    def __init__(self, run_id: str, *, detailed: bool = False) -> None:
        self.run_id = run_id
        self._detailed = detailed
        """Whether to keep prompts, answers and output."""
        self._turns_by_key: dict[str, tuple[TurnRecord, ...]] = {}
        self._start(0.0)

    def apply(self, event: events.Event) -> None:
        self.latest_at = event.at
        match event:
            case events.TaskAdded(_, number, name, kind, upstream, parent):
                self.tasks[number] = TaskRecord(number, name, kind, (*upstream,), parent, event.at)
                self.counts["pending"] += 1
                self._unfinished[kind] += 1
            case events.TaskEvent(_, number) if task := self.tasks.get(number):
                self._apply_to(task, event)
            case events.LimitChanged(_, limit, value):
                self.limits[limit] = value
            case events.RunStarted():
                self._start(event.at)

    def abandon(self) -> None:
        """The process has died, and its unfinished tasks with it."""
        error = RecordedError("RunDied", "the run's process ended before this task did")
        for task in self.tasks.values():
            cause = error if task.started_at else None
            change = self.run_id, task.id, task.name
            self._move(
                task, events.TaskChanged(*change, "cancelled", False, cause, at=self.latest_at)
            )

    @property
    def paused(self) -> bool:
        return 0 in (self.limits.get("pause"), self.limits.get("concurrency"))

    @property
    def finished(self) -> int:
        return len(self.tasks) - self._unfinished.total()

    def seconds_left(self, now: float) -> float | None:
        """If the tasks known so far take as long as recent ones did, as many at once as now."""
        kind: Kind = "agent" if self._unfinished["agent"] else "step"
        running = [task for task in self.active.values() if task.kind == kind]
        if self.paused or not running or not (times := self._times[kind]):
            return None
        usual = sum(times) / len(times)
        behind = sum(min(usual, now - (task.started_at or now)) for task in running)
        return (usual * self._unfinished[kind] - behind) / len(running)

    def _start(self, at: float) -> None:
        self.started_at = self.latest_at = at
        self.tasks: dict[int, TaskRecord] = {}
        self.active: dict[int, TaskRecord] = {}
        self.counts: Counter[State] = Counter()
        self.reused = 0
        self.turns_running = 0
        self.limits: dict[Limit, float | None] = {}
        self.failures: deque[TaskRecord] = deque(maxlen=_FAILURES_REMEMBERED)
        self._unfinished: Counter[Kind] = Counter()
        self._times: dict[Kind, deque[float]] = defaultdict(lambda: deque(maxlen=_TIMES_REMEMBERED))

    def _apply_to(self, task: TaskRecord, event: events.TaskEvent) -> None:
        match event:
            case events.TaskChanged():
                self._move(task, event)
            case events.TurnStarted():
                self.turns_running += 1
                task.activity = None
            case events.TurnEnded():
                self.turns_running = max(0, self.turns_running - 1)
                task.activity = "checking the answer" if event.answer else None
            case events.ToolCalled(action=action):
                task.activity = action if action.status == "started" else None
            case events.Retrying(reason=reason):
                task.activity = f"retrying: {reason}"
            case events.UsageReported(model=model, usage=usage):
                task.usage += usage
                task.requests += ((model, usage),)
        if self._detailed:
            _transcribe(task, event)

    def _move(self, task: TaskRecord, event: events.TaskChanged) -> None:
        if task.ended_at is not None:  # Events of a turn can arrive after its task was cancelled.
            return
        self.counts[task.state] -= 1
        self.counts[event.state] += 1
        if event.key and self._detailed:
            task.turns = task.turns or self._turns_by_key.get(event.key, ())
        task.state = event.state
        if event.state in ("running", "waiting"):
            task.started_at = task.started_at or event.at
            self.active[task.id] = task
            return

        task.ended_at, task.reused, task.activity = event.at, event.reused, None
        self.active.pop(task.id, None)
        self._unfinished[task.kind] -= 1
        self.reused += event.reused
        if event.key and task.turns:
            self._turns_by_key[event.key] = task.turns
        if event.error:
            task.error = RecordedError.of(event.error, brief=not self._detailed)
        if event.state == "failed":
            self.failures.append(task)
        elif event.state == "done" and task.seconds is not None:
            self._times[task.kind].append(task.seconds)


def _transcribe(task: TaskRecord, event: events.TaskEvent) -> None:
    if isinstance(event, events.TurnStarted):
        task.turns += (TurnRecord(event.model, event.prompt),)
    if not task.turns:
        return
    turn = task.turns[-1]
    match event:
        case events.TurnEnded(answer=answer, error=error):
            turn.answer, turn.error = answer, RecordedError.of(error) if error else None
        case events.Steered(message=message):
            turn.messages.append(message)
        case events.ToolCalled(action=action):
            turn.actions = list(
                ({each.id: each for each in turn.actions} | {action.id: action}).values()
            )
