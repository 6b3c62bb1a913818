"""The backend's own thread and event loop.

Living apart from the caller's loops lets any number of them share one server, keeps the budget
enforced while one of them is blocked, and lets clean-up finish however they are cancelled.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

import anyio

from cowo._backend import Backend, Profile, ThreadSpec
from cowo._concurrency.bridges import result_of, uncancellable_future, wait_shielded
from cowo._concurrency.shortages import start_daemon

T = TypeVar("T")


class Engine:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._jobs: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        try:
            # The thread and its jobs get empty contexts, so as not to keep a caller's run alive.
            self._thread = contextvars.Context().run(start_daemon, "engine", self._run_loop)
        except BaseException:
            self._loop.close()
            raise

    def submit(self, job: Callable[[Backend], Awaitable[T]]) -> "concurrent.futures.Future[T]":
        future = uncancellable_future()

        async def run() -> None:
            try:
                future.set_result(await job(self.backend))
            except BaseException as error:
                future.set_exception(error)

        def start() -> None:
            task = self._loop.create_task(run())
            self._jobs.add(task)
            task.add_done_callback(self._jobs.discard)

        self._loop.call_soon_threadsafe(start, context=contextvars.Context())
        return future

    async def call(self, job: Callable[[Backend], Awaitable[T]]) -> T:
        return await result_of(self.submit(job))

    async def profile(self, spec: ThreadSpec) -> Profile:
        return self.backend.known_profile(spec) or await self.call(
            lambda backend: backend.profile(spec)
        )

    async def call_cancellable(self, job: Callable[[Backend], Awaitable[T]]) -> T:
        """Run a job like `call`. If the caller is cancelled, cancel the job and wait for it."""
        stop = asyncio.Event()

        async def until_stopped(backend: Backend) -> T | None:
            with anyio.CancelScope() as scope:
                waiting = asyncio.create_task(stop.wait())
                waiting.add_done_callback(lambda _: scope.cancel())
                return await job(backend)
            return None

        future = self.submit(until_stopped)
        try:
            return cast("T", await result_of(future))
        finally:
            self.soon(stop.set)
            with contextlib.suppress(Exception):
                await wait_shielded(future)

    def soon(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def close(self) -> None:
        self.soon(self._closing.set)
        self._thread.join()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        await self._closing.wait()
        await self.backend.aclose()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=1)
