"""The queue of a graph's tasks that are ready to run, and wait for the same limiter.

A node is a task while its graph runs, and a slot is a place in a limiter. A queued node has no
coroutine of its own, so a long queue costs little.
"""

import asyncio
import functools
import heapq
from collections.abc import Callable, Coroutine
from typing import Any

from cowo._admission.limiter import Limiter, Slot
from cowo._concurrency.task_group import TaskGroup
from cowo._flows.node import Input, Node

Execute = Callable[[Node, list[Input], Slot], Coroutine[Any, Any, None]]


class ReadyQueue:
    def __init__(self, limiter: Limiter, group: TaskGroup, execute: Execute) -> None:
        self.limiter = limiter
        self._group = group
        self._execute = execute
        self._inputs: dict[Node, list[Input]] = {}
        self._order: list[tuple[float, int, int, Node]] = []
        """A heap with the most urgent node first. It may still list nodes that were cancelled."""
        self._draining: asyncio.Task[None] | None = None

    def add(self, node: Node, inputs: list[Input], priority: float) -> None:
        self._inputs[node] = inputs
        heapq.heappush(self._order, (-priority, -node.depth, node.run.id, node))
        if self._draining is None:
            self._draining = self._group.start(self._drain())
        loop = asyncio.get_running_loop()
        node.run.when_cancelled(functools.partial(loop.call_soon_threadsafe, self.withdraw, node))

    def withdraw(self, node: Node) -> None:
        """Take a cancelled node out of the queue, in which a limit of 0 would keep it for ever.

        The node needs no slot, because `execute` only records its end.
        """
        if node not in self._inputs or self._group.cancelled:
            return
        self._group.start(self._execute(node, self._inputs.pop(node), Slot(self.limiter)))
        if self._draining and not self._inputs:
            self._draining.cancel()
            self._draining = None

    async def _drain(self) -> None:
        while self._inputs:
            slot = Slot(self.limiter, priority=-self._order[0][0])
            await slot.take()
            # The node is chosen only now, as a more urgent one may have come up during the wait.
            while (node := heapq.heappop(self._order)[-1]) not in self._inputs:
                pass
            member = self._group.start(self._execute(node, self._inputs.pop(node), slot))
            member.add_done_callback(lambda _, slot=slot: slot.release())  # type: ignore[misc]
        self._draining = None
