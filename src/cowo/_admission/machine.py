"""The state machine that grants, holds or refuses each model request. It does no I/O.

A turn is an agent's work on one prompt. Its requests need the consent of each account (budget) that
pays for it, and room under the rate-limit throttle. A strict account must not pass its cap even in
the worst case. Each event appends the requests that it decides to `decided`. A budget holds a
request only while another turn is active, so holding cannot deadlock.
"""

import bisect
import dataclasses
import enum
import itertools
from collections.abc import Iterable

from cowo._admission import costs
from cowo._admission.accounts import Account, AgentAccount, BlindLosses, BudgetRequest, Cost, Turn
from cowo._admission.forecast import Forecast
from cowo._admission.throttle import Throttle
from cowo._backend import Ask
from cowo._backend.sampling import LONGEST_OUTPUT_TOKENS
from cowo._errors import CodexUnavailable, CowoError, InvalidArgument
from cowo._usage import Usage, listed_context_window

MOST_INPUT = 272_000
"""The context window of OpenAI's models, which stands in where no other is known."""
_MARGIN = 3
"""A request in flight reserves this many times what it is expected to cost."""
_LEAST_USED = 0.8
"""Until this share of a cap is spent, a lone request goes even if it may pass the cap."""
_BLIND_LOSSES_PER_CAP = 5


class _Consent(enum.Enum):
    GO = enum.auto()
    HOLD = enum.auto()


class Machine:
    def __init__(self) -> None:
        self.account = Account()
        """The process's account, which pays for every turn."""
        self.throttle = Throttle()
        self.maxima: dict[str, Usage] = {}
        """The largest request of a model, where the user has stated it."""
        self.decided: list[BudgetRequest] = []
        self.held: list[BudgetRequest] = []
        """The requests that wait for a decision, in the order of their turns' ranks."""
        self.holding: set[Account] = set()
        """The accounts on which the held requests wait."""
        self._forecasts: dict[object, Forecast] = {}
        self._arrivals = itertools.count()
        self._now = 0.0

    def open_turn(
        self,
        label: str,
        accounts: Iterable[Account] = (),
        *,
        kind: object = None,
        lean: bool = False,
        carries_on: bool = False,
        agent: object = None,
    ) -> Turn:
        """Register a new turn. Turns of the same `kind` are expected to cost alike."""
        if (kind, lean) not in self._forecasts:
            self._forecasts[kind, lean] = Forecast(lean=lean)
        rank = not carries_on, next(self._arrivals)
        turn = Turn(label, (*accounts, self.account), self._forecasts[kind, lean], rank, agent)
        for account in turn.accounts:
            account.turns.add(turn)
        return turn

    def close_turn(self, turn: Turn, *, answered: bool) -> None:
        """End a turn, once each of its requests has been billed or withdrawn."""
        for account in turn.accounts:
            account.turns.discard(turn)
        if answered and turn.rank[0] and turn.tokens_by_request:
            turn.forecast.learn_turn(turn.tokens_by_request)
        self.review()

    def ask(self, turn: Turn, ask: Ask, replacing: BudgetRequest | None = None) -> BudgetRequest:
        """Ask to send a request. `replacing` is a granted one that only kept the turn's place."""
        if replacing:
            self._remove_in_flight(replacing)
        request = BudgetRequest(turn, ask)
        turn.waiting += 1
        turn.resting = False
        bisect.insort(self.held, request, key=lambda held: held.turn.rank)
        self.review()
        return request

    def sent_unasked(self, turn: Turn, ask: Ask) -> BudgetRequest:
        request = BudgetRequest(turn, ask)
        turn.resting = False
        self._appraise(request)
        self._grant(request)
        return request

    def withdraw(self, request: BudgetRequest) -> None:
        """Drop a request that was never sent, or that the provider turned away unbilled."""
        if request.granted:
            self._remove_in_flight(request)
        elif not request.refusal:
            self.held.remove(request)
            request.turn.waiting -= 1
        self.review()

    def bill(self, request: BudgetRequest, model: str, usage: Usage) -> Usage:
        """Charge a finished request, and return the charge. An estimate may be raised."""
        request.turn.forecast.learn_request(request.ask, usage, self._age(request))
        request.turn.tokens_by_request.append(usage.total)
        self.throttle.succeeded(request.turn.agent)
        if usage.estimated and request.turn.is_strict:
            usage = self.estimate(request)
        return self._charge(request, model, usage)

    def lose(self, request: BudgetRequest, *, cancelled: bool = False) -> Usage:
        """Charge an estimate for a request that reported no usage, and return the charge.

        One that was `cancelled`, like the loser of a race, is no sign of a request gone wrong. Nor
        is one that left without asking, as it ended before its answer was under way.
        """
        forecast = request.turn.forecast
        usage = self.estimate(request)
        if not (forecast.samples or request.turn.is_strict or cancelled or request.ask.unmetered):
            cost = self._cost(request, usage)
            for account in request.turn.accounts:
                losses = account.blind_losses.setdefault(forecast, BlindLosses(request))
                losses.count += 1
                losses.charged = costs.total([losses.charged, cost])
        return self._charge(request, request.ask.model, usage)

    def estimate(self, request: BudgetRequest) -> Usage:
        """Return the usage to charge for a request if it never reports any."""
        most = self._largest(request)
        usage = most
        if request.ask.unmetered or not request.turn.is_strict:
            usage = request.turn.forecast.lost_after(request.ask, self._age(request))
        output = min(usage.output, most.output)
        return dataclasses.replace(usage, output=output, estimated=usage.input + output)

    def set_resting(self, turn: Turn, resting: bool) -> None:
        turn.resting = resting
        self.review()

    def rate_limited(self, request: BudgetRequest) -> None:
        if request.ask.tier != "flex":  # A 429 on the flex tier only says that the tier is full.
            load = sum(turn.is_active for turn in self.account.turns)
            others = {other.turn.agent for other in self.account.in_flight}
            self.throttle.rate_limited(request.turn.agent, request.sent_at, self._now, load, others)

    def set_time(self, now: float) -> None:
        """Set the Unix time of the events that follow."""
        was_closed = self._now < self.throttle.closed_until
        self._now = now
        if was_closed:
            self.review()

    def limits_changed(self) -> None:
        """Decide afresh, after a cap, a price or strictness has been set."""
        for request in list(self.account.in_flight):
            self._remove_in_flight(request)  # The totals still include the request's old cost.
            self._appraise(request)
            self._add_in_flight(request)
        self.review()

    def review(self) -> None:
        """Decide the held requests in order. No request overtakes one that its account holds."""
        holding = self.holding
        at = 0
        holding.clear()
        while at < len(self.held) and self.account not in holding:
            request = self.held[at]
            if holding.isdisjoint(request.turn.accounts):
                outcome = self._judge(request)
                if not isinstance(outcome, Account):
                    self._decide(self.held.pop(at), outcome)
                    continue
                holding.add(outcome)
            at += 1

    def unpriced(self, model: str) -> InvalidArgument | None:
        if self.account.ledger.price(model, Usage(input=1)) is not None:
            return None
        return InvalidArgument(
            f"a cap in USD needs a price for the model {model!r}: give one with "
            f"cowo.spent.set_price({model!r}, input=..., output=...), or cap tokens instead"
        )

    def _judge(self, request: BudgetRequest) -> Account | CowoError | None:
        """Return the account that holds the request, an error to refuse it, or None to grant it."""
        ask = request.ask
        capped = [account for account in request.turn.accounts if account.is_capped]
        if unmetered := unmetered_refusal(request.turn, ask):
            return unmetered
        if request.turn.counts_dollars and (refusal := self.unpriced(ask.model)):
            return refusal
        if capped:
            request.lowered_limit = None
            self._appraise(request)
            self._halve_limit_if_crowded(request, capped)
        for account in capped:
            if (consent := self._consent(account, request)) is not _Consent.GO:
                return account if consent is _Consent.HOLD else consent
        is_full = len(self.account.in_flight) + 1 > self.throttle.limit
        return self.account if is_full or self._now < self.throttle.closed_until else None

    def _halve_limit_if_crowded(self, request: BudgetRequest, capped: list[Account]) -> None:
        """Halve the output limit if answers are short, so more requests fit under a strict cap."""
        limit = request.ask.most_output or 0
        turn = request.turn
        is_ample = request.ask.may_be_halved and turn.forecast.longest_output <= limit / 4
        if is_ample and not all(
            costs.covers_every_turn(
                account, request, Cost(account.remaining(), account.remaining_usd())
            )
            for account in filter(turn.is_strict_in, capped)
        ):
            request.lowered_limit = limit // 2
            self._appraise(request)

    def _consent(self, account: Account, request: BudgetRequest) -> _Consent | CowoError:
        turn = request.turn
        doubt = self._doubt(account, turn.forecast)
        left = Cost(account.remaining() - doubt.tokens, account.remaining_usd() - doubt.usd)

        if costs.covers_every_turn(account, request, left):
            return _Consent.GO

        if not self._can_pay(account, request, left):
            # A refusal may make the user's code cancel other turns, so let them pause first.
            if any(other.is_active for other in account.turns):
                return _Consent.HOLD
            return account.exceeded(costs.explain_refusal(account, request, doubt))

        if turn.is_strict_in(account):
            # Reserve for turns between requests too: if codex fails to ask, one is sent anyway.
            spare = (peer.most for peer in account.turns if peer.is_active and not peer.in_flight)
            if not costs.fits(costs.total([request.most, account.most_in_flight, *spare]), left):
                return _Consent.HOLD
        elif account.in_flight and not costs.fits(self._reserved(request, account.in_flight), left):
            return _Consent.HOLD

        # Older turns have first call on what is left, so that begun work gets finished.
        older = [other for other in account.turns if other.rank < turn.rank]
        is_behind = any(other.is_active for other in older)
        if is_behind and not costs.fits(costs.cost_to_finish([*older, turn]), left):
            return _Consent.HOLD
        return _Consent.GO

    def _reserved(self, request: BudgetRequest, in_flight: Iterable[BudgetRequest]) -> Cost:
        """Return the reserve for this request and those in flight, which grows with their age."""
        tokens, usd = request.reserved
        for sent in in_flight:
            said = self._age(sent) * sent.turn.forecast.output_per_second
            share = min(1, _MARGIN * said / LONGEST_OUTPUT_TOKENS)
            tokens += sent.reserved.tokens * (1 - share) + sent.pessimistic.tokens * share
            usd += sent.reserved.usd * (1 - share) + sent.pessimistic.usd * share
        return Cost(tokens, usd)

    def _age(self, request: BudgetRequest) -> float:
        return max(0, self._now - request.sent_at)

    def _can_pay(self, account: Account, request: BudgetRequest, left: Cost) -> bool:
        """Return True if the account could pay for the request, were it the only one."""
        if request.turn.is_strict_in(account):
            return costs.fits(request.most, left)
        if min(left) <= 0:
            return False
        # Each request resends the history, so it costs no less than the one before.
        if isinstance(account, AgentAccount):
            return sum(request.turn.tokens_by_request[-1:]) <= left.tokens
        caps = account.caps()
        # The estimate of the request's input may be twice the true size.
        least = Usage(input=request.ask.input // 2)
        if request.ask.first and not costs.fits(self._cost(request, least), caps):
            return False
        return all(
            cost <= free + costs.ROUNDING or free >= cap * (1 - _LEAST_USED)
            for cost, free, cap in zip(request.expected, left, caps, strict=True)
        )

    def _doubt(self, account: Account, asking: Forecast) -> Cost:
        """Return how far requests that reported no usage may have cost more than was charged."""
        doubts = []
        for forecast, losses in account.blind_losses.items():
            request = losses.last
            count = losses.count
            if forecast.samples:
                cost = self._cost(request, forecast.expected(request.ask))
            # With no bill to learn from, the cost is a guess, so it holds back only turns of the
            # same kind.
            elif forecast is not asking:
                continue
            else:  # One loss is forgiven, as a cap may be passed by one request.
                self._appraise(request)  # Caps or prices may have been set since.
                share = costs.scaled(account.caps(), 1 / _BLIND_LOSSES_PER_CAP)
                cost = Cost(*map(min, request.pessimistic, share))
                count -= 1
            excess = costs.total([costs.scaled(cost, count), costs.scaled(losses.charged, -1)])
            doubts.append(Cost(max(0, excess.tokens), max(0, excess.usd)))
        return costs.total(doubts)

    def _appraise(self, request: BudgetRequest) -> None:
        turn = request.turn
        forecast = turn.forecast
        usual = forecast.expected(request.ask)
        largest = self._largest(request)
        request.expected = self._cost(request, usual)
        turn.next_cost = request.expected
        request.most = self._cost(request, largest)
        turn.most = Cost() if request.ask.cannot_escape else request.most
        tokens = min(largest.input, 2 * usual.input)
        high = self._cost(request, Usage(tokens, 0, largest.output, 0, tokens))
        request.pessimistic = high
        # After n bills, assume one chance in n + 1 that the next has the pessimistic cost.
        n = forecast.samples
        likely = self._cost(request, forecast.in_flight(usual))
        request.reserved = Cost(
            min(high.tokens, (likely.tokens * _MARGIN * n + high.tokens) / (n + 1)),
            min(high.usd, (likely.usd * _MARGIN * n + high.usd) / (n + 1)),
        )

    def _largest(self, request: BudgetRequest) -> Usage:
        ask = request.ask
        limit = request.lowered_limit or ask.most_output
        if stated := self.maxima.get(ask.model):
            tokens = min(stated.input, ask.most_input or stated.input)
            output = min(stated.output, limit or stated.output)
        else:
            listed = listed_context_window(ask.model) if request.turn.is_strict else None
            window = max(listed or ask.most_input or MOST_INPUT, ask.context_window or 0)
            tokens = min(window, ask.most_input or window)
            output = limit or LONGEST_OUTPUT_TOKENS
        return Usage(tokens, output=output, cache_write=tokens)

    def _cost(self, request: BudgetRequest, usage: Usage) -> Cost:
        ask = request.ask
        ledger = self.account.ledger
        usd = ledger.price(ask.model, usage, ask.tier) if request.turn.counts_dollars else None
        return Cost(usage.total, usd or 0)

    def _decide(self, request: BudgetRequest, refusal: CowoError | None) -> None:
        request.turn.waiting -= 1
        if refusal:
            request.refusal = refusal
            request.turn.resting = True
        else:
            self._grant(request)
        self.decided.append(request)

    def _grant(self, request: BudgetRequest) -> None:
        request.granted = True
        request.sent_at = self._now
        self._add_in_flight(request)

    def _add_in_flight(self, request: BudgetRequest) -> None:
        request.turn.in_flight += 1
        for account in request.turn.accounts:
            account.add_in_flight(request)

    def _remove_in_flight(self, request: BudgetRequest) -> None:
        request.turn.in_flight -= 1
        for account in request.turn.accounts:
            account.remove_in_flight(request)

    def _charge(self, request: BudgetRequest, model: str, usage: Usage) -> Usage:
        self._remove_in_flight(request)
        for account in request.turn.accounts:
            account.ledger.add(model, request.turn.label, usage, request.ask.tier)
        self.review()
        return usage


def unmetered_refusal(turn: Turn, ask: Ask) -> CodexUnavailable | None:
    if ask.unmetered and any(account.is_capped for account in turn.accounts):
        return CodexUnavailable(
            f"a cap cannot be kept, as {ask.unmetered}; "
            "to run anyway, remove the budget and max_tokens"
        )
    return None
