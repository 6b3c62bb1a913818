"""The tasks of a run, and the states that each passes through."""

import asyncio
import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from cowo._errors import CowoError, PilotEnded, TaskCancelled
from cowo._events import Event, Kind, Produced, State, TaskAdded, TaskChanged
from cowo._public import public
from cowo._runtime.previews import preview
from cowo._usage import Usage

T = TypeVar("T", default=Any)
_NOTHING = Usage()


@public
@dataclass(eq=False, slots=True)
class TaskRun(Generic[T]):
    """A task's state, result and usage."""

    _list: "TaskList"
    id: int
    name: str
    kind: Kind
    parent_id: int | None
    key: str | None = None
    state: State = "pending"
    result: T = cast(Any, None)  # noqa: RUF009
    """The task's value, which is meaningful only when `state` is "done"."""
    error: Exception | None = None
    """The task's error or, if it was skipped for a failure upstream, that failure."""
    usage: Usage = _NOTHING
    """The usage of the task and of the agents that it called, since the run last started."""
    own_tokens: int = 0
    reused: bool = False
    added_at: float = field(default_factory=time.time)
    started_at: float | None = None
    ended_at: float | None = None
    conversation: str | None = None
    steering_notes: tuple[str, ...] = ()
    _cancel: Callable[[], object] | None = None
    _cancelled: CowoError | None = None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}: {self.state}>"

    def cancel(self, reason: CowoError | None = None) -> None:
        """Stop the task, from any thread. It ends as "cancelled", which counts as a failure."""
        self._cancelled = (reason or TaskCancelled("it was cancelled")).for_agent(self.name)
        if cancel := self._cancel:
            cancel()

    def when_cancelled(self, callback: Callable[[], object]) -> None:
        """Call `callback` if the task is cancelled before its work begins, or already has been."""
        self._cancel = callback
        if self._cancelled:
            callback()

    def move_to(self, state: State) -> None:
        if state == self.state:
            return
        self.state = state
        if state in ("running", "waiting"):
            self.started_at = self.started_at or time.time()
        else:
            self.ended_at = time.time()
            self._cancel = None
        self._list.report(self)

    def succeed(self, result: T) -> None:
        self.result = result
        self.move_to("done")

    def fail(self, error: Exception) -> None:
        if isinstance(error, CowoError) and error.agent is None:
            error.agent = self.name
        self.error = error
        was_stopped = error is self._cancelled or isinstance(error, PilotEnded)
        self.move_to("cancelled" if was_stopped else "failed")

    @contextlib.asynccontextmanager
    async def attempting(self) -> AsyncIterator[None]:
        """Record a failure of the task's work in the block, and let `cancel` interrupt it."""
        loop = asyncio.get_running_loop()
        try:
            # An expiring timeout is asyncio's way to cancel a block and not its whole task.
            async with asyncio.timeout(None) as block:

                def expire() -> None:
                    if self._cancel and not block.expired():
                        block.reschedule(loop.time())

                self._cancel = lambda: loop.call_soon_threadsafe(expire)
                if self._cancelled:
                    raise self._cancelled
                yield
        except Exception as error:
            self.fail(self._cancelled if self._cancelled and block.expired() else error)
            if self.error is error or self.error is None:
                raise
            raise self.error from None
        except BaseException:
            self.move_to("cancelled")
            raise
        finally:
            self._cancel = None


class TaskList:
    """A run's unfinished tasks, and the count of those that have ended."""

    def __init__(self, run_id: str, emit: Callable[[Event], None]) -> None:
        self.live: dict[int, TaskRun] = {}
        self.outcomes: Counter[State] = Counter()
        self.reused = 0
        self._run_id = run_id
        self._emit = emit
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def add(
        self, name: str, kind: Kind, upstream: tuple[int, ...], parent: TaskRun | None
    ) -> TaskRun:
        task = TaskRun(self, next(self._ids), name, kind, parent.id if parent else None)
        self.live[task.id] = task
        self._emit(TaskAdded(self._run_id, task.id, name, kind, upstream, task.parent_id))
        return task

    def report(self, task: TaskRun) -> None:
        """Count a task's change of state, and emit its events."""
        if task.ended_at is not None:
            with self._lock:
                self.live.pop(task.id, None)
                self.outcomes[task.state] += 1
                self.reused += task.reused
        # An agent's answer has its own events, and other kinds of task only pass results on.
        if task.state == "done" and task.kind in ("step", "land") and task.result is not None:
            self._emit(Produced(self._run_id, task.id, task.name, preview(task.result)))
        change = task.state, task.reused, task.error, task.key
        self._emit(TaskChanged(self._run_id, task.id, task.name, *change))

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self.outcomes.items(), all=self.outcomes.total() + len(self.live))
