"""Define the things that an agent can continue from, through its `context=` or `worktree=` option.

Sessions and graph tasks derive from the base classes here, so that the code which handles options
can recognise them without importing them.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cowo._backend import Json
from cowo._events import Kind


@dataclass
class Snapshot:
    """The state of a conversation at one moment, from which other agents can start."""

    options: Mapping[str, Any]
    history_hash: str
    bookmark: Json | None
    history: Sequence[Json] | Callable[[], Awaitable[Sequence[Json]]]
    """The history, or a function that reads it from the run's journal. The function saves a large
    graph from holding every history in memory.
    """
    shared: str | None = None
    """The history's digest for the cache that runs share, or None if it cannot be cached."""

    async def load_history(self) -> Sequence[Json]:
        if callable(self.history):
            self.history = await self.history()
        return self.history


class SessionBase:
    def _options_in_force(self) -> Mapping[str, Any]:
        raise NotImplementedError

    async def _snapshot_when_idle(self) -> Snapshot:
        """Wait for the sends that have already been made, and return a snapshot."""
        raise NotImplementedError


class TaskBase:
    kind: ClassVar[Kind]
    __slots__ = ()
