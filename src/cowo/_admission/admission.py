"""The admission machine, shared by any threads and loops."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import anyio

from cowo._admission import slots
from cowo._admission.accounts import Account, Request, Turn
from cowo._admission.limiter import Slot, lock, wake
from cowo._admission.machine import Machine
from cowo._backend import Ask
from cowo._concurrency.wakeup import Wakeup

# A suspended laptop stops the loop's clock, but not the provider's.
_LONGEST_NAP = 30


@dataclass(slots=True)
class _Waiter:
    slots: Sequence[Slot]
    wakeup: Wakeup = field(default_factory=Wakeup)


class Admission:
    def __init__(self) -> None:
        self._machine = Machine()
        self.account, self.throttle = self._machine.account, self._machine.throttle
        self._waiters: dict[Request, _Waiter] = {}
        self._closed: set[Account] = set()

    @contextlib.contextmanager
    def machine(self) -> Iterator[Machine]:
        """For sending events. What they decide is acted on at the end of the block."""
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
            account.cap, account.cap_usd = tokens, usd
            machine.limits_changed()

    async def admit(
        self,
        turn: Turn,
        ask: Ask,
        places: Sequence[Slot],
        check: Callable[[], None] = lambda: None,
        replacing: Request | None = None,
    ) -> Request:
        """Wait until the request is granted and the turn has its slots, or raise.

        A turn gives up its slots while it is held. `check` may raise after each wait.
        """
        while True:
            with self.machine() as machine:
                request = machine.ask(turn, ask, replacing)
                replacing = None
                if is_held := not (request.granted or request.refusal):
                    self._waiters[request] = _Waiter(places)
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

    async def _hold(self, request: Request) -> None:
        with lock:
            if (waiter := self._waiters.get(request)) and not request.turn.in_flight:
                for place in waiter.slots:
                    place.release()
        while waiter:
            until_open = self.throttle.closed_until - time.time()
            with anyio.move_on_after(until_open if 0 < until_open < _LONGEST_NAP else _LONGEST_NAP):
                await waiter.wakeup.wait()
            with self.machine():  # It only tells the time.
                waiter.wakeup = Wakeup()
            waiter = self._waiters.get(request)

    def _withdraw(self, request: Request, *, resting: bool = False) -> None:
        with self.machine() as machine:
            self._waiters.pop(request, None)
            request.turn.resting |= resting
            machine.withdraw(request)

    def _act(self) -> None:
        machine = self._machine
        while machine.decided:
            request = machine.decided.pop(0)
            if waiter := self._waiters.pop(request, None):
                if request.granted:  # Now, before new work is let in to take them.
                    all(place.take_if_free() for place in waiter.slots)
                waiter.wakeup.fire()
        # New work would only join those that are held, having first paid to set itself up.
        if machine.holding != self._closed:
            opened, self._closed = self._closed - machine.holding, set(machine.holding)
            for account in (*opened, *self._closed):
                account.slots.takes_new_work = account in opened
            wake(slots.review([account.slots for account in opened]))
