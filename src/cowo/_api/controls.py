"""`cowo.limiter` and `cowo.spent`: the user's handles on the current runtime."""

import math
from typing import TypeVar

from cowo._checks import require_concurrency
from cowo._errors import InvalidArgument
from cowo._runtime.runtime import current_runtime
from cowo._usage import Limit, Price, Usage

Wanted = TypeVar("Wanted", bound=float | None)


class GlobalLimiter:
    """The limit on turns that no explicit `concurrency` covers."""

    __slots__ = ()

    @property
    def limit(self) -> int:
        """Takes effect at once, from any thread. 0 pauses; lowering interrupts nothing."""
        return int(current_runtime().limiter.limit)

    @limit.setter
    def limit(self, limit: int) -> None:
        runtime = current_runtime()
        wanted = require_concurrency(limit, "limiter.limit")
        runtime.limiter.limit = within_ceiling("concurrency", wanted)
        runtime.announce_concurrency()

    @property
    def running(self) -> int:
        return current_runtime().limiter.in_use

    def __repr__(self) -> str:
        return f"<limiter: {self.running} of {self.limit} running>"


class Spent:
    """All that this process has spent, and its caps."""

    __slots__ = ()

    def spent(self) -> int:
        """Input plus output tokens, failed turns included."""
        return self.usage.total

    def remaining(self) -> float:
        return current_runtime().budget.remaining()

    def usd(self) -> float | None:
        """An estimate at list prices. None if a model with no known price was used."""
        budget = current_runtime().budget
        with budget.lock:
            return budget.ledger.usd()

    def remaining_usd(self) -> float:
        return current_runtime().budget.remaining_usd()

    @property
    def usage(self) -> Usage:
        return current_runtime().budget.ledger.usage

    @property
    def by_model(self) -> dict[str, Usage]:
        return dict(current_runtime().budget.ledger.by_model)

    @property
    def by_label(self) -> dict[str, Usage]:
        return dict(current_runtime().budget.ledger.by_label)

    @property
    def total(self) -> int | None:
        """The cap in tokens, or None."""
        return current_runtime().budget.cap

    @total.setter
    def total(self, tokens: float | None) -> None:
        runtime, cap = current_runtime(), within_ceiling("tokens", _cap("spent.total", tokens))
        runtime.budget.set_caps(None if cap is None else int(cap), runtime.budget.cap_usd)
        runtime.announce_limit("tokens", cap)

    @property
    def total_usd(self) -> float | None:
        """The cap in dollars, or None."""
        return current_runtime().budget.cap_usd

    @total_usd.setter
    def total_usd(self, usd: float | None) -> None:
        runtime, cap = current_runtime(), within_ceiling("usd", _cap("spent.total_usd", usd))
        runtime.budget.set_caps(runtime.budget.cap, cap)
        runtime.announce_limit("usd", cap)

    def set_price(
        self, model: str, *, input: float, output: float, cached: float | None = None
    ) -> None:
        """Price a model, in USD per million tokens."""
        rates = {"input": input, "cached": input if cached is None else cached, "output": output}
        for name, rate in rates.items():
            if _cap(name, rate) is None:
                raise InvalidArgument(f"{name} must be a finite price, not {rate!r}")
        budget = current_runtime().budget
        with budget.lock:
            budget.ledger.set_price(model, Price(**rates))

    def __repr__(self) -> str:
        cap = "" if self.total is None else f" of {self.total:,}"
        return f"<spent: {self.spent():,}{cap} tokens>"


def within_ceiling(limit: Limit, wanted: Wanted) -> Wanted | float:
    """A program cannot go above what its operator set, on the command line or from outside."""
    runs = list(current_runtime().runs)
    ceiling = min((run.controls.ceilings.get(limit, math.inf) for run in runs), default=math.inf)
    return ceiling if ceiling < (math.inf if wanted is None else wanted) else wanted


def _cap(name: str, value: object) -> float | None:
    if value is None or value == math.inf:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise InvalidArgument(f"{name} must be a number, 0 or more, or None, not {value!r}")
    return value


limiter = GlobalLimiter()
spent = Spent()
