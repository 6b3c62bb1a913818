"""One task's course in one run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cowo._errors import CowoError, TaskCancelled
from cowo._events import Kind, State, TaskChanged
from cowo._usage import Usage

if TYPE_CHECKING:
    from cowo._runtime.run import Run

_NOTHING = Usage()


@dataclass(eq=False, slots=True)
class TaskRun:
    """A task's state, result and usage."""

    run: "Run"
    id: int
    name: str
    kind: Kind
    parent_id: int | None
    key: str | None = None
    state: State = "pending"
    result: Any = None
    """Meaningful only when `state` is "done"."""
    error: Exception | None = None
    """Why it failed or, if it was skipped for a failure upstream, that failure."""
    usage: Usage = _NOTHING
    """Billed since the run last started, for it and for the agents that its code called."""
    own_tokens: int = 0
    reused: bool = False
    started_at: float | None = None
    ended_at: float | None = None
    conversation: str | None = None
    _cancel: Callable[[], object] | None = None
    _cancelled: CowoError | None = None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}: {self.state}>"

    def cancel(self, reason: CowoError | None = None) -> None:
        """Stop the task, from any thread. It counts as a failure."""
        self._cancelled = (reason or TaskCancelled("it was cancelled")).for_agent(self.name)
        if cancel := self._cancel:
            cancel()

    def move_to(self, state: State) -> None:
        if state == self.state:
            return
        self.state = state
        if state in ("running", "waiting"):
            self.started_at = self.started_at or time.time()
        else:
            self.ended_at = time.time()
            self.run.retire(self)
        run = self.run
        run.emit(TaskChanged(run.id, self.id, self.name, state, self.reused, self.error, self.key))

    def succeed(self, result: Any) -> None:
        self.result = result
        self.move_to("done")

    def fail(self, error: Exception) -> None:
        if isinstance(error, CowoError) and error.agent is None:
            error.agent = self.name
        self.error = error
        self.move_to("cancelled" if error is self._cancelled else "failed")

    @contextlib.asynccontextmanager
    async def attempting(self) -> AsyncIterator[None]:
        """Around the task's work: records its failure, and lets `cancel` reach it."""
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
