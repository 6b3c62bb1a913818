"""Deciding who gets the next free slot, which is a place in a concurrency limit.

A pool is one such limit, and a ticket is a request for a slot. There is no I/O here: each change
returns the tickets that it lets in.

A ticket takes one slot in each of several pools, all at once or not at all, so that waiting
for one limit never uses up another. It waits in the queue of a pool that has no room for it.
Of the tickets for the same pools only the best is in such a queue, and the rest are lined up
behind it, so a long line costs nothing while it waits.
"""

import heapq
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

BEGUN = math.inf
"""The priority of work that has had a slot before. It goes ahead of all new work."""


class SlotPool:
    """A set of `size` slots. Taking one also takes a slot of the parent pool."""

    def __init__(self, size: float = math.inf, parent: "SlotPool | None" = None) -> None:
        self.size = size
        self.parent = parent
        self.in_use = 0
        self.takes_new_work = True
        self.queue: list[Ticket] = []
        self.lines: dict[tuple[SlotPool, ...], list[Ticket]] = {}

    def admits(self, ticket: "Ticket") -> bool:
        return self.in_use + 1 <= self.size and (self.takes_new_work or ticket.rank[0] == -BEGUN)


@dataclass(order=True, slots=True)
class Ticket:
    """One request for a slot."""

    rank: tuple[float, int]
    """The sort key: the negative of the ticket's priority, then its order of arrival."""
    pools: tuple[SlotPool, ...] = field(compare=False)
    waiting: bool = field(default=False, compare=False)
    queued: bool = field(default=False, compare=False)


def with_ancestors(pools: Iterable[SlotPool | None]) -> list[SlotPool]:
    found = []
    for pool in pools:
        while pool:
            found.append(pool)
            pool = pool.parent
    return found


def take(ticket: Ticket) -> bool:
    """Take a slot in each of the ticket's pools, or return False if one has no room."""
    return _take_or_find_full(ticket) is None


def wait(ticket: Ticket) -> None:
    """Queue a ticket that `take` has refused. To give up, set its `waiting` to False."""
    line = ticket.pools[0].lines.setdefault(ticket.pools, [])
    heapq.heappush(line, ticket)
    ticket.waiting = True
    if line[0] is ticket:
        _enqueue(ticket, next(p for p in with_ancestors(ticket.pools) if not p.admits(ticket)))


def release(pools: Iterable[SlotPool]) -> list[Ticket]:
    freed = with_ancestors(pools)
    for pool in freed:
        pool.in_use -= 1
    return review(freed)


def review(pools: Collection[SlotPool]) -> list[Ticket]:
    """Admit and return the waiting tickets that fit, now that `pools` have gained room."""
    admitted = []
    while ready := [pool for pool in pools if pool.queue and pool.admits(pool.queue[0])]:
        pool = min(ready, key=lambda pool: pool.queue[0])
        ticket = heapq.heappop(pool.queue)
        ticket.queued = False
        if ticket.waiting:
            if full := _take_or_find_full(ticket):
                _enqueue(ticket, full)
                continue
            ticket.waiting = False
            admitted.append(ticket)
        if (follower := _first_in_line(ticket.pools)) and not follower.queued:
            _enqueue(follower, pool)
    return admitted


def detach(pool: SlotPool) -> list[Ticket]:
    """Make a pool, with the slots that it has given out, independent of its parent."""
    ancestors = with_ancestors([pool.parent])
    pool.parent = None
    for ancestor in ancestors:
        ancestor.in_use -= pool.in_use
        queue = ancestor.queue
        ancestor.queue = []
        for ticket in queue:
            _enqueue(ticket, pool if pool in with_ancestors(ticket.pools) else ancestor)
    return review([pool, *ancestors])


def _take_or_find_full(ticket: Ticket) -> SlotPool | None:
    pools = with_ancestors(ticket.pools)
    for pool in pools:
        if not pool.admits(ticket):
            return pool
    for pool in pools:
        pool.in_use += 1
    return None


def _enqueue(ticket: Ticket, pool: SlotPool) -> None:
    ticket.queued = True
    heapq.heappush(pool.queue, ticket)


def _first_in_line(pools: tuple[SlotPool, ...]) -> Ticket | None:
    lines = pools[0].lines
    line = lines.get(pools, [])
    while line and not line[0].waiting:
        heapq.heappop(line)
    if not line:
        lines.pop(pools, None)
    return line[0] if line else None
