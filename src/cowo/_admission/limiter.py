"""How many turns may run at once."""

import heapq
import inspect
import itertools
import math
import threading
from dataclasses import dataclass, field
from typing import Any

from cowo._concurrency.wakeup import Wakeup

# One lock for all limiters, since they can be linked.
_lock = threading.RLock()
_arrivals = itertools.count()


@dataclass(order=True, slots=True)
class _Waiter:
    rank: tuple[float, int]
    limiter: "Limiter" = field(compare=False)
    wakeup: Wakeup | None = field(compare=False)


class Limiter:
    """A semaphore with priorities and a live limit, shared by any threads and loops.

    With no limit of its own it draws on its parent's, until it is given one.
    """

    def __init__(self, limit: float | None, parent: "Limiter | None" = None) -> None:
        self.in_use = 0
        self._limit = limit or 0
        self._parent = parent if limit is None else None
        self._waiters: list[_Waiter] = []

    @property
    def limit(self) -> float:
        return self.root._limit

    @limit.setter
    def limit(self, limit: float) -> None:
        with _lock:
            if self._parent:
                self._leave_parent()
            self._limit = limit
            self._admit()

    @property
    def root(self) -> "Limiter":
        """The limiter whose limit applies."""
        return self._ancestry()[-1]

    async def acquire(self, priority: float = 0) -> None:
        with _lock:
            if (root := self.root).in_use + 1 <= root._limit:
                self._count(+1)
                return
            wakeup = Wakeup()
            waiter = _Waiter((-priority, next(_arrivals)), self, wakeup)
            heapq.heappush(root._waiters, waiter)
        try:
            await wakeup.wait()
        except BaseException:
            with _lock:
                waiter.wakeup = None
                if wakeup.fired:
                    self.release()
            raise

    def release(self) -> None:
        with _lock:
            self._count(-1)
            self.root._admit()

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def _ancestry(self) -> "list[Limiter]":
        chain = [self]
        while parent := chain[-1]._parent:
            chain.append(parent)
        return chain

    def _count(self, change: int) -> None:
        for limiter in self._ancestry():
            limiter.in_use += change

    def _admit(self) -> None:
        while self._waiters and self.in_use + 1 <= self._limit:
            waiter = heapq.heappop(self._waiters)
            if waiter.wakeup:
                waiter.limiter._count(+1)
                waiter.wakeup.fire()

    def _leave_parent(self) -> None:
        assert self._parent
        old_root, waiters = self.root, sorted(self.root._waiters)
        self._parent._count(-self.in_use)
        self._parent = None
        self._waiters = [waiter for waiter in waiters if waiter.limiter.root is self]
        old_root._waiters = [waiter for waiter in waiters if waiter.limiter.root is not self]
        old_root._admit()


class Slot:
    """One agent's place in a limiter, which it gives up whenever it waits for something else."""

    __slots__ = ("_held", "limiter", "priority")

    def __init__(self, limiter: Limiter, priority: float = 0) -> None:
        self.limiter = limiter
        self.priority = priority
        self._held = False

    async def take(self) -> None:
        if not self._held:
            await self.limiter.acquire(self.priority)
            self._held = True
            self.priority = math.inf  # Work that has begun goes before work that has not.

    def release(self) -> None:
        if self._held:
            self._held = False
            self.limiter.release()

    async def release_and_await(self, value: Any) -> Any:
        """Await `value`, if need be, without the slot: it may be waiting for other agents."""
        if inspect.isawaitable(value):
            self.release()
            return await value
        return value

    @property
    def overdrawn(self) -> bool:
        """Whether the limit has been lowered below what is taken."""
        return self.limiter.root.in_use > self.limiter.limit
