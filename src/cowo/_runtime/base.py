"""The state that all the agents of one process share, whichever run they belong to.

A rehearsal is a trial run against a stand-in model. The engine is the thread and event loop on
which the backend runs.
"""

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
"""The most sync steps of one graph, and the most sync checks, that run at once."""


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
        """True if agents must use this runtime's own provider, whatever their options say."""
        self.rehearsed_branches: dict[tuple[Path, str], str] = {}
        """The commit that a rehearsal's merges would have left, by repository and branch name."""
        self.defaults: Mapping[str, Any] = {}
        """The agent options that apply outside any `cowo.defaults` block, on every thread."""
        self.reuse = Reuse.from_env(self.env)
        """The reuse settings of a run that is not given `cache`, `outdated` or `redo`."""
        self.has_short_idle_timeout = False
        self.limiter = Limiter(settings.concurrency(self.env))
        self.checks = Limiter(THREADS)
        self.events = Bus()
        self.admission = Admission()
        self.budget = self.admission.account
        self.throttle = self.admission.throttle
        if cap := self.env.get("COWO_BUDGET"):
            self.admission.set_caps(self.budget, *settings.parse_budget(cap, "COWO_BUDGET"))
        self.pilot: Pilot | None = None
        self.stays_strict = False
        """True if the budget was made strict from outside, which the program cannot undo."""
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
        """Tell a subclass that the budget was set with `--budget`, `cowo set` or the like."""

    def on_graph_start(self, graph: object) -> None:
        """Tell a subclass that a `Dag` is about to run."""

    def engine(self) -> Engine:
        """Return the engine, which stays up until the last loop that asked for it ends."""
        self.parent.permit_agents(self.budget)
        return self._held_engine()

    @property
    def running_engine(self) -> Engine | None:
        """The engine if one is up. Reading this, from any thread, does not keep it open."""
        return self._engine

    async def release(self, conversation: str) -> None:
        if self._engine:
            await self._held_engine().call(lambda backend: backend.release(conversation))

    def release_soon(self, conversation: str) -> None:
        """Queue a conversation's release without a lock, as the garbage collector may call it."""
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
        """Call `_on_loop_end` when the loop closes its async generators.

        A loop gives no other notice of its end.
        """
        try:
            yield
        finally:
            self._on_loop_end(loop)

    def _on_loop_end(self, loop: asyncio.AbstractEventLoop) -> None:
        """Close the engine if no other loop uses it. Blocking is safe, as the loop is done."""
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
