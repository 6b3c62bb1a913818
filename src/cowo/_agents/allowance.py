"""What a turn on another machine may spend without asking."""

import math

from cowo._admission.forecast import Reservation
from cowo._admission.ledger import Ledger
from cowo._agents.job import Job
from cowo._backend import Allowance
from cowo._usage import Price, Usage


def allowance_for(job: Job, reservation: Reservation) -> Allowance:
    budget, cap = job.scope.run.runtime.budget, job.options.max_tokens
    with budget.lock:
        share = budget.renew_share(reservation)
        return Allowance(
            seconds=None if job.time_left == math.inf else job.time_left,
            max_tokens=cap - job.task.own_tokens if cap else None,
            tokens=None if budget.cap is None else int(share.tokens),
            usd=None if budget.cap_usd is None else share.usd,
            price=None if budget.cap_usd is None else _rates(budget.ledger, reservation),
            ample=budget.is_ample(),
        )


def _rates(ledger: Ledger, reservation: Reservation) -> Price:
    """For a request of the turn's size, as list prices rise with it."""
    size = max(1, reservation.last.input if reservation.last else 0)
    uncached, cached, answered = (
        (ledger.price(reservation.model, usage) or 0) / size * 1e6
        for usage in (Usage(size), Usage(size, cached=size), Usage(size, output=size))
    )
    return Price(input=uncached, cached=cached, output=answered - uncached)
