"""Hold an agent's history in Python, so that it outlives any codex thread or server.

A *call* is one prompt with all the work up to its accepted answer. The run's *journal* records each
call under a *key*, the hash of all that shapes the answer. An agent's *context* is the session or
task whose history it starts from.
"""

import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cowo._agents.arguments.context import SessionBase, Snapshot
from cowo._agents.arguments.options import Options, merged
from cowo._backend import Json, Remembered
from cowo._errors import InvalidArgument
from cowo._text import digest

if TYPE_CHECKING:
    from cowo._agents.state.workspace import Workspace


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
        self.defaults = defaults
        self.given = given
        self.start = start
        self.options: Mapping[str, Any] = {**defaults, **given}
        """The options in force. After `begin`, they include those inherited from the context."""
        self.lasting = lasting
        """True if the conversation goes on after an answer, as a session's does."""
        self.forkable = forkable
        self.begun = False
        self.effects = ""
        """A digest that stands for what the latest call may have changed, or "" if nothing."""
        self.keys: list[str] = []
        """The keys of the conversation's calls so far."""
        self.history: list[Json] = []
        self.settled_history: Sequence[Json] = ()
        """The history as it was when the last call ended."""
        self.journalled = 0
        """The number of history items that the journal holds under accepted answers."""
        self.history_hash = ""
        """A digest of the prompts and answers so far."""
        self.shared: str | None = ""
        """A digest like `history_hash`, for the cache that runs share. It is None after a call that
        cannot be cached.
        """
        self.bookmark: Json | None = None
        """The codex thread and turn at which `settled_history` ends, so that codex can fork there.
        """
        self.origin: Json | None = None
        """The context's `bookmark`, kept until this conversation has history of its own."""
        self.host: str | None = None
        """The remote worker that has the conversation's thread and files, if it runs on one."""
        self.workspace: Workspace | None = None
        self._failed_key = ""

    async def begin(self, env: Mapping[str, str]) -> None:
        """Fix the options and copy the context's history. Later calls of this method do nothing."""
        if self.begun:
            return
        if start := self.start or await _snapshot_of(self.options.get("context")):
            self.start = start
            self.settled_history = await start.load_history()
            self.history = list(self.settled_history)
            self.journalled = len(self.history)
            self.history_hash = start.history_hash
            self.shared = start.shared
            self.bookmark = start.bookmark
            self.host = (start.bookmark or {}).get("host")
            self.origin = (start.bookmark or {}) if self.history else None
        options = merged(self.defaults, self.given, start.options if start else {})
        # Pin these now, so that a later `chdir` or change of environment does not move the session.
        if self.lasting:
            resolved = Options.resolve(options, env)
            options |= {"cwd": resolved.cwd, "sandbox": resolved.sandbox}
        if options.get("worktree", False) is not False:
            from cowo._agents.state.workspace import Workspace

            self.workspace = Workspace(Options.resolve(options, env))
        self.options = options
        self.begun = True

    def snapshot(self) -> Snapshot:
        history = self.settled_history
        history_hash = self.history_hash
        if self._failed_key:
            history_hash = digest(history_hash, self._failed_key, len(history))
        return Snapshot(self.options, history_hash, self.bookmark, history, self.shared)

    def remember(self, signal: Remembered) -> None:
        if signal.replace:
            self.history = []
            self.journalled = 0
        self.history += signal.items
        self.origin = None

    def restore(self, history: list[Json]) -> None:
        """Continue from a recorded history, under a new id so that codex starts a new thread."""
        self.id = uuid.uuid4().hex
        self.history = history
        self.origin = None

    def settle(self, history_hash: str, length: int, bookmark: Json | None) -> None:
        """Note that a call has ended with an accepted answer, so that forks start from here."""
        self.history_hash = history_hash
        self.journalled = length
        self.bookmark = {**(bookmark or {}), "host": self.host} if self.host else bookmark
        self.settled_history = tuple(self.history)
        self._failed_key = ""

    def keep_failed_turn(self, key: str) -> None:
        """Add a failed call to the settled history. The agent remembers it, so forks must too."""
        if tuple(self.history) != tuple(self.settled_history):
            self.settled_history = tuple(self.history)
            self._failed_key = key
            self.bookmark = {"host": self.host} if self.host else None
            self.shared = None


async def _snapshot_of(context: object) -> Snapshot | None:
    if context is not None and not isinstance(context, SessionBase):
        raise InvalidArgument("context: only a task of the same graph can build on a task")
    return await context._snapshot_when_idle() if context else None
