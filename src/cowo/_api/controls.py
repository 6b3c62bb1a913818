"""`cowo.limiter`, `cowo.spent` and `cowo.Limits`, which read and set concurrency and budgets.

Concurrency counts turns. A turn is one prompt to an agent and all the work up to its answer.
"""

import math
from typing import Self, TypeVar

from cowo._admission import scopes
from cowo._admission.accounts import Account
from cowo._admission.limiter import lock, resize
from cowo._checks import flag, positive, require_concurrency
from cowo._errors import BudgetExceeded, InvalidArgument
from cowo._public import public
from cowo._runtime import settings
from cowo._runtime.runtime import current_runtime
from cowo._usage import Limit, Price, Usage

Wanted = TypeVar("Wanted", bound=float | None)


class GlobalLimiter:
    """The process's default limit on how many turns run at once.

    The `concurrency` of a graph or of `cowo.run` replaces this limit for the work inside. The
    `concurrency` of a `Limits` applies in addition to it.
    """

    __slots__ = ()

    @property
    def limit(self) -> int:
        """The most turns that run at once.

        A change takes effect at once, from any thread. 0 pauses; lowering interrupts nothing.
        """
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
    """The spending and the caps of the whole process, or of one `Limits`."""

    __slots__ = ("_own",)

    def __init__(self, account: Account | None = None) -> None:
        self._own = account

    def spent(self) -> int:
        """Return the number of input and output tokens used, failed turns included."""
        return self.usage.total

    def remaining(self) -> float:
        return self._account.remaining()

    def usd(self) -> float | None:
        """Return the dollars spent, or None if a model with no known price was used.

        List prices apply, except where you have called `set_price`.
        """
        ledger = self._account.ledger
        for model in self.by_model:
            # This loads the price list before the lock is taken.
            ledger.price(model, Usage(input=1))
        with lock:
            return ledger.usd()

    def remaining_usd(self) -> float:
        with lock:
            return self._account.remaining_usd()

    @property
    def usage(self) -> Usage:
        return self._account.ledger.usage

    @property
    def by_model(self) -> dict[str, Usage]:
        return dict(self._account.ledger.by_model)

    @property
    def by_label(self) -> dict[str, Usage]:
        return dict(self._account.ledger.by_label)

    @property
    def total(self) -> int | None:
        """The cap in tokens, or None."""
        return self._account.cap

    @total.setter
    def total(self, tokens: float | None) -> None:
        cap = _cap("spent.total", tokens)
        cap = cap if self._own else within_ceiling("tokens", cap)
        self._set_caps(None if cap is None else int(cap), self.total_usd)
        if not self._own:
            current_runtime().announce_limit("tokens", cap)

    @property
    def total_usd(self) -> float | None:
        """The cap in dollars, or None."""
        return self._account.cap_usd

    @total_usd.setter
    def total_usd(self, usd: float | None) -> None:
        cap = _cap("spent.total_usd", usd)
        cap = cap if self._own else within_ceiling("usd", cap)
        self._set_caps(self.total, cap)
        if not self._own:
            current_runtime().announce_limit("usd", cap)

    @property
    def strict(self) -> bool:
        """True if each request reserves the most that it can cost, so that no cap is passed."""
        return self._account.strict

    @strict.setter
    def strict(self, strict: bool) -> None:
        flag("spent.strict", strict)
        runtime = current_runtime()
        with runtime.admission.machine() as machine:
            self._account.strict = strict or (runtime.stays_strict and not self._own)
            machine.limits_changed()

    def set_price(
        self,
        model: str,
        *,
        input: float,
        output: float,
        cached: float | None = None,
        cache_write: float | None = None,
    ) -> None:
        """Price a model for the whole process, in USD per million tokens at the standard tier."""
        rates = {"input": input, "output": output}
        rates["cached"] = input if cached is None else cached
        rates["cache_write"] = input if cache_write is None else cache_write
        for name, rate in rates.items():
            if _cap(name, rate) is None:
                raise InvalidArgument(f"{name} must be a finite price, not {rate!r}")
        with current_runtime().admission.machine() as machine:
            machine.account.ledger.set_price(model, Price(**rates))
            machine.limits_changed()

    def set_largest_request(self, model: str, *, input: int, output: int) -> None:
        """State, for the whole process, the most tokens that a model can bill for one request."""
        positive("input", input)
        positive("output", output)
        with current_runtime().admission.machine() as machine:
            machine.maxima[model] = Usage(input, output=output, cache_write=input)
            machine.limits_changed()

    def __repr__(self) -> str:
        cap = "" if self.total is None else f" of {self.total:,}"
        return f"<spent: {self.spent():,}{cap} tokens>"

    @property
    def _account(self) -> Account:
        return self._own or current_runtime().budget

    def _set_caps(self, tokens: int | None, usd: float | None) -> None:
        current_runtime().admission.set_caps(self._account, tokens, usd)


@public
class Limits:
    """A budget and a concurrency for the agents that are started inside `with limits:`.

    It can be entered any number of times, in any tasks and threads. The process's own limits
    apply as well.
    """

    __slots__ = ("_account", "_spent")

    def __init__(self, *, budget: int | str | None = None, concurrency: int | None = None) -> None:
        self._account = Account()
        self._spent = Spent(self._account)
        self.budget = budget
        self.concurrency = concurrency

    @property
    def spent(self) -> Spent:
        return self._spent

    @property
    def budget(self) -> int | str | None:
        """The cap, in tokens or in dollars such as "5usd". Setting it replaces both caps."""
        usd = self._account.cap_usd
        return self._account.cap if usd is None else f"{usd:.10g}usd"

    @budget.setter
    def budget(self, budget: int | str | None) -> None:
        caps = (None, None) if budget is None else settings.parse_budget(str(budget), "budget")
        self._spent._set_caps(*caps)

    @property
    def concurrency(self) -> int | None:
        """The most turns that run at once inside these limits, or None for no limit.

        A change takes effect at once, from any thread. 0 pauses; lowering interrupts nothing.
        """
        size = self._account.slots.size
        return None if size == math.inf else int(size)

    @concurrency.setter
    def concurrency(self, limit: int | None) -> None:
        resize(self._account.slots, math.inf if limit is None else require_concurrency(limit))

    def __enter__(self) -> Self:
        self._account.ledger.prices = current_runtime().budget.ledger.prices
        scopes.enter(self._account)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        scopes.leave(self._account)
        if self._account not in scopes.current_accounts():
            _contain(error, self._account)

    def __repr__(self) -> str:
        return f"Limits(budget={self.budget!r}, concurrency={self.concurrency!r})"


def _contain(error: BaseException | None, account: Account) -> None:
    """Mark the account's own `BudgetExceeded` as an ordinary failure once it leaves the block.

    Work outside the exhausted `Limits` can then go on.
    """
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            _contain(member, account)
    elif isinstance(error, BudgetExceeded) and error.account_id == id(account):
        error.stops_others = False


def within_ceiling(limit: Limit, wanted: Wanted) -> Wanted | float:
    """Return `wanted`, lowered to any limit that the operator set with a flag or `cowo set`."""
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
