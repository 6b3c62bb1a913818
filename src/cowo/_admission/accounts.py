"""The state that `machine.py` uses to decide whether a model request may be sent.

An account is a budget. A turn is an agent's work on one prompt, which takes one or more requests to
the model and is charged to several accounts. A request is in flight from when it is granted until
it is billed. A strict account must never pass its cap, even in the worst case.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from cowo._admission.forecast import Forecast
from cowo._admission.ledger import Ledger
from cowo._admission.slots import SlotPool
from cowo._backend import Ask
from cowo._errors import BudgetExceeded, CowoError, TokenCapExceeded
from cowo._usage import Usage


class Cost(NamedTuple):
    """An amount in both units of a cap. Dollars are 0 where no cap needs them."""

    tokens: float = 0
    usd: float = 0


class Account:
    """A record of spending with caps, for the process, a `Limits` block or one agent."""

    def __init__(self, ledger: Ledger | None = None) -> None:
        self.ledger = ledger or Ledger()
        self.cap: int | None = None
        self.cap_usd: float | None = None
        self.strict = False
        self.name: str | None = None
        """The account's name on bills, by which a resumed run can count them again."""
        self.slots = SlotPool()
        self.turns: set[Turn] = set()
        self.in_flight: set[BudgetRequest] = set()
        self.most_in_flight = Cost()
        """The sum of the worst-case costs of the requests in flight."""
        self.blind_losses: dict[Forecast, BlindLosses] = {}
        self.counted: dict[str, tuple[str, str, Usage] | None] = {}
        """The ids of the bills already counted, with the amounts of those read from journals."""

    @property
    def is_capped(self) -> bool:
        return self.cap is not None or self.cap_usd is not None

    def add_in_flight(self, request: "BudgetRequest") -> None:
        self.in_flight.add(request)
        tokens, usd = self.most_in_flight
        self.most_in_flight = Cost(tokens + request.most.tokens, usd + request.most.usd)

    def remove_in_flight(self, request: "BudgetRequest") -> None:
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
    """The account that enforces one agent's `max_tokens`."""

    def exceeded(self, detail: str) -> CowoError:
        return TokenCapExceeded(
            f"it has used {self.ledger.usage.total:,} of its max_tokens={self.cap:,}, "
            "which leaves too little for another request"
        )


@dataclass(eq=False, slots=True)
class Turn:
    label: str
    accounts: tuple[Account, ...]
    """The accounts that pay for the turn, the innermost first."""
    forecast: Forecast
    rank: tuple[bool, int]
    """The sort key of the turn: those that continue an earlier one go first, then the oldest."""
    agent: object = None
    """A value that identifies the agent, and is the same for all of its turns."""
    tokens_by_request: list[int] = field(default_factory=list)
    next_cost: Cost = field(default_factory=Cost)
    most: Cost = field(default_factory=Cost)
    in_flight: int = 0
    waiting: int = 0
    resting: bool = True
    """True while the turn waits for something, like a tool, that may itself need admission."""

    @property
    def is_strict(self) -> bool:
        return any(account.is_capped and self.is_strict_in(account) for account in self.accounts)

    def is_strict_in(self, account: Account) -> bool:
        """Return True if `account`, or one around it, is strict. `max_tokens` never is."""
        outwards = self.accounts[self.accounts.index(account) :]
        return not isinstance(account, AgentAccount) and any(outer.strict for outer in outwards)

    @property
    def counts_dollars(self) -> bool:
        return any(account.cap_usd is not None for account in self.accounts)

    @property
    def is_active(self) -> bool:
        """True if the turn will make progress without waiting for an admission decision."""
        return bool(self.in_flight) or not (self.waiting or self.resting)


@dataclass(eq=False, slots=True)
class BudgetRequest:
    """A request to the model, with its cost estimates and the decision on whether it may go."""

    turn: Turn
    ask: Ask
    expected: Cost = field(default_factory=Cost)
    reserved: Cost = field(default_factory=Cost)
    pessimistic: Cost = field(default_factory=Cost)
    """The cost with twice the expected input, none of it cached, and the longest answer."""
    most: Cost = field(default_factory=Cost)
    """The most that the request can be billed."""
    lowered_limit: int | None = None
    """The output limit that the request was given, if that is less than it asked for."""
    sent_at: float = 0
    granted: bool = False
    refusal: CowoError | None = None


@dataclass(slots=True)
class BlindLosses:
    """The requests that reported no usage, before any of their kind had been billed."""

    last: BudgetRequest
    count: int = 0
    charged: Cost = field(default_factory=Cost)
