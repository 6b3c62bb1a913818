"""What an agent remembers, held here so that it outlives any thread or server."""

import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cowo._agents.context import SessionBase, Snapshot
from cowo._agents.options import Options, merged
from cowo._backend import Json, Remembered
from cowo._errors import InvalidArgument
from cowo._text import digest

if TYPE_CHECKING:
    from cowo._agents.workspace import Workspace


class Conversation:
    def __init__(
        self,
        defaults: Mapping[str, Any],
        given: Mapping[str, Any],
        start: Snapshot | None = None,
        *,
        lasting: bool = False,
        forkable: bool = False,
    ) -> None:
        self.id = uuid.uuid4().hex
        self.defaults, self.given, self.start = defaults, given, start
        self.options: Mapping[str, Any] = {**defaults, **given}
        """Once it has `begun`, with those that it inherits from its context."""
        self.lasting = lasting
        """Whether it goes on after an answer, as a session's does."""
        self.forkable = forkable
        self.begun = False
        self.effects = ""
        """Stands for what the turns of its latest answer may have changed. Empty if nothing."""
        self.keys: list[str] = []
        """The journal's keys for its calls so far."""
        self.history: list[Json] = []
        self.settled_history: Sequence[Json] = ()
        """The history as of the end of its last call."""
        self.journalled = 0
        """How much of the history is recorded under accepted answers."""
        self.history_hash = ""
        """A digest of the prompts and answers so far."""
        self.shared: str | None = ""
        """The same for the cache, in any run. None after a turn that cannot be cached."""
        self.bookmark: Json | None = None
        """The thread and turn that held `settled_history`, for forking them."""
        self.origin: Json | None = None
        """The bookmark of its context, until it has history of its own."""
        self.host: str | None = None
        """The fleet's worker that has its thread and its files."""
        self.workspace: Workspace | None = None
        self._failed_key = ""

    async def begin(self, env: Mapping[str, str]) -> None:
        """Settle its options, and take over the history of its context. Done only once."""
        if self.begun:
            return
        if start := self.start or await _snapshot_of(self.options.get("context")):
            self.start, self.settled_history = start, await start.load_history()
            self.history = list(self.settled_history)
            self.journalled, self.history_hash = len(self.history), start.history_hash
            self.shared = start.shared
            self.bookmark, self.host = start.bookmark, (start.bookmark or {}).get("host")
            self.origin = (start.bookmark or {}) if self.history else None
        options = merged(self.defaults, self.given, start.options if start else {})
        if self.lasting:  # A later change of folder or environment must not move the thread.
            resolved = Options.resolve(options, env)
            options |= {"cwd": resolved.cwd, "sandbox": resolved.sandbox}
        if options.get("worktree", False) is not False:
            from cowo._agents.workspace import Workspace

            self.workspace = Workspace(Options.resolve(options, env))
        self.options, self.begun = options, True

    def snapshot(self) -> Snapshot:
        history, history_hash = self.settled_history, self.history_hash
        if self._failed_key:
            history_hash = digest(history_hash, self._failed_key, len(history))
        return Snapshot(self.options, history_hash, self.bookmark, history, self.shared)

    def remember(self, signal: Remembered) -> None:
        if signal.replace:
            self.history, self.journalled = [], 0
        self.history += signal.items
        self.origin = None

    def restore(self, history: list[Json]) -> None:
        """Go on from a recorded history. The old thread, if any, knows nothing of it."""
        self.id = uuid.uuid4().hex
        self.history, self.origin = history, None

    def settle(self, history_hash: str, length: int, bookmark: Json | None) -> None:
        self.history_hash, self.journalled = history_hash, length
        self.bookmark = {**(bookmark or {}), "host": self.host} if self.host else bookmark
        self.settled_history, self._failed_key = tuple(self.history), ""

    def keep_failed_turn(self, key: str) -> None:
        """The conversation remembers such a turn, so its forks must too."""
        if tuple(self.history) != tuple(self.settled_history):
            self.settled_history, self._failed_key = tuple(self.history), key
            self.bookmark, self.shared = {"host": self.host} if self.host else None, None


async def _snapshot_of(context: object) -> Snapshot | None:
    if context is not None and not isinstance(context, SessionBase):
        raise InvalidArgument("context: only a task of the same graph can build on a task")
    return await context._snapshot_when_idle() if context else None
