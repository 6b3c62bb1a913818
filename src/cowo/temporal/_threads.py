"""The codex threads that a worker keeps between turns, one for each conversation.

A turn is one prompt to an agent and all the work up to its answer. The process that sent a
conversation may continue it on another worker or never return, so a thread can go stale or idle.
"""

import time
from dataclasses import dataclass
from typing import Protocol

import anyio

from cowo._backend import Backend, Observer, TurnRequest

_IDLE_SECONDS = 3600


class RunningTurn(Observer, Protocol):
    remembered: int
    """The number of items in the history of the turn's thread."""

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
        # If an earlier turn of this conversation is still running, its caller has given up on it.
        while earlier := self._running.get(conversation):
            earlier.abandon("began a later turn of the conversation")
            await anyio.sleep(0.05)
        idle = self._idle.pop(conversation, None)
        self._running[conversation] = turn
        try:
            # The conversation may have continued on another worker. Releasing the stale thread
            # makes the backend rebuild it from the request's history.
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
        """Free threads that have long been idle. Any can be rebuilt later from its history."""
        for conversation, idle in list(self._idle.items()):
            if self._idle.get(conversation) is idle and (
                time.monotonic() - idle.since > _IDLE_SECONDS
            ):
                await self.release(conversation)
