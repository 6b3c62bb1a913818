"""What `context=` and `worktree=` can build on. Sessions and tasks derive from the bases here."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cowo._backend import Json
from cowo._events import Kind


@dataclass
class Snapshot:
    """A conversation at one moment, for others to start from."""

    options: Mapping[str, Any]
    history_hash: str
    bookmark: Json | None
    history: Sequence[Json] | Callable[[], Awaitable[Sequence[Json]]]
    """Or how to read it back from the journal, so that a large graph need not hold every one."""
    shared: str | None = None
    """See `Conversation.shared`."""

    async def load_history(self) -> Sequence[Json]:
        if callable(self.history):
            self.history = await self.history()
        return self.history


class SessionBase:
    def _options_in_force(self) -> Mapping[str, Any]:
        raise NotImplementedError

    async def _snapshot_when_idle(self) -> Snapshot:
        """Once the sends already made have ended."""
        raise NotImplementedError


class TaskBase:
    kind: ClassVar[Kind]
    __slots__ = ()
