"""This module records an answer's *basis*, what its agent saw and did, while the agent works.

It also tells the run's watcher of each *activity*: a stretch of time in which the agent's tools may
write files. After an activity the watcher *scans* the project for changes. A command is *opaque* if
it may write more than its *targets*, the files that its text shows it to write.
"""

import concurrent.futures
import time
from collections.abc import Sequence

from cowo import _backend as backend
from cowo._concurrency.bridges import result_of
from cowo._concurrency.sync_calls import in_thread
from cowo._reuse.attribution import Activity
from cowo._reuse.basis import Basis
from cowo._reuse.commands import RecordedCommand
from cowo._reuse.folder import absolute
from cowo._reuse.ignored_writes import wrote_ignored_data
from cowo._reuse.shell import Reach, is_within, paths_in, reach_of, script_of
from cowo._reuse.watcher import Watcher

# Codex reports a command only once it has waited to see whether that ends at once.
_LATE_NOTICE_SECONDS = 0.25


class Recorder:
    """The listener to one agent's signals. It runs on the engine's loop, and never blocks."""

    def __init__(
        self, basis: Basis, keys: Sequence[str], spec: backend.ThreadSpec, watcher: Watcher
    ) -> None:
        """Start to fill in `basis`. `keys` lists the conversation's calls, with this one last."""
        self.basis = basis
        self._keys = keys
        self._spec = spec
        self._watcher = watcher
        self._is_confined = spec.sandbox != "full-access" and not spec.network
        self._activity: Activity | None = None
        self._is_opaque = False
        """True if the current activity can have changed more than its targets."""
        self._expected: set[str] = set()
        """The paths in a tool call for which codex has not yet reported a command."""
        self._ever_wrote = basis.may_have_written
        self._is_complete = basis.complete
        self._running: list[str] = []
        self._model_is_asked = False
        self._asked_at = time.time()
        """The time of the last request. No tool that its reply calls can have begun earlier."""
        self._has_used_a_tool = False
        self._scan: concurrent.futures.Future[None] | None = None

    def notice(self, signal: backend.Signal) -> None:
        self.basis.until = time.time()
        match signal:
            case backend.Acting():
                self._model_is_asked = False
                self._begin()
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

    def code_reached(self, reach: Reach) -> None:
        """Note a file or command of one of the agent's Python tools. This is thread-safe."""
        if (activity := self._activity) and self._watcher.concerns(reach):
            self._is_opaque |= reach.is_opaque
            self._watcher.extend(activity, reach)

    def edited_files(self) -> set[str]:
        """Return the files that this conversation has edited, which a formatter may rewrite."""
        with self._watcher.lock:
            edits = set().union(*map(self._watcher.log.edits_of, self._keys))
        return {absolute(self.basis.root, path) for path in edits}

    async def caught_up(self) -> None:
        """Wait for the scan of what the agent's tools changed. Call this before each request."""
        await self._scanned()
        self._asked_at = time.time()

    async def finish(self, inputs: list[str]) -> None:
        """End the recording, and have the watcher cover `inputs` and all that the agent named."""
        basis = self.basis
        self._is_complete = basis.complete
        self._running.clear()
        self._end()
        await self._scanned()
        if paths := [*basis.paths(), *inputs]:
            await in_thread(self._watcher.watch, basis.root, paths, basis.began)
        if basis.may_have_acted_unseen:
            basis.acted = await in_thread(wrote_ignored_data, self._watcher, self._keys[-1], basis)

    async def _scanned(self) -> None:
        if self._scan and not self._scan.done():
            await result_of(self._scan)

    def _observe(self, seen: backend.Observed) -> None:
        basis = self.basis
        match seen.kind:
            case "call" if self._spec.sandbox != "read-only":
                self._expect(seen)
            case "command":
                self._command(seen, script_of(seen.subject))
            case "image":
                basis.images.append(seen.subject)
            case "search":
                basis.searched = True
            case "edit":
                file = frozenset([seen.subject])
                self._may_write(Reach(file, file), seen)
            case "tool":
                basis.acted = True
                # A Python tool's writes come through `code_reached`, but an MCP server's do not.
                self._may_write(Reach(is_opaque=bool(self._spec.mcp)), seen)
            case "subagent" | "unknown":
                self._is_complete = False
                if seen.kind == "subagent":
                    self._running.append(seen.kind)
                self._may_write(Reach(is_opaque=True), seen)

    def _expect(self, call: backend.Observed) -> None:
        """Treat a tool call as an opaque command that names every path in the call's text.

        Codex reports the actual command only later, and the process may die in between.
        """
        self._watcher.look_before_writing(self.basis.root, lambda: paths_in(call.subject, call.cwd))
        self._begin()
        assert self._activity
        if "*** Begin Patch" not in call.subject:  # Codex reports a patch before it applies it.
            paths = paths_in(call.subject, call.cwd) - self._activity.names
            self._expected |= paths
            self._watcher.extend(self._activity, Reach(paths, is_opaque=True))

    def _command(self, seen: backend.Observed, script: str) -> None:
        if self._activity:
            with self._watcher.lock:
                self._activity.names -= self._expected
        self._expected.clear()
        if not (reach := reach_of(script, seen.cwd)).only_reads:
            self._may_write(reach, seen)
        if seen.exit_code is None:
            self._running.append(script)
            return
        if script in self._running:
            self._running.remove(script)
        result = seen.exit_code, seen.output, seen.seconds
        self.basis.commands.append(RecordedCommand.of(script, seen.cwd, *result, self.basis.root))

    def _may_write(self, reach: Reach, seen: backend.Observed) -> None:
        basis = self.basis
        basis.acted |= not self._is_confined
        if self._spec.sandbox == "read-only" and not basis.acted:
            return
        basis.acted |= seen.kind == "edit" and is_within(seen.subject, basis.root)
        self._begin()
        assert self._activity
        self._ever_wrote = True
        self._is_opaque |= reach.is_opaque
        if reach.is_opaque:
            # A sandbox keeps `.git` read-only.
            moves_git = reach.moves_git and self._spec.sandbox == "full-access"
            reach = reach._replace(paths=reach.paths | self.edited_files(), moves_git=moves_git)
        start = (seen.reported_at or time.time()) - seen.seconds - _LATE_NOTICE_SECONDS
        self._watcher.extend(self._activity, reach, max(start, self._asked_at))

    def _begin(self) -> None:
        # Without a scan now, a change that the agent sees could be overwritten before it is logged.
        if not self._has_used_a_tool:
            self._has_used_a_tool = True
            self._watcher.catch_up_soon(self.basis.root)
        if self._spec.can_write and not self._activity:
            self._activity = self._watcher.begin(self._keys[-1])
            self._is_opaque = False
            self.basis.may_have_written = True  # `_end` takes this back if the tools only read.

    def _end(self) -> None:
        if activity := self._activity:
            self._activity = None
            self._expected.clear()
            self.basis.may_have_written = self._ever_wrote
            if self._watcher.end(activity, only_named=not self._is_opaque):
                self._scan = self._watcher.scan(self.basis.root)
