"""`cowo.events.stream`, which delivers events to an `async for` loop."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Self, TypeVar, overload

import anyio

from cowo import _events as events
from cowo._concurrency.bridges import close_if_unstarted
from cowo._errors import InvalidArgument
from cowo._events.inbox import Inbox, matching
from cowo._runtime.runtime import current_runtime

T = TypeVar("T")

_streams: contextvars.ContextVar[tuple["Stream[Any]", ...]] = contextvars.ContextVar(
    "cowo_streams", default=()
)
"""The streams whose work includes the code that is now running."""


class Stream(Generic[T]):
    """An async iterator of events, made by `cowo.events.stream()`."""

    def __init__(
        self, work: Awaitable[T] | None, run_id: str | None, task: str | int | None, text: bool
    ) -> None:
        self._work = work
        self._run_id = run_id
        self._text = text
        self._matches = matching(run_id, task, text)
        self._inbox = Inbox(self._wants, self._wake)
        self._bus = current_runtime().events
        self._loop: asyncio.AbstractEventLoop | None = None
        self._arrived = asyncio.Event()
        self._worker: asyncio.Task[T] | None = None
        self._own_tasks: set[tuple[str, int]] = set()
        self._own_runs: set[str] = set()
        self._over = False

    @property
    def result(self) -> T:
        """The value that the stream's work returned."""
        if self._worker is None or not self._worker.done() or self._worker.cancelled():
            raise InvalidArgument("there is no result until the stream's work has finished")
        return self._worker.result()

    async def __aenter__(self) -> Self:
        if self._loop:
            raise InvalidArgument("a stream can be used only once")
        self._loop = asyncio.get_running_loop()
        self._bus.subscribe(self._hear, text=self._text)
        if self._work is not None:
            self._worker = asyncio.create_task(self._do(self._work))
            self._worker.add_done_callback(lambda _: self._end())
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        """Wait for the work to finish, even after a `break`. Cancel it if the block raised."""
        self._bus.unsubscribe(self._hear)
        self._end()
        if (worker := self._worker) is None:
            return
        try:
            if kind is None:
                await worker
        finally:
            worker.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(worker, return_exceptions=True)
            close_if_unstarted(self._work)

    def __aiter__(self) -> Self:
        if self._loop is None:
            raise InvalidArgument("enter the stream first: `async with stream(...) as events:`")
        return self

    async def __anext__(self) -> events.Event:
        await asyncio.sleep(0)  # Let the run's tasks proceed, even while events are queued.
        while True:
            self._arrived.clear()
            over = self._over
            if event := self._inbox.take():
                return event
            if over:
                if self._worker and self._worker.done() and not self._worker.cancelled():
                    # Raise the work's error, so that a failure does not look like a normal end.
                    self._worker.result()
                raise StopAsyncIteration
            await self._arrived.wait()

    async def _do(self, work: Awaitable[T]) -> T:
        _streams.set((*_streams.get(), self))
        return await work

    def _hear(self, event: events.Event) -> None:
        self._inbox.put(event)
        if isinstance(event, events.RunEnded) and event.run_id == self._run_id and not self._work:
            self._soon(self._end)

    def _wants(self, event: events.Event) -> bool:
        if self._work is None:
            return self._matches(event)

        # TaskAdded is emitted in the context of the code that made the task, which shows whether
        # the task is part of this stream's work. Later events can come from any context, so
        # remember the id.
        if isinstance(event, events.TaskAdded | events.RunStarted) and self in _streams.get():
            self._own_runs.add(event.run_id)
            if isinstance(event, events.TaskAdded):
                self._own_tasks.add((event.run_id, event.task_id))
        if isinstance(event, events.TaskEvent):
            return (event.run_id, event.task_id) in self._own_tasks and self._matches(event)
        return event.run_id in self._own_runs and self._matches(event)

    def _wake(self) -> None:
        self._soon(self._arrived.set)

    def _soon(self, callback: Callable[[], object]) -> None:
        assert self._loop
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def _end(self) -> None:
        self._over = True
        self._arrived.set()


@overload
def stream(
    work: Awaitable[T], *, task: str | int | None = None, text: bool = True
) -> Stream[T]: ...
@overload
def stream(
    *, run_id: str | None = None, task: str | int | None = None, text: bool = True
) -> Stream[None]: ...
def stream(
    work: Awaitable[Any] | None = None,
    *,
    run_id: str | None = None,
    task: str | int | None = None,
    text: bool = True,
) -> Stream[Any]:
    """Return a stream of events, to enter with `async with` and read with `async for`.

    Given work, such as `agent(...)` or `graph.arun()`, it runs that and yields only its events.
    Otherwise it yields all of this process's, or those of `run_id` until that run ends.
    """
    if work is not None and not inspect.isawaitable(work):
        raise InvalidArgument(
            f"stream() takes work such as agent(...) or graph.arun(), not {type(work).__name__}"
        )
    return Stream(work, run_id, task, text)
