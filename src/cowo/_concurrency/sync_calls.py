"""Awaiting blocking code on a thread. It cannot be cancelled, but the agents that it calls can."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

from cowo._concurrency.bridges import loop_is_running, result_of, settled, start_thread
from cowo._concurrency.workers import Lane
from cowo._errors import CowoError

T = TypeVar("T")

_POLL_SECONDS = 0.01
_current_call: "ContextVar[_SyncCall | None]" = ContextVar("cowo_sync_call", default=None)


class _SyncCall:
    def __init__(self) -> None:
        self.abandoned = False
        self.callers: set[asyncio.Task[Any]] = set()
        """The asyncio tasks in which the blocking function is calling back into cowo."""

    def run(self, function: Callable[..., T], *args: Any) -> T:
        _current_call.set(self)
        return function(*args)

    async def abandon(self) -> None:
        self.abandoned = True
        for task in self.callers.copy():
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        # Polled, since a loop gives no notice that it has stopped and left its tasks pending.
        while any(task.get_loop().is_running() for task in self.callers.copy()):
            await asyncio.sleep(_POLL_SECONDS)


async def in_thread(
    function: Callable[..., T], *args: Any, join: bool = False, lane: Lane | None = None
) -> T:
    """Run `function` on a thread of its own, or queued in the pool `lane`, and wait for it.

    If the wait is cancelled, the agents that the function called are stopped first. With `join`,
    the function is also left to end first, as one that runs git or writes a file should be.
    """
    call = _SyncCall()
    outcome = start_thread(lambda: call.run(function, *args), lane=lane)
    try:
        return await result_of(outcome)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True), contextlib.suppress(Exception):
            await call.abandon()
            if join:
                await result_of(outcome)
        raise


async def tidy_up(function: Callable[..., object], *args: Any) -> None:
    """Run clean-up on a thread, even if cancelled, and ignore its OS and cowo errors."""
    with anyio.CancelScope(shield=True), contextlib.suppress(OSError, CowoError):
        await in_thread(function, *args, join=True)


async def call_off_loop(function: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function, sync or async, without letting it block the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    return await settled(await in_thread(function, *args))


@contextlib.contextmanager
def cancelled_with_sync_caller() -> Iterator[None]:
    """Cancel the block if it runs under an `in_thread` call and that call is cancelled."""
    call = _current_call.get()
    if not (call and loop_is_running() and (task := asyncio.current_task())):
        yield
        return
    call.callers.add(task)
    token = _current_call.set(None)
    try:
        if call.abandoned:
            raise asyncio.CancelledError
        yield
    finally:
        call.callers.remove(task)
        _current_call.reset(token)
