"""Waiting for a slot, which is a place in a concurrency limit, from any thread or loop."""

import inspect
import itertools
import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from cowo._admission import slots
from cowo._admission.slots import BEGUN, SlotPool, Ticket
from cowo._concurrency.wakeup import Wakeup

lock = threading.RLock()
"""The one lock for all of admission, since pools and accounts are linked to each other."""
_arrivals = itertools.count()


@dataclass(slots=True, eq=False)
class _WaitingTicket(Ticket):
    wakeup: Wakeup = field(default_factory=Wakeup)


class Limiter(SlotPool):
    """A semaphore with priorities and a limit that can change while it is in use.

    With no limit of its own it draws on its parent's, until it is given one.
    """

    def __init__(self, limit: float | None, parent: "Limiter | None" = None) -> None:
        super().__init__(math.inf if limit is None else limit, parent if limit is None else None)

    @property
    def limit(self) -> float:
        return self.root.size

    @limit.setter
    def limit(self, limit: float) -> None:
        resize(self, limit)

    @property
    def root(self) -> "Limiter":
        """The limiter whose limit applies."""
        return self.parent.root if isinstance(self.parent, Limiter) else self

    def pools(self) -> tuple[SlotPool, ...]:
        """Return the pools in which the current code needs room to get a slot of this limiter."""
        return (self,)

    def priority_for(self, wanted: float) -> float:
        return wanted

    async def __aenter__(self) -> None:
        await _acquire((self,), 0)

    async def __aexit__(self, *_: object) -> None:
        _release((self,))


class Slot:
    """One agent's place in some limiters, which it gives up whenever it waits for other work."""

    __slots__ = ("_held", "_pools", "priority")

    def __init__(self, limiter: Limiter, priority: float = 0, *more: Limiter) -> None:
        self.priority = limiter.priority_for(priority)
        self._pools = (*limiter.pools(), *more)
        self._held = False

    async def take(self) -> None:
        if not self._held:
            await _acquire(self._pools, self.priority)
            self._held = True
            self.priority = BEGUN

    def take_if_free(self) -> bool:
        with lock:
            self._held = self._held or slots.take(Ticket((-self.priority, 0), self._pools))
            return self._held

    def release(self) -> None:
        with lock:
            if self._held:
                self._held = False
                _release(self._pools)

    async def release_and_await(self, value: Any) -> Any:
        """Return `value`. If it is awaitable, free the slot first, as it may need other agents."""
        if inspect.isawaitable(value):
            self.release()
            return await value
        return value

    @property
    def overdrawn(self) -> bool:
        """True if a limit has been lowered below the number of slots in use."""
        return any(pool.in_use > pool.size for pool in slots.with_ancestors(self._pools))


def resize(pool: SlotPool, size: float) -> None:
    with lock:
        pool.size = size
        wake(slots.detach(pool))


def wake(admitted: Iterable[Ticket]) -> None:
    for ticket in admitted:
        assert isinstance(ticket, _WaitingTicket)
        ticket.wakeup.fire()


async def _acquire(pools: tuple[SlotPool, ...], priority: float) -> None:
    with lock:
        rank = -priority, next(_arrivals)
        if slots.take(Ticket(rank, pools)):
            return
        waiter = _WaitingTicket(rank, pools)
        slots.wait(waiter)
    try:
        await waiter.wakeup.wait()
    except BaseException:
        with lock:
            waiter.waiting = False
            if waiter.wakeup.fired:
                _release(pools)
        raise


def _release(pools: tuple[SlotPool, ...]) -> None:
    with lock:
        wake(slots.release(pools))
