"""The runtime, which owns a process's server, limits and runs, and access to the current one."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future, wait
from weakref import WeakValueDictionary

from cowo import _budget_variable
from cowo._admission.limiter import Limiter
from cowo._concurrency.bridges import result_of, start_thread, wait_shielded
from cowo._concurrency.workers import Lane
from cowo._events import RunStatus
from cowo._journal.occurrences import Occurrences
from cowo._runtime import commands
from cowo._runtime.base import BaseRuntime
from cowo._runtime.children import Parent
from cowo._runtime.run import Run, new_run_id, status_of
from cowo._streams import drop_unwritable_stderr
from cowo._usage import Limit

# A service may start thousands of runs at once. Ending runs have their own threads, so that they
# do not queue behind those starts.
_opening = Lane("open-run", 2)
_ending = Lane("end-run", 2)


class Runtime(BaseRuntime):
    def __init__(
        self,
        overrides: Mapping[str, str] | None = None,
        *,
        parent: Parent | None = None,
        rehearsal: bool = False,
    ) -> None:
        super().__init__(overrides, parent=parent, rehearsal=rehearsal)
        self.runs: Counter[Run] = Counter()
        """The open runs, and how many users each has."""
        self.main_run: Run | None = None
        """A run that covers the whole process, even threads that inherit no context."""
        self._runs_lock = threading.Lock()
        self._locks_by_id: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._openings: set[Future[Run]] = set()
        self._implicit_runs: dict[asyncio.AbstractEventLoop, Future[Run]] = {}
        self._arrivals: dict[asyncio.AbstractEventLoop, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._occurrences: dict[str, Occurrences] = defaultdict(Occurrences)

    @contextlib.contextmanager
    def open_run_blocking(self, run_id: str | None) -> Iterator[Run]:
        run = self._join(run_id, None)
        try:
            yield run
        except BaseException as error:
            self._leave(run, status_of(error), error)
            raise
        self._leave(run, "succeeded")

    @contextlib.asynccontextmanager
    async def open_run(
        self, run_id: str | None, outer: Run | None, limiter: Limiter | None
    ) -> AsyncIterator[Run]:
        governed = contextlib.ExitStack()
        error = None

        def join() -> Run:
            run = self._join(run_id, outer)
            if limiter:  # Attach it now, so that the run's first command reaches it.
                governed.enter_context(run.controls.governing(limiter))
            return run

        def leave() -> None:
            if not opening.exception():
                governed.close()
                self._leave(opening.result(), status_of(error), error)

        _ending.open()
        opening = start_thread(join, lane=_opening)
        self._openings.add(opening)
        opening.add_done_callback(self._openings.discard)
        try:
            yield await wait_shielded(opening)
        except BaseException as raised:
            error = raised
            raise
        finally:
            await wait_shielded(start_thread(leave, lane=_ending))

    async def implicit_run(self) -> Run:
        """Return the run for calls outside `cowo.run` and any graph. It ends with their loop."""
        loop = self._watch_loop()
        async with self._arrivals[loop]:  # The lock keeps waiting calls in order of arrival.
            opening = self._implicit_runs.get(loop)
            if opening is None or (opening.done() and opening.exception()):
                opening = start_thread(self._join, None, None)
                self._implicit_runs[loop] = opening
            run = await result_of(opening)
        run.is_implicit = True
        return run

    async def let_earlier_calls_in(self) -> None:
        """Wait behind this loop's calls that are waiting for `implicit_run`."""
        if lock := self._arrivals.get(asyncio.get_running_loop()):
            async with lock:
                pass

    def live_run(self, run_id: str) -> Run | None:
        """Return the open run with this id, if any.

        Runs that are still opening are waited for, since their callers consider them started.
        """
        wait(list(self._openings))
        return self._find(run_id)

    def _find(self, run_id: str) -> Run | None:
        return next((run for run in list(self.runs) if run.id == run_id), None)

    def announce_limit(self, limit: Limit, value: float | None) -> None:
        for run in list(self.runs):
            run.announce(limit, value)

    def announce_concurrency(self) -> None:
        for run in list(self.runs):
            run.controls.announce_concurrency()

    def _join(self, run_id: str | None, outer: Run | None) -> Run:
        # Under COWO_RUN_ID the whole process is that one run, however many graphs it runs.
        shared_id = self.env.get("COWO_RUN_ID") if run_id is None else None
        if run_id is None:
            run_id = shared_id or new_run_id()
        with self._lock_for(run_id):
            run = self._find(run_id) if shared_id else None
            occurrences = self._occurrences[run_id] if shared_id else Occurrences()
            run = run or Run(self, run_id, outer, occurrences, self.runs, commands.obey)
            self.runs[run] += 1
            return run

    def _leave(self, run: Run, status: RunStatus, error: BaseException | None = None) -> None:
        if error and status != "succeeded":
            run.mark(error)
        with self._lock_for(run.id):
            self.runs[run] -= 1
            if not self.runs[run]:
                del self.runs[run]
                run.end(status, error)

    def _lock_for(self, run_id: str) -> threading.Lock:
        """Return the lock held while a run opens or ends, so that its id is free once it ends."""
        with self._runs_lock:
            return self._locks_by_id.setdefault(str(run_id), threading.Lock())

    def _on_loop_end(self, loop: asyncio.AbstractEventLoop) -> None:
        super()._on_loop_end(loop)
        self._arrivals.pop(loop, None)
        if (opening := self._implicit_runs.pop(loop, None)) and not opening.exception():
            run = opening.result()
            tasks = run.tasks
            failed: RunStatus = "failed" if tasks.outcomes["failed"] else "succeeded"
            self._leave(run, "interrupted" if tasks.outcomes["cancelled"] or tasks.live else failed)


class _Default:
    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.lock = threading.Lock()

    def close(self) -> None:
        if self.runtime:
            self.runtime.close()

    def forget(self) -> None:
        """Set the runtime aside in a forked child, which must not close its parent's server."""
        self.inherited = self.runtime
        self.runtime = None
        self.lock = threading.Lock()


_default = _Default()
atexit.register(drop_unwritable_stderr)
atexit.register(_default.close)
os.register_at_fork(after_in_child=_default.forget)


def current_runtime() -> Runtime:
    with _default.lock:
        if _default.runtime is None:
            _budget_variable.drop_if_inherited()
            _budget_variable.mark_as_own()
            _default.runtime = Runtime(parent=Parent.of(os.environ))
        return _default.runtime


@contextlib.contextmanager
def using(runtime: Runtime) -> Iterator[Runtime]:
    """Make `runtime` the whole process's for a while, and close it afterwards."""
    previous = _default.runtime
    _default.runtime = runtime
    try:
        yield runtime
    finally:
        _default.runtime = previous
        runtime.close()


def install(runtime: Runtime) -> None:
    """Make `runtime` the current one for the rest of the process."""
    _default.runtime = runtime
