"""What an agent remembers, held here so that it outlives any thread or server."""

import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cowo._backend import Json, Remembered

if TYPE_CHECKING:
    from cowo._agents.workspace import Workspace

# What shapes the start of a request. Whoever builds on a conversation takes these over, so that
# the provider's cache still matches. Rights (sandbox, network, env) are never taken over.
_INHERITED = (
    *("model", "provider", "effort", "instructions", "lean"),
    *("cwd", "config", "tools", "mcp", "subagents", "fleet"),
)


@dataclass
class Snapshot:
    """A conversation at one moment, for others to start from."""

    options: Mapping[str, Any]
    history_hash: str
    bookmark: Json | None
    load: Callable[[], Sequence[Json]]

    @functools.cached_property
    def history(self) -> Sequence[Json]:
        return self.load()

    @property
    def inherited_options(self) -> dict[str, Any]:
        return {name: self.options[name] for name in _INHERITED if name in self.options}


class Conversation:
    def __init__(
        self, start: Snapshot | None = None, *, lasting: bool = False, forkable: bool = False
    ) -> None:
        self.id = uuid.uuid4().hex
        self.lasting = lasting
        """Whether it goes on after an answer, as a session's does."""
        self.forkable = forkable
        self.history = list(start.history) if start else []
        self.settled_history: Sequence[Json] = start.history if start else ()
        """The history as of the last accepted answer."""
        self.journalled = len(self.history)
        """How much of the history is recorded under accepted answers."""
        self.history_hash = start.history_hash if start else ""
        """A digest of the prompts and answers so far."""
        self.origin = (start.bookmark or {}) if start and self.history else None
        self.bookmark = start.bookmark if start else None
        """Where a thread held `settled_history`."""
        self.host: str | None = (self.bookmark or {}).get("host")
        """The fleet's worker that has its thread and its files."""
        self.workspace: Workspace | None = None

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
        self.settled_history = tuple(self.history)
