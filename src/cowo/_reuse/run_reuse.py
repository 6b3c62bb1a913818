"""This module holds the user's choices about reuse, and the objects that apply them to one run.

A run *stops*, with `OutdatedRun`, at a task that has edited files or called tools and whose
recorded answer no longer holds. A *sitting* is one start of a run.
"""

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from cowo._concurrency.bridges import result_of, uncancellable_future
from cowo._errors import InvalidArgument
from cowo._journal.facts import Facts
from cowo._journal.occurrences import Occurrences
from cowo._reuse import program
from cowo._reuse.claims import Claims
from cowo._reuse.commands import Runner
from cowo._reuse.decision import Decision, OnOutdated
from cowo._reuse.forecast import StopForecast
from cowo._reuse.inspector import Inspector
from cowo._reuse.remote import RunsTraces
from cowo._reuse.watcher import Watcher

if TYPE_CHECKING:
    from cowo._reuse.cache import Cache

SCRIPT = "script"
"""The token that the watcher holds while a script's code runs between two graphs."""


class _NamedTask(Protocol):
    id: int
    name: str
    parent_id: int | None


@dataclass(frozen=True, slots=True)
class Reuse:
    """The options `cache`, `outdated` and `redo`."""

    cache: Path | None = None
    outdated: OnOutdated = "stop"
    """The way to treat an outdated agent that has edited files or called tools."""
    redo: tuple[str, ...] = ()
    """The names of tasks to repeat."""

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        folder = env.get("COWO_CACHE")
        return cls(Path(folder).expanduser().absolute() if folder else None)


_chosen: ContextVar[tuple[object, Reuse] | None] = ContextVar("cowo_reuse", default=None)


class RunReuse:
    """Everything that one run needs for reuse. The constructor and `close` block."""

    def __init__(
        self,
        facts: Facts,
        occurrences: Occurrences,
        default: Reuse,
        env: Mapping[str, str],
        home: Path,
        *,
        rehearsal: bool,
    ) -> None:
        self.facts = facts
        self.claims = Claims(facts, occurrences)
        self.watcher = Watcher(facts, [home], env)
        self.traces = RunsTraces(facts)
        self.folder_for_copies = home / "copies"
        self.inspector = Inspector(self.watcher, self.folder_for_copies, facts.run_identity)
        self._forecast = StopForecast(facts, self.claims, self.watcher, self.inspector, self.traces)
        self._foreseen: Future[dict[str, Decision] | None] | None = None
        self.has_redone = False
        """True if `redo` has made an agent run again in this sitting."""
        self.interrupted_steps = set(facts.of("interrupted step"))
        """The `once=` steps that returned, but whose commands Ctrl-C may have ended."""
        self.has_unasked_rerun = bool(facts.of("unasked rerun"))
        """True if a change has made an agent run again since the run last finished."""
        self._cancelled_steps: list[str] = []
        self._default = default
        self._env = env
        self._rehearsal = rehearsal
        self._caches: dict[Path, Cache] = {}
        self._redone: dict[int, _NamedTask] = {}
        self.open_cache(default.cache)

    @property
    def choices(self) -> Reuse:
        owner, chosen = _chosen.get() or (None, self._default)
        # The context may hold the choices of another runtime, which has another `env` object.
        return chosen if owner is self._env else self._default

    @contextlib.contextmanager
    def choosing(self, choices: Reuse) -> Iterator[None]:
        """Apply `choices` to the block, and count what its code writes as the run's own work."""
        token = _chosen.set((self._env, choices))
        try:
            with program.reporting_to(self.watcher.code_reached):
                yield
        finally:
            _chosen.reset(token)

    @property
    def cache(self) -> "Cache | None":
        folder = self.choices.cache
        return self._caches.get(folder) if folder else None

    def open_cache(self, folder: Path | None) -> None:
        """Make the cache in `folder` ready for use. This method blocks."""
        if folder and not self._rehearsal and folder not in self._caches:
            from cowo._reuse.cache import DEFAULT_MEGABYTES, Cache

            size = self._env.get("COWO_CACHE_MB") or str(DEFAULT_MEGABYTES)
            if not size.isdecimal() or not int(size):
                raise InvalidArgument(f"COWO_CACHE_MB must be a whole number above 0, not {size!r}")
            self._caches[folder] = Cache(folder, int(size) << 20)
            self.watcher.unwatched.append(folder.resolve())

    def task_added(self, task: _NamedTask, upstream: tuple[int, ...]) -> None:
        self.watcher.end_code(SCRIPT)
        follows = self._redone and not self._redone.keys().isdisjoint([task.parent_id, *upstream])
        if follows or task.name in self.choices.redo:
            self._redone[task.id] = task

    def is_redone(self, task: _NamedTask) -> bool:
        """Return True if `redo` names the task, or a task that it follows from."""
        return task.id in self._redone

    async def foreseen_stops(self, runner: Runner) -> dict[str, Decision]:
        """Return the tasks that this resume is bound to stop at. Callers share one forecast."""
        while self.choices.outdated == "stop":
            with self.watcher.lock:
                is_first = self._foreseen is None
                shared = self._foreseen or uncancellable_future()
                self._foreseen = shared
            if is_first:
                stops = None  # If this caller is cancelled, None makes another one take over.
                try:
                    stops = await self._forecast.stops(runner, self._redone_names())
                finally:
                    self._foreseen = shared if stops == {} else None
                    shared.set_result(stops)
            if (found := await result_of(shared)) is not None:
                return found
        return {}

    async def stops_after(self, key: str, task: str, rerun: Decision) -> dict[str, Decision]:
        """Return the tasks that will stop once the answer under `key` has been replaced."""
        return await self._forecast.stops_after(key, task, rerun, self._redone_names())

    def note_rerun(self, *, is_asked: bool) -> None:
        self.has_redone |= is_asked
        if not (is_asked or self.has_unasked_rerun):
            self.has_unasked_rerun = True
            self.facts.put("unasked rerun", {"": True})

    def doubt_step(self, key: str, *, if_interrupted: bool) -> None:
        """Note that a `once=` step's recorded result may come from an interrupted command.

        With `if_interrupted`, `close` removes the note again unless Ctrl-C has ended the run.
        """
        self.interrupted_steps.add(key)
        self.facts.put("interrupted step", {key: True})
        if if_interrupted:
            self._cancelled_steps.append(key)

    def trust_step(self, key: str) -> None:
        if key in self.interrupted_steps:
            self.interrupted_steps.remove(key)
            self.facts.put("interrupted step", {key: None})

    def close(self, *, finished: bool, interrupted: bool) -> None:
        if not interrupted:
            for key in self._cancelled_steps:
                self.trust_step(key)
        if finished and self.has_unasked_rerun:
            self.facts.put("unasked rerun", {"": None})
        self.watcher.close(finished=finished)
        self.inspector.close()
        for cache in self._caches.values():
            cache.trim()

    def _redone_names(self) -> set[str]:
        return {*self.choices.redo, *(task.name for task in list(self._redone.values()))}
