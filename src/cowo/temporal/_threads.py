"""A worker's threads, whose callers may have gone elsewhere, or gone for good."""

import time
from dataclasses import dataclass
from typing import Protocol

import anyio

from cowo._backend import Backend, Observer, TurnRequest

_IDLE_SECONDS = 3600


class RunningTurn(Observer, Protocol):
    remembered: int
    """How many items its thread's history has."""

    def abandon(self, reason: str) -> None: ...


@dataclass(frozen=True, slots=True)
class _Idle:
    since: float
    remembered: int


class HostedThreads:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: dict[str, _Idle] = {}
        self._running: dict[str, RunningTurn] = {}

    async def run_turn(self, request: TurnRequest, turn: RunningTurn) -> None:
        conversation = request.conversation
        while earlier := self._running.get(conversation):  # Its caller has given it up.
            earlier.abandon("began a later turn of the conversation")
            await anyio.sleep(0.05)
        idle, self._running[conversation] = self._idle.pop(conversation, None), turn
        try:
            # Rebuild the thread if the caller's history has moved on, on another worker.
            if not (idle and request.host and idle.remembered == len(request.history)):
                await self._backend.release(conversation)
            await self._backend.run_turn(request, turn)
        finally:
            del self._running[conversation]
            self._idle[conversation] = _Idle(time.monotonic(), turn.remembered)

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        if conversation in self._idle:
            if not keep_bookmarks:
                del self._idle[conversation]
            await self._backend.release(conversation, keep_bookmarks=keep_bookmarks)

    async def release_idle(self) -> None:
        """Should a caller come back for one, it is rebuilt from its history."""
        for conversation, idle in list(self._idle.items()):
            if self._idle.get(conversation) is idle and (
                time.monotonic() - idle.since > _IDLE_SECONDS
            ):
                await self.release(conversation)
