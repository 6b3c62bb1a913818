"""Letting coroutines on any thread wait until their model requests may be sent.

`Machine` grants, holds or refuses each request. This module adds the lock, the clock and the
waiting. A turn is an agent's work on one prompt, and a slot is its place in a concurrency limit.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import anyio

from cowo._admission import slots
from cowo._admission.accounts import Account, BudgetRequest, Turn
from cowo._admission.limiter import Slot, lock, wake
from cowo._admission.machine import Machine
from cowo._backend import Ask
from cowo._concurrency.wakeup import Wakeup

# Waits are short, as a suspended laptop stops the loop's clock but not the provider's.
_LONGEST_NAP = 30


@dataclass(slots=True)
class _HeldRequest:
    slots: Sequence[Slot]
    wakeup: Wakeup = field(default_factory=Wakeup)


class Admission:
    def __init__(self) -> None:
        self._machine = Machine()
        self.account = self._machine.account
        self.throttle = self._machine.throttle
        self._waiters: dict[BudgetRequest, _HeldRequest] = {}
        self._closed: set[Account] = set()

    @contextlib.contextmanager
    def machine(self) -> Iterator[Machine]:
        """Lock the machine and yield it. Its decisions are acted on at the end of the block."""
        with lock:
            self._machine.set_time(time.time())
            try:
                yield self._machine
            finally:
                self._act()

    def set_caps(self, account: Account, tokens: int | None, usd: float | None) -> None:
        with self.machine() as machine:
            if usd is not None:
                asked = (request.ask.model for request in account.in_flight)
                for model in {*account.ledger.by_model, *asked}:
                    if refusal := machine.unpriced(model):
                        raise refusal
            account.cap = tokens
            account.cap_usd = usd
            machine.limits_changed()

    async def admit(
        self,
        turn: Turn,
        ask: Ask,
        places: Sequence[Slot],
        check: Callable[[], None] = lambda: None,
        replacing: BudgetRequest | None = None,
    ) -> BudgetRequest:
        """Wait until the request is granted and the turn has its slots, or raise.

        A turn gives up its slots while it is held. `check` may raise after each wait.
        """
        while True:
            with self.machine() as machine:
                request = machine.ask(turn, ask, replacing)
                replacing = None
                is_held = not (request.granted or request.refusal)
                if is_held:
                    self._waiters[request] = _HeldRequest(places)
            try:
                if is_held:
                    await self._hold(request)
                if request.refusal:
                    raise request.refusal
                check()
                if all(place.take_if_free() for place in places):
                    return request
            except BaseException:
                self._withdraw(request)
                raise
            self._withdraw(request, resting=True)
            for place in places:
                await place.take()

    async def _hold(self, request: BudgetRequest) -> None:
        with lock:
            if (waiter := self._waiters.get(request)) and not request.turn.in_flight:
                for slot in waiter.slots:
                    slot.release()
        while waiter:
            until_open = self.throttle.closed_until - time.time()
            with anyio.move_on_after(until_open if 0 < until_open < _LONGEST_NAP else _LONGEST_NAP):
                await waiter.wakeup.wait()
            with self.machine():  # Entering updates the time, which may end a back-off.
                waiter.wakeup = Wakeup()
            waiter = self._waiters.get(request)

    def _withdraw(self, request: BudgetRequest, *, resting: bool = False) -> None:
        with self.machine() as machine:
            self._waiters.pop(request, None)
            request.turn.resting |= resting
            machine.withdraw(request)

    def _act(self) -> None:
        machine = self._machine
        while machine.decided:
            request = machine.decided.pop(0)
            if waiter := self._waiters.pop(request, None):
                if request.granted:  # Take the slots back before new work can get them.
                    all(slot.take_if_free() for slot in waiter.slots)
                waiter.wakeup.fire()
        # An account that holds requests takes no new work, which would only set up and then wait.
        if machine.holding != self._closed:
            opened = self._closed - machine.holding
            self._closed = set(machine.holding)
            for account in (*opened, *self._closed):
                account.slots.takes_new_work = account in opened
            wake(slots.review([account.slots for account in opened]))
