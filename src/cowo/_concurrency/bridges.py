"""Helpers that pass work, results and cancellation between threads and event loops."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import anyio

from cowo._concurrency.wakeup import Wakeup
from cowo._concurrency.workers import Lane, workers

T = TypeVar("T")


def uncancellable_future() -> "concurrent.futures.Future[Any]":
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future


async def result_of(future: "concurrent.futures.Future[T]") -> T:
    """Wait for a future from another thread. Cancelling the waiter does not stop the work."""
    if not future.done():
        wakeup = Wakeup()
        future.add_done_callback(lambda _: wakeup.fire())
        await wakeup.wait()
    return future.result()


async def wait_shielded(
    future: "concurrent.futures.Future[T]", on_cancel: Callable[[], object] = lambda: None
) -> T:
    """Wait for a future, and let its work end even if the waiter is cancelled.

    A second cancellation stops the waiting.
    """
    try:
        return await result_of(future)
    except asyncio.CancelledError:
        on_cancel()
        with anyio.CancelScope(shield=True), contextlib.suppress(Exception):
            await result_of(future)
        raise


def start_thread(
    function: Callable[..., T], *args: Any, lane: Lane | None = None
) -> "concurrent.futures.Future[T]":
    """Run blocking work in the background: on its own thread, or queued in the pool `lane`.

    To wait for the work at once, use `in_thread`.
    """
    future = uncancellable_future()

    def work() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    job = functools.partial(contextvars.copy_context().run, work)
    if lane:
        lane.hand_over(job)
    else:
        workers.hand_over(job, future.set_exception)
    return future


async def settled(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return 1
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def can_take(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # Some built-ins have no signature.
        pass
    return True


def close_if_unstarted(work: object) -> None:
    """Close a coroutine that never ran, so that Python does not warn it was never awaited."""
    if inspect.iscoroutine(work) and inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
        work.close()


def is_being_cancelled() -> bool:
    """Return True if this task itself was cancelled, and not just something that it awaited."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine like `asyncio.run`, even inside a running loop, as in Jupyter."""
    return _run_on_a_thread(coroutine) if loop_is_running() else asyncio.run(coroutine)


def _run_on_a_thread(coroutine: Coroutine[Any, Any, T]) -> T:
    main: concurrent.futures.Future[asyncio.Task[Any] | None] = concurrent.futures.Future()

    async def announced() -> T:
        main.set_result(asyncio.current_task())
        return await coroutine

    outcome = start_thread(lambda: asyncio.run(announced()))
    try:
        return outcome.result()
    except KeyboardInterrupt:
        if not outcome.done() and (task := main.result()):
            task.get_loop().call_soon_threadsafe(task.cancel)
            concurrent.futures.wait([outcome])
        raise
