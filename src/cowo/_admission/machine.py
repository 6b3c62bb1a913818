"""Whether a model request may leave. Events in, decisions out: no I/O, locks or clocks.

Every request asks first, and is granted, held or refused. It needs the consent of each of its
turn's accounts (see `Machine._verdict`), and room under the throttle. Each event appends the
requests that it has decided to `decided`. A request is held only while some other turn is
active, so holding can never deadlock.
"""

import bisect
import dataclasses
import enum
import itertools
from collections.abc import Iterable

from cowo._admission.accounts import Account, AgentAccount, BlindLosses, Cost, Request, Turn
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
_ROUNDING = 1e-9


class _Verdict(enum.Enum):
    GO = enum.auto()
    HOLD = enum.auto()


class Machine:
    def __init__(self) -> None:
        self.account = Account()
        """The process's own, which every turn has."""
        self.throttle = Throttle()
        self.maxima: dict[str, Usage] = {}
        """The largest request of a model, where the user has stated it."""
        self.decided: list[Request] = []
        self.held: list[Request] = []
        """In the order of their turns' ranks."""
        self.holding: set[Account] = set()
        """The accounts on which those wait."""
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
        """Turns of one `kind` are expected to cost alike."""
        if (kind, lean) not in self._forecasts:
            self._forecasts[kind, lean] = Forecast(lean=lean)
        rank = not carries_on, next(self._arrivals)
        turn = Turn(label, (*accounts, self.account), self._forecasts[kind, lean], rank, agent)
        for account in turn.accounts:
            account.turns.add(turn)
        return turn

    def close_turn(self, turn: Turn, *, answered: bool) -> None:
        """After each of its requests has been billed or withdrawn."""
        for account in turn.accounts:
            account.turns.discard(turn)
        if answered and turn.rank[0] and turn.tokens_by_request:
            turn.forecast.learn_turn(turn.tokens_by_request)
        self.review()

    def ask(self, turn: Turn, ask: Ask, replacing: Request | None = None) -> Request:
        """`replacing` is a granted request that only kept the turn's place."""
        if replacing:
            self._land(replacing)
        request = Request(turn, ask)
        turn.waiting, turn.resting = turn.waiting + 1, False
        bisect.insort(self.held, request, key=lambda each: each.turn.rank)
        self.review()
        return request

    def sent_unasked(self, turn: Turn, ask: Ask) -> Request:
        request, turn.resting = Request(turn, ask), False
        self._appraise(request)
        self._grant(request)
        return request

    def withdraw(self, request: Request) -> None:
        """It was never sent, or the provider turned it away and billed nothing."""
        if request.granted:
            self._land(request)
        elif not request.refusal:
            self.held.remove(request)
            request.turn.waiting -= 1
        self.review()

    def bill(self, request: Request, model: str, usage: Usage) -> Usage:
        """Returns what was charged, which for an estimate may be more than `usage`."""
        request.turn.forecast.learn_request(request.ask, usage, self._age(request))
        request.turn.tokens_by_request.append(usage.total)
        self.throttle.succeeded(request.turn.agent)
        if usage.estimated and request.turn.is_strict:
            usage = self.estimate(request)
        return self._charge(request, model, usage)

    def lose(self, request: Request, *, cancelled: bool = False) -> Usage:
        """It ended with no report. Returns what was charged for it.

        One that was `cancelled`, like the loser of a race, is no sign of a request gone wrong.
        Nor is one that left without asking, as it ended before its answer was under way.
        """
        forecast, usage = request.turn.forecast, self.estimate(request)
        if not (forecast.samples or request.turn.is_strict or cancelled or request.ask.unmetered):
            cost = self._cost(request, usage)
            for account in request.turn.accounts:
                losses = account.blind_losses.setdefault(forecast, BlindLosses(request))
                losses.count, losses.charged = losses.count + 1, _sum([losses.charged, cost])
        return self._charge(request, request.ask.model, usage)

    def estimate(self, request: Request) -> Usage:
        """What it is charged if it never reports."""
        usage = most = self._largest(request)
        if request.ask.unmetered or not request.turn.is_strict:
            usage = request.turn.forecast.lost_after(request.ask, self._age(request))
        output = min(usage.output, most.output)
        return dataclasses.replace(usage, output=output, estimated=usage.input + output)

    def set_resting(self, turn: Turn, resting: bool) -> None:
        turn.resting = resting
        self.review()

    def rate_limited(self, request: Request) -> None:
        if request.ask.tier != "flex":  # That tier's 429 only says that it is full.
            load = sum(turn.is_active for turn in self.account.turns)
            others = {each.turn.agent for each in self.account.in_flight}
            self.throttle.rate_limited(request.turn.agent, request.sent_at, self._now, load, others)

    def set_time(self, now: float) -> None:
        """The Unix time of the events that follow."""
        was_closed, self._now = self._now < self.throttle.closed_until, now
        if was_closed:
            self.review()

    def limits_changed(self) -> None:
        """A cap, a price or strictness has been set."""
        for request in list(self.account.in_flight):
            self._land(request)  # Its accounts' totals hold its old appraisal.
            self._appraise(request)
            self._take_off(request)
        self.review()

    def review(self) -> None:
        """Decide all that can be. None overtakes a request that one of its accounts holds."""
        holding, at = self.holding, 0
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

    def _judge(self, request: Request) -> Account | CowoError | None:
        """The account that holds it, the reason to refuse it, or None to grant it."""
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
            if (verdict := self._verdict(account, request)) is not _Verdict.GO:
                return account if verdict is _Verdict.HOLD else verdict
        is_full = len(self.account.in_flight) + 1 > self.throttle.limit
        return self.account if is_full or self._now < self.throttle.closed_until else None

    def _halve_limit_if_crowded(self, request: Request, capped: list[Account]) -> None:
        """Twice as many requests fit under a strict cap if their answers are known to be short."""
        limit = request.ask.most_output or 0
        turn = request.turn
        is_ample = request.ask.may_be_halved and turn.forecast.longest_output <= limit / 4
        if is_ample and not all(
            _covers_every_turn(account, request, Cost(account.remaining(), account.remaining_usd()))
            for account in filter(turn.is_strict_in, capped)
        ):
            request.lowered_limit = limit // 2
            self._appraise(request)

    def _verdict(self, account: Account, request: Request) -> _Verdict | CowoError:
        turn, doubt = request.turn, self._doubt(account, request.turn.forecast)
        left = Cost(account.remaining() - doubt.tokens, account.remaining_usd() - doubt.usd)

        if _covers_every_turn(account, request, left):
            return _Verdict.GO

        if not self._can_pay(account, request, left):
            # A refusal may make the user's code cancel other turns, so they get to a stop first.
            if any(other.is_active for other in account.turns):
                return _Verdict.HOLD
            return account.exceeded(_why_not(account, request, doubt))

        if turn.is_strict_in(account):
            # A turn between requests keeps its reserve: if its hook cannot start, one gets out.
            spare = (each.most for each in account.turns if each.is_active and not each.in_flight)
            if not _fits(_sum([request.most, account.most_in_flight, *spare]), left):
                return _Verdict.HOLD
        elif account.in_flight and not _fits(self._reserved(request, account.in_flight), left):
            return _Verdict.HOLD

        # Finish before starting: older turns have first call on what is left.
        older = [other for other in account.turns if other.rank < turn.rank]
        if any(other.is_active for other in older):
            return _Verdict.GO if _fits(_to_finish([*older, turn]), left) else _Verdict.HOLD
        return _Verdict.GO

    def _reserved(self, request: Request, in_flight: Iterable[Request]) -> Cost:
        """The longer a request has run, the nearer it is taken to be to the longest answer."""
        tokens, usd = request.reserved
        for each in in_flight:
            said = self._age(each) * each.turn.forecast.output_per_second
            share = min(1, _MARGIN * said / LONGEST_OUTPUT_TOKENS)
            tokens += each.reserved.tokens * (1 - share) + each.dear.tokens * share
            usd += each.reserved.usd * (1 - share) + each.dear.usd * share
        return Cost(tokens, usd)

    def _age(self, request: Request) -> float:
        return max(0, self._now - request.sent_at)

    def _can_pay(self, account: Account, request: Request, left: Cost) -> bool:
        """Whether it could go if it were the only request."""
        if request.turn.is_strict_in(account):
            return _fits(request.most, left)
        if min(left) <= 0:
            return False
        if isinstance(account, AgentAccount):  # A request repeats the last, so costs no less.
            return sum(request.turn.tokens_by_request[-1:]) <= left.tokens
        caps = account.caps()
        least = Usage(input=request.ask.input // 2)  # Its size may have been misjudged that much.
        if request.ask.first and not _fits(self._cost(request, least), caps):
            return False
        return all(
            cost <= free + _ROUNDING or free >= cap * (1 - _LEAST_USED)
            for cost, free, cap in zip(request.expected, left, caps, strict=True)
        )

    def _doubt(self, account: Account, asking: Forecast) -> Cost:
        """How much more than their estimates the requests that were lost blind may have cost."""
        doubts = []
        for forecast, losses in account.blind_losses.items():
            request, count = losses.last, losses.count
            if forecast.samples:
                each = self._cost(request, forecast.expected(request.ask))
            elif forecast is not asking:  # A mere guess stops only the kind that it is about.
                continue
            else:  # One is forgiven, as a cap may be passed by one request.
                self._appraise(request)  # Caps or prices may have come since.
                share = _times(account.caps(), 1 / _BLIND_LOSSES_PER_CAP)
                each, count = Cost(*map(min, request.dear, share)), count - 1
            excess = _sum([_times(each, count), _times(losses.charged, -1)])
            doubts.append(Cost(max(0, excess.tokens), max(0, excess.usd)))
        return _sum(doubts)

    def _appraise(self, request: Request) -> None:
        turn, forecast = request.turn, request.turn.forecast
        usual, largest = forecast.expected(request.ask), self._largest(request)
        request.expected = turn.next_cost = self._cost(request, usual)
        request.most = self._cost(request, largest)
        turn.most = Cost() if request.ask.cannot_escape else request.most
        tokens = min(largest.input, 2 * usual.input)
        request.dear = dear = self._cost(request, Usage(tokens, 0, largest.output, 0, tokens))
        # After n bills, the next is taken to have one chance in n + 1 of being as dear as can be.
        n, likely = forecast.samples, self._cost(request, forecast.in_flight(usual))
        request.reserved = Cost(
            min(dear.tokens, (likely.tokens * _MARGIN * n + dear.tokens) / (n + 1)),
            min(dear.usd, (likely.usd * _MARGIN * n + dear.usd) / (n + 1)),
        )

    def _largest(self, request: Request) -> Usage:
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

    def _cost(self, request: Request, usage: Usage) -> Cost:
        ask, ledger = request.ask, self.account.ledger
        usd = ledger.price(ask.model, usage, ask.tier) if request.turn.counts_dollars else None
        return Cost(usage.total, usd or 0)

    def _decide(self, request: Request, refusal: CowoError | None) -> None:
        request.turn.waiting -= 1
        if refusal:
            request.refusal, request.turn.resting = refusal, True
        else:
            self._grant(request)
        self.decided.append(request)

    def _grant(self, request: Request) -> None:
        request.granted, request.sent_at = True, self._now
        self._take_off(request)

    def _take_off(self, request: Request) -> None:
        request.turn.in_flight += 1
        for account in request.turn.accounts:
            account.add_in_flight(request)

    def _land(self, request: Request) -> None:
        request.turn.in_flight -= 1
        for account in request.turn.accounts:
            account.remove_in_flight(request)

    def _charge(self, request: Request, model: str, usage: Usage) -> Usage:
        self._land(request)
        for account in request.turn.accounts:
            account.ledger.add(model, request.turn.label, usage, request.ask.tier)
        self.review()
        return usage


def unmetered_refusal(turn: Turn, ask: Ask) -> CodexUnavailable | None:
    if ask.unmetered and any(account.is_capped for account in turn.accounts):
        return CodexUnavailable(f"a cap cannot be kept, as {ask.unmetered}")
    return None


def _covers_every_turn(account: Account, request: Request, left: Cost) -> bool:
    """Whether `left` pays for the worst case of all turns at once, so that none need wait."""
    not_in_flight = max(1, len(account.turns) - len(account.in_flight))
    return _fits(_sum([account.most_in_flight, _times(request.most, not_in_flight)]), left)


def _to_finish(turns: Iterable[Turn]) -> Cost:
    tokens = usd = 0.0
    for turn in turns:
        requests = turn.forecast.to_finish(len(turn.tokens_by_request))
        tokens, usd = tokens + requests * turn.next_cost.tokens, usd + requests * turn.next_cost.usd
    return Cost(tokens, usd)


def _why_not(account: Account, request: Request, doubt: Cost) -> str:
    def shown(cost: Cost) -> str:
        return f"{cost.tokens:,.0f} tokens" if account.cap_usd is None else f"${cost.usd:.2f}"

    if request.turn.is_strict_in(account):
        reason = f"; the cap is strict, and one request can cost {shown(request.most)}"
        limit = request.lowered_limit or request.ask.most_output
        return f"{reason} with max_output_tokens={limit}" if limit else reason
    if any(doubt):
        return f"; requests that reported no usage may have cost {shown(doubt)} more"
    return ""


def _sum(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def _times(cost: Cost, factor: float) -> Cost:
    return Cost(cost.tokens * factor, cost.usd * factor)


def _fits(cost: Cost, left: Cost) -> bool:
    return cost.tokens <= left.tokens and cost.usd <= left.usd + _ROUNDING
