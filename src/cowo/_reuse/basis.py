"""What an answer rests on, gathered from the signals of its turns."""

import concurrent.futures
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from cowo import _backend as backend
from cowo._backend import Json
from cowo._concurrency.bridges import result_of, start_thread
from cowo._reuse.attribution import Activity
from cowo._reuse.change_log import ChangeLog
from cowo._reuse.commands import Command
from cowo._reuse.shell import reach_of, script_of
from cowo._reuse.watcher import Watcher

# On a fork, the first word of a command comes from codex, which waits to see if it ends at once.
_LATE_NOTICE_SECONDS = 0.25


@dataclass
class Basis:
    task: str
    root: str
    began: float
    until: float
    commands: list[Command] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    """Those that the model opened by itself."""
    complete: bool = True
    """Whether these are all that it saw of the project."""
    searched: bool = False
    """Whether it searched the web."""
    may_have_written: bool = False
    """Whether it did more than read, where it was allowed to."""
    acted: bool = False
    """Whether it did what the project's files may not show, such as calling a tool."""

    @classmethod
    def load(cls, stored: Json) -> Self:
        return cls(**{**stored, "commands": [Command(**it) for it in stored["commands"]]})

    def dump(self) -> Json:
        commands = [vars(command) for command in self.commands]
        return {**vars(self), "commands": commands, "images": list(self.images)}

    def has_acted(self, key: str, log: ChangeLog) -> bool:
        """An agent that only read is not the author of what changed meanwhile."""
        return self.acted or (self.may_have_written and key in log.edits)

    def absolute(self, paths: Iterable[str]) -> set[str]:
        return {path if path[0] == "/" else f"{self.root.rstrip('/')}/{path}" for path in paths}

    def paths(self) -> set[str]:
        named = (path for command in self.commands for path in command.reach(self.root).paths)
        return {*named, *self.images}

    def opened_files(self) -> list[str]:
        """Return the project's files that a command named. It blocks."""
        inside = (path for path in self.paths() if path.startswith(f"{self.root}/"))
        return sorted({*filter(os.path.isfile, inside), *self.images})


class Recorder:
    """It hears signals on the engine's loop, and never blocks."""

    def __init__(self, basis: Basis, key: str, spec: backend.ThreadSpec, watcher: Watcher) -> None:
        self.basis = basis
        self._key, self._spec, self._watcher = key, spec, watcher
        self._is_confined = spec.sandbox != "full-access" and not spec.network
        self._activity: Activity | None = None
        self._only_named = True
        """Whether that activity can have changed nothing but the paths in its `names`."""
        self._ever_wrote = basis.may_have_written
        self._is_complete = basis.complete
        self._running: list[str] = []
        self._model_is_asked = False
        self._has_used_a_tool = False
        self._scan: concurrent.futures.Future[None] | None = None

    def notice(self, signal: backend.Signal) -> None:
        self.basis.until = time.time()
        match signal:
            case backend.Acting(late):
                self._model_is_asked = False
                self._begin(_LATE_NOTICE_SECONDS if late else 0)
            case backend.Observed():
                self._observe(signal)
            case backend.Requesting():
                self._model_is_asked = True
            case _:
                return
        # Codex may report a command's end after the model has had its output.
        self.basis.complete = self._is_complete and not self._running
        if self._model_is_asked and not self._running:
            self._end()

    async def caught_up(self) -> None:
        """Wait until the journal has what its tools have changed so far."""
        if self._scan and not self._scan.done():
            await result_of(self._scan)

    async def finish(self, inputs: list[str]) -> None:
        self._is_complete = self.basis.complete
        self._running.clear()
        self._end()
        await self.caught_up()
        if paths := [*self.basis.paths(), *inputs]:
            watching = start_thread(self._watcher.watch, self.basis.root, paths, self.basis.began)
            await result_of(watching)

    def _observe(self, seen: backend.Observed) -> None:
        basis = self.basis
        match seen.kind:
            case "command":
                self._command(seen, script_of(seen.subject))
            case "image":
                basis.images.append(seen.subject)
            case "search":
                basis.searched = True
            case "edit":
                basis.acted |= self._spec.sandbox != "read-only"
                self._may_write([seen.subject], only=True)
            case "tool":
                basis.acted = True
                self._may_write([])
            case "subagent" | "unknown":
                self._is_complete = False
                self._running += [seen.kind] * (seen.kind == "subagent")
                self._may_write([])

    def _command(self, seen: backend.Observed, script: str) -> None:
        if not (reach := reach_of(script, seen.cwd)).only_reads:
            self._may_write(sorted(reach.writes or reach.paths), only=bool(reach.writes))
        if seen.exit_code is None:
            self._running.append(script)
            return
        if script in self._running:
            self._running.remove(script)
        result = seen.exit_code, seen.output, seen.seconds
        self.basis.commands.append(Command.of(script, seen.cwd, *result, self.basis.root))

    def _may_write(self, paths: list[str], *, only: bool = False) -> None:
        self.basis.acted |= not self._is_confined
        if self._spec.sandbox == "read-only" and not self.basis.acted:
            return
        self._begin(0)
        assert self._activity
        self._ever_wrote, self._only_named = True, self._only_named and only
        if new := [path for path in paths if path not in self._activity.names]:
            self._activity.names += new
            self._watcher.save(self._activity)

    def _begin(self, ago: float) -> None:
        if not self._has_used_a_tool:  # Or what it sees could be overwritten before any scan.
            self._has_used_a_tool = True
            self._watcher.catch_up_soon(self.basis.root)
        if (spec := self._spec).can_write and not self._activity:
            may_commit = spec.sandbox == "full-access" or any((spec.tools, spec.mcp, spec.config))
            self._activity = self._watcher.begin(self._key, ago, may_commit=may_commit)
            self._only_named = True
            self.basis.may_have_written = True  # Until its tools turn out to have only read.

    def _end(self) -> None:
        if activity := self._activity:
            self._activity, self.basis.may_have_written = None, self._ever_wrote
            if self._watcher.end(activity, only_named=self._only_named):
                self._scan = self._watcher.scan(self.basis.root)
