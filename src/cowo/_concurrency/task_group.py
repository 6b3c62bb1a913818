"""A task group whose members can be cancelled without an error."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Self

import anyio

from cowo._concurrency.bridges import is_being_cancelled
from cowo._errors import TaskCancelled


class TaskGroup:
    """A group of tasks that end with its block. The tasks handle their own exceptions."""

    def __init__(self) -> None:
        self.cancelled = False
        self._members: set[asyncio.Task[None]] = set()
        self._crash: BaseException | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                await self._drain()
        finally:
            self.cancel()
            if self._members:
                with anyio.CancelScope(shield=True):
                    await self._drain()
        if self._crash:
            raise self._crash

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        member = asyncio.create_task(work)
        self._members.add(member)
        member.add_done_callback(self._leave)
        if self.cancelled:
            member.cancel()
        return member

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            for member in self._members - {asyncio.current_task()}:
                member.cancel()

    def stray_cancellation(self) -> TaskCancelled | None:
        """Return the error that a member should report after it caught `CancelledError`.

        Return None if the member or the group was really cancelled.
        """
        if self.cancelled or is_being_cancelled():
            return None
        return TaskCancelled("something that it awaited was cancelled")

    async def _drain(self) -> None:
        while self._members:
            await asyncio.wait(self._members)

    def _leave(self, member: "asyncio.Task[None]") -> None:
        self._members.discard(member)
        # asyncio itself raises the other kinds, such as KeyboardInterrupt, out of the loop.
        if not member.cancelled() and isinstance(error := member.exception(), Exception):
            self._crash = self._crash or error
            self.cancel()
