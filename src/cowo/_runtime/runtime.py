"""The one object that owns the server, limiter, budget and runs."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections import ChainMap, Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from typing import Any

from cowo._admission.budget import Budget
from cowo._admission.limiter import Limiter
from cowo._admission.throttle import Throttle
from cowo._backend import Backend, Streams
from cowo._errors import JournalError
from cowo._events import LimitChanged, RunStatus
from cowo._events.bus import Bus
from cowo._events.encoding import RecordedError
from cowo._journal.occurrences import Occurrences
from cowo._runtime import settings
from cowo._runtime.children import Parent
from cowo._runtime.engine import Engine
from cowo._runtime.run import Run, new_run_id, status_of

THREADS = 32
"""How many of one graph's sync steps, and how many sync checks, run at once."""


class Runtime:
    def __init__(
        self,
        overrides: Mapping[str, str] | None = None,
        make_backend: Callable[[], Backend] | None = None,
        parent: Parent | None = None,
    ) -> None:
        self.env: Mapping[str, str] = ChainMap(dict(overrides or {}), os.environ)
        self.home = settings.home(self.env)
        self.journal_enabled = settings.switch(self.env, "COWO_JOURNAL")
        self.parent = parent or Parent()
        self.rehearsal = bool(self.parent.pretends)
        """Whether agents stay with this runtime's own provider, whatever their options say."""
        self.supervised = False
        """Whether the whole process is one command's run."""
        self.before_first_agent: Callable[[], None] | None = None
        self.watches_closely = False
        """Whether any agent has had a short `idle_timeout`."""
        self.limiter = Limiter(settings.concurrency(self.env))
        self.throttle = Throttle()
        self.checks = Limiter(THREADS)
        self.events = Bus()
        self.budget = Budget()
        if cap := self.env.get("COWO_BUDGET"):
            self.budget.set_caps(*settings.parse_budget(cap, "COWO_BUDGET"))
        self.runs: Counter[Run] = Counter()
        """The open runs, and how many users each has."""
        self.interrupters: dict[Run, Callable[[], None]] = {}
        """For a run that is a whole script, how to stop the script's own code."""
        self.spend_counted: Counter[str] = Counter()
        """For each journal, how many of its requests the budget has."""

        self._make_backend = make_backend or self._routing_backend
        self._lock = threading.RLock()
        self._engine: Engine | None = None
        self._loops: dict[asyncio.AbstractEventLoop, AsyncGenerator[None]] = {}
        self._implicit_runs: dict[asyncio.AbstractEventLoop, Run] = {}
        self._occurrences: dict[str, Occurrences] = defaultdict(Occurrences)

    def engine(self) -> Engine:
        """The engine, which stays up until the last loop that asked for it ends."""
        if prepare := self.before_first_agent:
            prepare()
        self.parent.permit_agents(self.budget)
        return self._held_engine()

    def _held_engine(self) -> Engine:
        with self._lock:
            self._watch_loop()
            if self._engine is None:
                self._engine = Engine(self._make_backend)
            return self._engine

    @property
    def running_engine(self) -> Engine | None:
        """For any thread. It starts none, and keeps none from closing."""
        return self._engine

    async def release(self, conversation: str) -> None:
        if self._engine:
            await self._held_engine().call(lambda backend: backend.release(conversation))

    def release_soon(self, conversation: str) -> None:
        """Takes no lock, because the garbage collector may be the caller."""
        if engine := self._engine:
            with contextlib.suppress(RuntimeError):  # Its loop has just closed.
                engine.submit(lambda backend: backend.release(conversation))

    def announce_limit(self, limit: Any, value: float | None) -> None:
        for run in list(self.runs):
            run.emit(LimitChanged(run.id, limit, value))

    @contextlib.contextmanager
    def open_run(self, run_id: str | None) -> Iterator[Run]:
        run = self._join(run_id)
        try:
            yield run
        except BaseException as error:
            if status_of(error) != "succeeded":
                run.mark(error)
            self._leave(run, status_of(error), error)
            raise
        self._leave(run, "succeeded")

    def implicit_run(self) -> Run:
        """The run of calls made outside `cowo.run` and any graph. It ends with their loop."""
        with self._lock:
            loop = self._watch_loop()
            if loop not in self._implicit_runs:
                self._implicit_runs[loop] = self._join(None)
            return self._implicit_runs[loop]

    def live_run(self, run_id: str) -> Run | None:
        return next((run for run in list(self.runs) if run.id == run_id), None)

    def announce_concurrency(self) -> None:
        for run in list(self.runs):
            run.controls.announce_concurrency()

    def is_implicit(self, run: Run) -> bool:
        return run in list(self._implicit_runs.values())

    def close(self) -> None:
        for watcher in list(self._loops.values()):
            _finish(watcher.aclose())

    def _routing_backend(self) -> Backend:
        from cowo._runtime.routing import RoutingBackend

        return RoutingBackend(
            self.env, lambda: Streams(self.events.wants_text, self.watches_closely)
        )

    def _join(self, run_id: str | None) -> Run:
        with self._lock:
            if run_id is None and (outside := self.env.get("COWO_RUN_ID")):
                # The whole process is that one run, however many graphs it runs.
                run = self.live_run(outside) or Run(self, outside, self._occurrences[outside])
            else:
                run = Run(self, new_run_id() if run_id is None else run_id, Occurrences())
            self.runs[run] += 1
            return run

    def _leave(self, run: Run, status: RunStatus, error: BaseException | None = None) -> None:
        with self._lock:
            self.runs[run] -= 1
            if self.runs[run]:
                return
            del self.runs[run]
            _note_failure(run, error if status in ("failed", "out of budget") else None)
            run.end(status)

    def _watch_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            self._loops[loop] = self._until_loop_ends(loop)
            _finish(self._loops[loop].asend(None))
        return loop

    async def _until_loop_ends(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop closes its async generators last: the only notice it gives of its end."""
        try:
            yield
        finally:
            with self._lock:
                del self._loops[loop]
                run = self._implicit_runs.pop(loop, None)
                engine = None if self._loops else self._engine
                if engine:
                    self._engine = None
            if engine:
                engine.close()
            if run:
                unfinished = run.outcomes["cancelled"] or run.live
                failed: RunStatus = "failed" if run.outcomes["failed"] else "succeeded"
                self._leave(run, "interrupted" if unfinished else failed)


def _note_failure(run: Run, error: BaseException | None) -> None:
    failure = None
    if error is not None:
        recorded = RecordedError.of(error)
        code = error.code if isinstance(error, SystemExit) else None
        failure = {
            "error": [recorded.kind, recorded.message, recorded.trace],
            "exit_code": code if isinstance(code, int) else None,
        }
    with contextlib.suppress(JournalError):  # Ending the run reports that.
        run.journal.note(failure=failure)


def _finish(step: Coroutine[Any, Any, None]) -> None:
    """Drive a coroutine that never waits."""
    with contextlib.suppress(StopIteration):
        step.send(None)


class _Default:
    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.lock = threading.Lock()

    def close(self) -> None:
        if self.runtime:
            self.runtime.close()

    def forget(self) -> None:
        """A forked child has none of its parent's threads, and must not close their server."""
        self.inherited, self.runtime, self.lock = self.runtime, None, threading.Lock()


_default = _Default()
atexit.register(_default.close)
os.register_at_fork(after_in_child=_default.forget)


def current_runtime() -> Runtime:
    with _default.lock:
        if _default.runtime is None:
            _default.runtime = Runtime(parent=Parent.of(os.environ))
        return _default.runtime


@contextlib.contextmanager
def using(runtime: Runtime) -> Iterator[Runtime]:
    """Make `runtime` the whole process's for a while, and close it afterwards."""
    previous, _default.runtime = _default.runtime, runtime
    try:
        yield runtime
    finally:
        _default.runtime = previous
        runtime.close()
