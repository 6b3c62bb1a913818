"""Waking a coroutine from any thread."""

import asyncio
import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable


class Wakeup:
    """A one-time signal that is awaited on the loop that made it and fired from any thread."""

    __slots__ = ("_future", "_thread", "fired")

    def __init__(self) -> None:
        self._future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._thread = threading.get_ident()
        self.fired = False

    def fire(self) -> None:
        self.fired = True
        loop = self._future.get_loop()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            # Outside a task, the caller may be a signal handler, which does not wake the loop.
            if self._thread == threading.get_ident() and asyncio.current_task(loop):
                self._resolve()
            else:
                _batcher_of(loop).call_soon(self._resolve)

    async def wait(self) -> None:
        await self._future

    def _resolve(self) -> None:
        if not self._future.done():
            self._future.set_result(None)


class _WakeupBatcher:
    """A queue that wakes a loop once for many callbacks, as each wake-up releases the GIL."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._callbacks: deque[Callable[[], None]] = deque()
        self._scheduled = False

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon_threadsafe(self._run_callbacks)

    def _run_callbacks(self) -> None:
        self._scheduled = False  # This comes first, so a late callback starts a new batch.
        while self._callbacks:
            self._callbacks.popleft()()


_batcher_of = functools.lru_cache(maxsize=4)(_WakeupBatcher)
