"""Pausing or slowing a run from outside its code, as `cowo pause` and `cowo set` do.

A slot is a place in a concurrency limit. A run is held if it is paused or its concurrency is 0.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator

from cowo._admission import scopes
from cowo._admission.limiter import Limiter
from cowo._admission.slots import BEGUN, SlotPool
from cowo._usage import Limit


class RunControls:
    def __init__(
        self, shared: Limiter, budget: SlotPool, announce: Callable[[Limit, float | None], None]
    ) -> None:
        self.paused = False
        self.unless_paused = Limiter(math.inf)
        self.budget = budget
        """The pool that admits no new work while the process's budget holds requests back."""
        self.ceilings: dict[Limit, float] = {}
        """The limits set from outside. The run's own code can go below these, and not above."""
        self.turns = Limiter(math.inf)
        """The ceiling on concurrency, over all the run's graphs together.

        Its slots are taken and given back on the backend's own loop, which user code cannot block.
        """
        self.default = _AgentLimiter(shared, self)
        self._limiters = [shared]
        self._before_hold: dict[Limiter, float] = {}
        self._ceiling_before_hold: float | None = None
        self._announce = announce
        self._announced: float | None = None
        self._lock = threading.RLock()

    @property
    def concurrency(self) -> float:
        """The concurrency limit of the graph, or block, that began last."""
        return self._limiters[-1].root.limit

    @property
    def held(self) -> bool:
        """True if no turn can start, because of a pause or a concurrency of 0."""
        return self.paused or not self.concurrency

    def governs(self, limiter: Limiter) -> bool:
        return isinstance(limiter, _AgentLimiter) and limiter.controls is self

    @contextlib.contextmanager
    def governing(self, limiter: Limiter) -> Iterator[Limiter]:
        """Put `limiter` under these controls, and yield the limiter to use in its place."""
        with self._lock:
            if limiter.root is limiter:
                self._impose(
                    limiter, min(limiter.limit, self.ceilings.get("concurrency", math.inf))
                )
            self._limiters.append(limiter)
            self.announce_concurrency()
        try:
            yield _AgentLimiter(limiter, self)
        finally:
            with self._lock:
                self._limiters.remove(limiter)
                self.announce_concurrency()

    def announce_concurrency(self) -> None:
        if (limit := self.concurrency) != self._announced:
            self._announced = limit
            self._announce("concurrency", limit)

    def set_concurrency(self, limit: int) -> None:
        with self._lock:
            self._ceiling_before_hold = (
                self.ceilings.get("concurrency") or self._ceiling_before_hold
            )
            self.ceilings["concurrency"] = limit
            self.turns.limit = limit
            for limiter in self._limiters:
                self._impose(limiter.root, limit)
            self.announce_concurrency()

    def lift_hold(self) -> None:
        """End a pause, and give every limit of 0 what it had before, or else 1."""
        with self._lock:
            if self.ceilings.get("concurrency") == 0:
                del self.ceilings["concurrency"]
                if self._ceiling_before_hold:
                    self.ceilings["concurrency"] = self._ceiling_before_hold
            ceiling = self.ceilings.get("concurrency", math.inf)
            self.turns.limit = ceiling
            for root in [limiter.root for limiter in self._limiters]:
                root.limit = root.limit or min(self._before_hold.get(root, 1), ceiling)
            self._before_hold.clear()
            self.announce_concurrency()
            self.set_paused(False)

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            if paused != self.paused:
                self.paused = paused
                self._announce("pause", 0 if paused else None)
                self.unless_paused.limit = 0 if paused else math.inf

    def drop_outside_holds(self) -> None:
        """Undo a pause or a concurrency of 0 that a command set, as the run has been cancelled.

        A limit of 0 that the program set stays, since it holds the process's other runs too.
        """
        with self._lock:
            self.set_paused(False)
            self.turns.limit = self.turns.limit or 1
            for root, limit in self._before_hold.items():
                root.limit = root.limit or limit

    def _impose(self, root: Limiter, limit: float) -> None:
        if root.limit and not limit:
            self._before_hold[root] = root.limit
        root.limit = limit


class _AgentLimiter(Limiter):
    """A limiter that gives agents its parent's slots, subject to a pause and to their `Limits`."""

    def __init__(self, parent: Limiter, controls: RunControls) -> None:
        super().__init__(None, parent)
        self.controls = controls

    @property
    def limit(self) -> float:
        return 0 if self.controls.paused else self.root.limit

    @limit.setter
    def limit(self, limit: float) -> None:
        self.root.limit = limit

    def pools(self) -> tuple[SlotPool, ...]:
        return self, self.controls.unless_paused, self.controls.budget, *scopes.current_pools()

    def priority_for(self, wanted: float) -> float:
        return BEGUN if scopes.wait_for_agents() else wanted
