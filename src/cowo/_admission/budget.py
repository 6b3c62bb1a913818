"""Keeping spend under a cap.

A turn is admitted when the cap covers what it and all running turns are still expected to cost,
and is stopped between two requests when the cap no longer covers the next one: for good, or until
the other turns have shown what they cost. A request in flight is left to finish, since cutting it
off would be paid for and never reported.

A turn on another machine cannot be stopped in time from here. It is given a share, which counts as
reserved, and stops by itself when that runs out.
"""

import math
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from cowo._admission.forecast import Cost, Forecast, Reservation, cheapest_after
from cowo._admission.ledger import Ledger
from cowo._concurrency.wakeup import Wakeup
from cowo._errors import BudgetExceeded, CowoError, InvalidArgument, Postponed
from cowo._usage import Usage

# How much of what is free the running turns divide. The rest is for turns that have yet to come.
_SHARED_OUT = 1 / 4


@dataclass(eq=False, slots=True)
class _Waiter:
    reservation: Reservation
    wakeup: Wakeup
    refusal: CowoError | None = None


class Budget:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.ledger = Ledger()
        self.cap: int | None = None
        self.cap_usd: float | None = None
        self._forecast = Forecast()
        self._running: set[Reservation] = set()
        self._aside: set[Reservation] = set()
        """Turns that have begun, and wait for a tool without a reservation."""
        self._unbilled: set[Reservation] = set()
        self._waiting: deque[_Waiter] = deque()

    def set_caps(self, tokens: int | None, usd: float | None) -> None:
        with self.lock:
            if usd is not None:
                for model in {
                    *self.ledger.by_model,
                    *(reservation.model for reservation in self._running),
                }:
                    if refusal := self._unpriced(model):
                        raise refusal
            if _is_cut(self.cap, tokens) or _is_cut(self.cap_usd, usd):
                for reservation in self._running:
                    reservation.share = None  # Its next bill brings it one that fits.
            self.cap, self.cap_usd = tokens, usd
            self._review()

    def remaining(self) -> float:
        return math.inf if self.cap is None else max(0, self.cap - self.ledger.usage.total)

    def remaining_usd(self) -> float:
        if self.cap_usd is None:
            return math.inf
        with self.lock:
            spent = self.ledger.usd()
        return 0.0 if spent is None else max(0.0, self.cap_usd - spent)

    async def reserve(self, reservation: Reservation) -> None:
        waiter = _Waiter(reservation, Wakeup())
        with self.lock:
            if reservation.begun or reservation.last:  # A turn that is under way goes first.
                self._waiting.appendleft(waiter)
            else:
                self._waiting.append(waiter)
            self._admit()
        try:
            await waiter.wakeup.wait()
        except BaseException:
            with self.lock:
                if not waiter.wakeup.fired:
                    self._waiting.remove(waiter)
                self.release(reservation)
            raise
        if waiter.refusal:
            raise waiter.refusal

    def readmit(self, reservation: Reservation) -> bool:
        """Whether a turn that has been queued may start now."""
        with self.lock:
            others = list(self._spending_beside(reservation))
            if self._refusal(reservation) or not self._has_room(reservation, others):
                return False
            self._running.add(reservation)
            reservation.queued = False
            return True

    def renew_share(self, reservation: Reservation) -> Cost:
        """As far as the other turns leave room: its reservation, and a part of what is free."""
        with self.lock:
            part = _SHARED_OUT / max(1, len(self._running))

            def portion(free: float, needed: float, held: float) -> float:
                wanted = needed + (free - needed) * part
                return 0 if free == math.inf else max(held, min(wanted, free))

            free = self._left_after(map(self._committed, self._spending_beside(reservation)))
            needed = self._cost(reservation, self._forecast.rest_of_turn(reservation))
            tokens, usd = map(portion, free, needed, reservation.share or Cost())
            reservation.share = Cost(
                int(tokens), usd
            )  # Fractions would add up to a hair over the cap.
            return reservation.share

    def is_ample(self) -> bool:
        """Whether what is left would cover the running turns twice over."""
        with self.lock:
            return self._covers(map(self._reserved, [*self._running] * 2))

    def charge(
        self, reservation: Reservation, model: str, label: str, usage: Usage, *, more: bool
    ) -> None:
        with self.lock:
            self.ledger.add(model, label, usage)
            self._unbilled.discard(reservation)
            self._forecast.learn_request(reservation, usage)
            reservation.between_requests = more
            if share := reservation.share:
                tokens, usd = self._cost(reservation, usage)
                reservation.share = Cost(max(0, share.tokens - tokens), max(0, share.usd - usd))
            others = self._spending_beside(reservation)
            if not more:
                self._forecast.learn_turn(reservation)
            elif not self._covers(
                [self._cost(reservation, self._forecast.next_request(reservation))]
            ):
                self._stop(reservation, self._exceeded())
            elif not self._covers(map(self._committed, chain([reservation], others))):
                self._stop(
                    reservation, Postponed("other turns may need what is left of the budget")
                )
            self._review()

    def expect_bill(self, reservation: Reservation) -> None:
        """Count a request that has been made but not yet reported, reserved or not."""
        with self.lock:
            self._unbilled.add(reservation)

    def release(self, reservation: Reservation) -> None:
        with self.lock:
            if reservation in self._running:
                self._running.remove(reservation)
                self._aside.add(reservation)
            self._admit()

    def close(self, reservation: Reservation) -> None:
        with self.lock:
            for reservations in (self._running, self._aside, self._unbilled):
                reservations.discard(reservation)
            self._admit()

    def _review(self) -> None:
        if not self.remaining() or not self.remaining_usd():
            for reservation in [
                reservation for reservation in self._running if reservation.between_requests
            ]:
                self._stop(reservation, self._exceeded())
        self._admit()

    def _stop(self, reservation: Reservation, reason: CowoError) -> None:
        self._running.discard(reservation)
        reservation.stop(reason)

    def _admit(self) -> None:
        while self._waiting:
            waiter = self._waiting[0]
            reservation = waiter.reservation
            if refusal := self._refusal(reservation):
                waiter.refusal = refusal
            elif self._has_room(reservation, self._running):
                self._running.add(reservation)
                self._aside.discard(reservation)
                reservation.begun = True
            else:
                return
            self._waiting.popleft().wakeup.fire()

    @property
    def _is_capped(self) -> bool:
        return self.cap is not None or self.cap_usd is not None

    def _refusal(self, reservation: Reservation) -> CowoError | None:
        if not self._is_capped:
            return None
        if self.cap_usd is not None and (refusal := self._unpriced(reservation.model)):
            return refusal
        least = self._cost(reservation, self._forecast.at_least(reservation))
        owed = (self._cost(each, cheapest_after(each.last)) for each in self._ahead_of(reservation))
        return None if self._covers(chain([least], owed)) else self._exceeded()

    def _ahead_of(self, reservation: Reservation) -> Iterable[Reservation]:
        """A new turn must leave enough for those in a tool, which may be waiting for it."""
        return () if reservation.begun or reservation.last else self._aside

    def _has_room(self, reservation: Reservation, others: Collection[Reservation]) -> bool:
        reservations = chain([reservation], others, self._ahead_of(reservation))
        return not others or self._covers(map(self._reserved, reservations))

    def _spending_beside(self, reservation: Reservation) -> Iterator[Reservation]:
        return (other for other in self._running if other is not reservation and not other.queued)

    def _reserved(self, reservation: Reservation) -> Cost:
        expected = self._cost(reservation, self._forecast.rest_of_turn(reservation))
        return Cost(*map(max, expected, reservation.share)) if reservation.share else expected

    def _committed(self, reservation: Reservation) -> Cost:
        """What it can spend before it could next be stopped."""
        return reservation.share or self._cost(
            reservation, self._forecast.next_request(reservation)
        )

    def _cost(self, reservation: Reservation, usage: Usage) -> Cost:
        usd = None if self.cap_usd is None else self.ledger.price(reservation.model, usage)
        return Cost(usage.total, usd or 0)

    def _left_after(self, costs: Iterable[Cost]) -> Cost:
        unbilled = (self._cost(each, self._forecast.next_request(each)) for each in self._unbilled)
        tokens, usd = self.remaining(), self.remaining_usd()
        for cost in chain(costs, unbilled):
            tokens, usd = tokens - cost.tokens, usd - cost.usd
        return Cost(tokens, usd)

    def _covers(self, costs: Iterable[Cost]) -> bool:
        if not self._is_capped:
            return True
        left = self._left_after(costs)
        return left.tokens >= 0 and left.usd >= -1e-9 and self.remaining_usd() > 0

    def _unpriced(self, model: str) -> InvalidArgument | None:
        if self.ledger.price(model, Usage(input=1)) is not None:
            return None
        return InvalidArgument(
            f"a cap in USD needs a price for the model {model!r}: give one with "
            f"cowo.spent.set_price({model!r}, input=..., output=...), or cap tokens instead"
        )

    def _exceeded(self) -> BudgetExceeded:
        caps = []
        if self.cap is not None:
            caps.append(f"{self.ledger.usage.total:,} of {self.cap:,} tokens")
        if self.cap_usd is not None:
            usd = self.ledger.usd()
            caps.append(f"{'an unknown part' if usd is None else f'${usd:.4f}'} of ${self.cap_usd}")
        return BudgetExceeded(
            f"the budget cannot pay for another request: {' and '.join(caps)} spent"
        )


def _is_cut(old_cap: float | None, new_cap: float | None) -> bool:
    return new_cap is not None and (old_cap is None or new_cap < old_cap)
