"""The current state of a run and its tasks, built by applying the run's events in order.

Every view is drawn from this state, the board. A run has one *start* at first, and another for each
resume. A *turn* is one prompt to an agent and all the work up to its answer. A *slot* is a place in
the run's concurrency limit. The items of a `cowo.map` are called *rows*.
"""

import math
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
    """The prompt, or None if this turn continued an earlier one without a new prompt."""
    answer: str | None = None
    error: RecordedError | None = None
    actions: list[Action] = field(default_factory=list)
    """The commands, edits and tool calls that the agent made in this turn."""
    messages: list[str] = field(default_factory=list)
    """The steering messages that were sent to the agent during this turn."""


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
    requests: tuple[tuple[str, Usage, str | None], ...] = field(default=(), repr=False)
    has_children: bool = field(default=False, repr=False)
    waited: float = 0
    """The seconds that the task waited for a slot in the concurrency limit.

    This is estimated as the time from when it was ready until a slot last came free before it
    began.
    """
    history: list[events.TaskEvent] = field(default_factory=list, repr=False)
    """The task's events, including those from before a resume if it continued or reused that work.
    """
    activity: Action | str | None = None
    """The running task's current action, or a phrase such as "checking the answer"."""
    outcome: str | None = None
    """The outcome that `cowo.mark` or `cowo.land` gave the task's work, such as "rejected"."""
    outcome_is_ok: bool = True

    @property
    def turns(self) -> tuple[TurnRecord, ...]:
        turns: list[TurnRecord] = []
        for event in self.history:
            match event:
                case events.TurnStarted(model=model, prompt=prompt):
                    turns.append(TurnRecord(model, prompt))
                case events.Recalled(prompt=prompt, answer=answer):
                    turns.append(TurnRecord("", prompt, answer))
                case events.TurnEnded(answer=answer, error=error) if turns:
                    turns[-1].answer = answer
                    turns[-1].error = RecordedError.of(error) if error else None
                case events.Steered(message=message) if turns:
                    turns[-1].messages.append(message)
                case events.ToolCalled(action=action) if turns:
                    by_id = {known.id: known for known in turns[-1].actions} | {action.id: action}
                    turns[-1].actions = list(by_id.values())
        return tuple(turns)

    @property
    def prompt(self) -> str | None:
        return next((turn.prompt for turn in self.turns if turn.prompt), None)

    @property
    def answer(self) -> str | None:
        """Return the final answer, or None until the task is done. Rejected ones are in `turns`."""
        return turns[-1].answer if self.state == "done" and (turns := self.turns) else None

    @property
    def shown_state(self) -> State:
        """Return the state that views display. Work with a bad outcome is shown as failed."""
        return self.state if self.outcome_is_ok else "failed"

    @property
    def is_failure(self) -> bool:
        """Return True if the task itself failed, rather than passing on its children's failure."""
        return self.state == "failed" and not (self.kind in ("each", "merge") and self.has_children)

    @property
    def changes(self) -> events.WorkSaved | None:
        """Return where the task's changes are in git, or None if it changed nothing."""
        saved = [event for event in self.history if isinstance(event, events.WorkSaved)]
        return saved[-1] if saved and saved[-1].branch else None

    @property
    def outdated(self) -> str | None:
        """Return why the task's recorded result was out of date, or None if it was not."""
        reasons = [event for event in self.history if isinstance(event, events.Outdated)]
        return reasons[-1].reason if reasons and reasons[-1].at >= self.added_at else None

    @property
    def seconds(self) -> float | None:
        return self.ended_at - self.started_at if self.started_at and self.ended_at else None


@dataclass(frozen=True, slots=True)
class RowCounts:
    """The counts of items, summed over all of a run's maps."""

    done: int
    failed: int
    reused: int
    total: int | None
    """The number of items, or None if any map does not know how many it has."""


class Board:
    def __init__(self, run_id: str, *, detailed: bool = False, lean: bool = False) -> None:
        self.run_id = run_id
        self._detailed = detailed
        """True to keep each task's events, with their prompts, answers and output."""
        self._lean = lean
        """True to drop a map's child tasks once they end, since there can be millions."""
        self._latest_with_key: dict[str, TaskRecord] = {}
        self._start(0.0)

    def _start(self, at: float) -> None:
        """Reset the state for a new start of the run."""
        self.started_at = at
        self.latest_at = at
        self.tasks: dict[int, TaskRecord] = {}
        self.active: dict[int, TaskRecord] = {}
        self.counts: Counter[State] = Counter()
        self.result: events.Returned | None = None
        self._latest_named: dict[str, int] = {}
        self.total = 0
        self.reused = 0
        self._to_forget: int | None = None
        self.turns_running = 0
        self.limits: dict[Limit, float | None] = {}
        self.failures: deque[TaskRecord] = deque(maxlen=_FAILURES_REMEMBERED)
        self.rows: RowCounts | None = None
        """The progress of the run's maps, or None if it has no map."""
        self._tasks_of_maps = 0
        self._rows_by_map: dict[int, events.ItemsCounted] = {}
        self._row_pace: deque[tuple[float, int]] = deque(maxlen=_TIMES_REMEMBERED)
        """Recent samples of progress: a time, and the number of rows that had ended by then."""
        self._slot_freed_at = at
        self._unfinished: Counter[Kind] = Counter()
        self._times: dict[Kind, deque[float]] = defaultdict(lambda: deque(maxlen=_TIMES_REMEMBERED))

    def apply(self, event: events.Event) -> None:
        self.latest_at = event.at
        # An ended task is dropped one event late, so that a display can still report its end.
        if self._to_forget:
            del self.tasks[self._to_forget]
            self._to_forget = None
        match event:
            case events.TaskAdded(_, number, name, kind, upstream, parent):
                self.tasks[number] = TaskRecord(number, name, kind, (*upstream,), parent, event.at)
                if parent in self.tasks:
                    self.tasks[parent].has_children = True
                if self._detailed:
                    self._latest_named[name] = number
                self.total += 1
                self._tasks_of_maps += kind == "map" or self.is_part_of_map(self.tasks[number])
                self.counts["pending"] += 1
                self._unfinished[kind] += 1
            case events.ItemsCounted():
                self._count_rows(event)
            case events.TaskEvent(_, number) if task := self.tasks.get(number):
                self._apply_to(task, event)
            case events.LimitChanged(_, limit, value):
                self.limits[limit] = value
                self._slot_freed_at = event.at
            case events.Marked(_, name, number, outcome, ok):
                if task := self.tasks.get(number or self._latest_named.get(name, 0)):
                    task.outcome = outcome
                    task.outcome_is_ok = ok
            case events.Returned():
                if event.is_chosen or not (self.result and self.result.is_chosen):
                    self.result = event
            case events.RunStarted():
                self._start(event.at)

    def abandon(self, last_seen_at: float) -> None:
        """End the unfinished tasks of a run whose process has died."""
        self.latest_at = max(self.latest_at, last_seen_at)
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
        return self.total - self._unfinished.total()

    @property
    def is_mapping(self) -> bool:
        return self._unfinished["map"] > 0

    @property
    def is_only_maps(self) -> bool:
        """Return True if every task is a map or a map's child, so views need only count rows."""
        return self.rows is not None and self._tasks_of_maps == self.total

    def is_part_of_map(self, task: TaskRecord) -> bool:
        return task.parent in self.tasks and self.tasks[task.parent].kind == "map"

    def seconds_left(self, now: float) -> float | None:
        """Estimate the seconds that remain, or return None if there is too little to go on.

        The estimate assumes that the known tasks take as long as recent ones did, and that as many
        run at once as do now.
        """
        # A map creates its agents as it goes, so its rows are the better measure.
        if self.rows and self.is_mapping:
            return self._seconds_for_rows(self.rows, now)
        kind: Kind = "agent" if self._unfinished["agent"] else "step"
        running = [task for task in self.active.values() if task.kind == kind]
        if self.paused or not running or not (times := self._times[kind]):
            return None
        usual = sum(times) / len(times)
        elapsed = sum(min(usual, now - (task.started_at or now)) for task in running)
        return (usual * self._unfinished[kind] - elapsed) / len(running)

    def _seconds_for_rows(self, rows: RowCounts, now: float) -> float | None:
        if self.paused or rows.total is None or len(self._row_pace) < 2:
            return None
        first_at, first = self._row_pace[0]
        last_at, last = self._row_pace[-1]
        seconds_each = (last_at - first_at) / (last - first)
        return max(0, (rows.total - last) * seconds_each - (now - last_at))

    def _count_rows(self, event: events.ItemsCounted) -> None:
        before = self.rows or RowCounts(0, 0, 0, 0)
        old = self._rows_by_map.get(event.task_id) or RowCounts(0, 0, 0, 0)
        self._rows_by_map[event.task_id] = event
        total = None
        if before.total is not None and event.total is not None:
            total = before.total + event.total - (old.total or 0)
        self.rows = RowCounts(
            before.done + event.done - old.done,
            before.failed + event.failed - old.failed,
            before.reused + event.reused - old.reused,
            total,
        )
        ended = self.rows.done + self.rows.failed
        if ended - self.rows.reused == before.done + before.failed - before.reused:
            # Reused rows take no time, so they must not count towards the pace of the others.
            self._row_pace.clear()
        self._row_pace.append((event.at, ended))

    def _apply_to(self, task: TaskRecord, event: events.TaskEvent) -> None:
        match event:
            case events.TaskChanged():
                self._move(task, event)
                return
            case events.TurnStarted():
                self.turns_running += 1
                task.activity = None
            case events.TurnEnded():
                self.turns_running = max(0, self.turns_running - 1)
                self._slot_freed_at = event.at
                task.activity = "checking the answer" if event.answer else None
            case events.ToolCalled(action=action):
                task.activity = action if action.status == "started" else None
            case events.Retrying(reason=reason):
                task.activity = f"retrying: {reason}"
            case events.UsageReported(model=model, usage=usage, tier=tier):
                task.usage += usage
                task.requests += ((model, usage, tier),)
        if self._detailed:
            task.history.append(event)

    def _move(self, task: TaskRecord, event: events.TaskChanged) -> None:
        """Move a task to a new state, and update the counts and timings."""
        if task.ended_at is not None:  # Events of a turn can arrive after its task was cancelled.
            return
        self.counts[task.state] -= 1
        self.counts[event.state] += 1
        if event.key and self._detailed:
            if (earlier := self._latest_with_key.get(event.key, task)) is not task:
                task.history[:0] = earlier.history
            self._latest_with_key[event.key] = task
        task.state = event.state
        if event.state in ("running", "waiting"):
            if task.started_at is None:
                task.started_at = event.at
                task.waited = max(0, self._slot_freed_at - self._ready_at(task))
            self.active[task.id] = task
            return

        task.ended_at = event.at
        task.reused = event.reused
        task.activity = None
        self.active.pop(task.id, None)
        self._unfinished[task.kind] -= 1
        self.reused += event.reused
        if self._lean and self.is_part_of_map(task):
            self._to_forget = task.id
        if task.started_at and task.kind in ("agent", "step"):
            self._slot_freed_at = event.at
        if event.error:
            task.error = RecordedError.of(event.error, brief=not self._detailed)
        if event.state == "failed":
            self.failures.append(task)
        elif event.state == "done" and task.seconds is not None:
            self._times[task.kind].append(task.seconds)

    def _ready_at(self, task: TaskRecord) -> float:
        """Return when the task's inputs were all available, so that it needed only a slot."""
        if task.kind not in ("agent", "step"):  # Other kinds of task never wait for a slot.
            return math.inf
        inputs = (self.tasks[id].ended_at or 0 for id in task.upstream if id in self.tasks)
        return max([task.added_at, *inputs])
