"""Counting a map's items, for the views."""

import asyncio

from cowo._events import ItemsCounted
from cowo._runtime.scope import Scope

_SECONDS_BETWEEN_EVENTS = 0.5


class Progress:
    """A map's counts, which are reported soon after they change, but not for every item."""

    def __init__(self, scope: Scope, total: int | None) -> None:
        self.done = 0
        self.failed = 0
        self.reused = 0
        self._total = total
        self._scope = scope
        self._timer: asyncio.TimerHandle | None = None

    def add(self, *, failed: bool, reused: bool) -> None:
        self.done += not failed
        self.failed += failed
        self.reused += reused and not failed
        if self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_SECONDS_BETWEEN_EVENTS, self.report)

    def report(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        run = self._scope.run
        task = self._scope.task
        assert task
        counts = self.done, self.failed, self.reused, self._total
        run.emit(ItemsCounted(run.id, task.id, task.name, *counts))
