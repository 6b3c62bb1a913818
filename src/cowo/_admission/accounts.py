"""The state that the admission machine works on: accounts, their turns, and their requests."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from cowo._admission.forecast import Forecast
from cowo._admission.ledger import Ledger
from cowo._admission.slots import Pool
from cowo._backend import Ask
from cowo._errors import BudgetExceeded, CowoError, TokenCapExceeded
from cowo._usage import Usage


class Cost(NamedTuple):
    """An amount in both units of a cap. Dollars are 0 where no cap needs them."""

    tokens: float = 0
    usd: float = 0


class Account:
    """A ledger with caps: the process's own, that of a `Limits`, or one agent's."""

    def __init__(self, ledger: Ledger | None = None) -> None:
        self.ledger = ledger or Ledger()
        self.cap: int | None = None
        self.cap_usd: float | None = None
        self.strict = False
        self.name: str | None = None
        """What its bills call it, so that a resumed run can count them again."""
        self.slots = Pool()
        self.turns: set[Turn] = set()
        self.in_flight: set[Request] = set()
        self.most_in_flight = Cost()
        """The sum of `most` over the requests in flight, kept up as they leave and land."""
        self.blind_losses: dict[Forecast, BlindLosses] = {}
        self.counted: dict[str, tuple[str, str, Usage] | None] = {}
        """The ids of the bills that the ledger has, with the amounts of those from journals."""

    @property
    def is_capped(self) -> bool:
        return self.cap is not None or self.cap_usd is not None

    def add_in_flight(self, request: "Request") -> None:
        self.in_flight.add(request)
        tokens, usd = self.most_in_flight
        self.most_in_flight = Cost(tokens + request.most.tokens, usd + request.most.usd)

    def remove_in_flight(self, request: "Request") -> None:
        self.in_flight.remove(request)
        tokens, usd = self.most_in_flight
        rest = Cost(tokens - request.most.tokens, usd - request.most.usd)
        # Starting afresh keeps rounding errors from piling up in a long-lived process.
        self.most_in_flight = rest if self.in_flight else Cost()

    def caps(self) -> Cost:
        return Cost(*(math.inf if cap is None else cap for cap in (self.cap, self.cap_usd)))

    def remaining(self) -> float:
        return math.inf if self.cap is None else max(0, self.cap - self.ledger.usage.total)

    def remaining_usd(self) -> float:
        if self.cap_usd is None:
            return math.inf
        spent = self.ledger.usd()
        return 0.0 if spent is None else max(0.0, self.cap_usd - spent)

    def exceeded(self, detail: str) -> CowoError:
        caps = []
        if self.cap is not None:
            caps.append(f"{self.ledger.usage.total:,} of {self.cap:,} tokens")
        if self.cap_usd is not None:
            usd = self.ledger.usd()
            caps.append(f"{'an unknown part' if usd is None else f'${usd:.4f}'} of ${self.cap_usd}")
        error = BudgetExceeded(
            f"the budget cannot pay for another request: {' and '.join(caps)} spent{detail}"
        )
        error.account_id = id(self)
        return error


class AgentAccount(Account):
    """One agent's `max_tokens`."""

    def exceeded(self, detail: str) -> CowoError:
        return TokenCapExceeded(
            f"it has used {self.ledger.usage.total:,} of its max_tokens={self.cap:,}, "
            "which leaves too little for another request"
        )


@dataclass(eq=False, slots=True)
class Turn:
    label: str
    accounts: tuple[Account, ...]
    """The innermost first."""
    forecast: Forecast
    rank: tuple[bool, int]
    """Lower goes first: turns that carry on from an earlier one, and then the oldest."""
    agent: object = None
    """The same for all the turns of one agent."""
    tokens_by_request: list[int] = field(default_factory=list)
    next_cost: Cost = field(default_factory=Cost)
    most: Cost = field(default_factory=Cost)
    in_flight: int = 0
    waiting: int = 0
    resting: bool = True
    """It waits for something that may itself be waiting for admission, such as a tool."""

    @property
    def is_strict(self) -> bool:
        return any(account.is_capped and self.is_strict_in(account) for account in self.accounts)

    def is_strict_in(self, account: Account) -> bool:
        """A strict account makes the `Limits` inside it strict too."""
        outwards = self.accounts[self.accounts.index(account) :]
        return not isinstance(account, AgentAccount) and any(each.strict for each in outwards)

    @property
    def counts_dollars(self) -> bool:
        return any(account.cap_usd is not None for account in self.accounts)

    @property
    def is_active(self) -> bool:
        """Whether it will get on without any decision of the machine's."""
        return bool(self.in_flight) or not (self.waiting or self.resting)


@dataclass(eq=False, slots=True)
class Request:
    turn: Turn
    ask: Ask
    expected: Cost = field(default_factory=Cost)
    reserved: Cost = field(default_factory=Cost)
    dear: Cost = field(default_factory=Cost)
    """With twice the expected input, none of it cached, and the longest answer."""
    most: Cost = field(default_factory=Cost)
    """The most that it can be billed."""
    lowered_limit: int | None = None
    """The output limit that it has been given, if that is less than it asked for."""
    sent_at: float = 0
    granted: bool = False
    refusal: CowoError | None = None


@dataclass(slots=True)
class BlindLosses:
    """Requests that reported nothing, at a time when none of their kind ever had."""

    last: Request
    count: int = 0
    charged: Cost = field(default_factory=Cost)
