"""What all the agents of one process share, whichever run they belong to."""

import asyncio
import contextlib
import os
import threading
from collections import ChainMap
from collections.abc import AsyncGenerator, Coroutine, Mapping
from pathlib import Path
from typing import Any

from cowo._admission.admission import Admission
from cowo._admission.limiter import Limiter
from cowo._backend import Backend, Streams
from cowo._events.bus import Bus
from cowo._folders import cowo_home
from cowo._reuse.run_reuse import Reuse
from cowo._runtime import settings
from cowo._runtime.children import Parent
from cowo._runtime.engine import Engine
from cowo._runtime.pilot import Pilot

THREADS = 32
"""How many of one graph's sync steps, and how many sync checks, run at once."""


class BaseRuntime:
    """The settings, server, limiter and budget. `Runtime` adds the runs."""

    def __init__(
        self,
        overrides: Mapping[str, str] | None = None,
        *,
        parent: Parent | None = None,
        rehearsal: bool = False,
    ) -> None:
        self.overrides = dict(overrides or {})
        self.env: Mapping[str, str] = ChainMap(self.overrides, os.environ)
        self.home = cowo_home(self.env)
        self.journal_enabled = settings.switch(self.env, "COWO_JOURNAL")
        self.parent = parent or Parent()
        self.rehearsal = rehearsal or bool(self.parent.dry_run)
        """Whether agents stay with this runtime's own provider, whatever their options say."""
        self.rehearsed_branches: dict[tuple[Path, str], str] = {}
        """By repository and name: the commit at which a rehearsal's merges would have left each."""
        self.defaults: Mapping[str, Any] = {}
        """The agent options that apply outside any `cowo.defaults` block, on every thread."""
        self.reuse = Reuse.from_env(self.env)
        """What applies to a run that is not given `cache`, `outdated` or `redo`."""
        self.has_short_idle_timeout = False
        self.limiter = Limiter(settings.concurrency(self.env))
        self.checks = Limiter(THREADS)
        self.events = Bus()
        self.admission = Admission()
        self.budget, self.throttle = self.admission.account, self.admission.throttle
        if cap := self.env.get("COWO_BUDGET"):
            self.admission.set_caps(self.budget, *settings.parse_budget(cap, "COWO_BUDGET"))
        self.pilot: Pilot | None = None
        self.stays_strict = False
        """Whether the budget was made strict from outside, which the program cannot undo."""
        self.reserve = 0.0
        """The share of a ChatGPT plan's window to leave unused."""

        self._lock = threading.RLock()
        self._engine: Engine | None = None
        self._loops: dict[asyncio.AbstractEventLoop, AsyncGenerator[None]] = {}

    def make_backend(self) -> Backend:
        from cowo._runtime.routing import RoutingBackend

        return RoutingBackend(
            self.env, lambda: Streams(self.events.wants_text, self.has_short_idle_timeout)
        )

    def on_budget_command(self, *, capped: bool) -> None:
        """For subclasses: the budget was set with `--budget`, `cowo set` or the like."""

    def on_graph_start(self, graph: object) -> None:
        """For subclasses: a `Dag` is about to run."""

    def engine(self) -> Engine:
        """The engine, which stays up until the last loop that asked for it ends."""
        self.parent.permit_agents(self.budget)
        return self._held_engine()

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

    def close(self) -> None:
        for watcher in list(self._loops.values()):
            _finish(watcher.aclose())

    def _held_engine(self) -> Engine:
        with self._lock:
            self._watch_loop()
            if self._engine is None:
                self._engine = Engine(self.make_backend())
            return self._engine

    def _watch_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._loops:
                self._loops[loop] = self._until_loop_ends(loop)
                _finish(self._loops[loop].asend(None))
        return loop

    async def _until_loop_ends(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop closes its async generators last: the only notice it gives of its end."""
        try:
            yield
        finally:
            self._on_loop_end(loop)

    def _on_loop_end(self, loop: asyncio.AbstractEventLoop) -> None:
        """It may block, since the loop has nothing left to run."""
        with self._lock:
            del self._loops[loop]
            engine = None if self._loops else self._engine
            if engine:
                self._engine = None
        if engine:
            engine.close()


def _finish(step: Coroutine[Any, Any, None]) -> None:
    """Drive a coroutine that never waits."""
    with contextlib.suppress(StopIteration):
        step.send(None)
