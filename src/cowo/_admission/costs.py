"""Arithmetic on costs, each in tokens and dollars, for deciding what a budget can pay for.

An account is a budget, and a turn is an agent's work on one prompt. A request's `most` is its
worst-case cost.
"""

from collections.abc import Iterable

from cowo._admission.accounts import Account, BudgetRequest, Cost, Turn

ROUNDING = 1e-9
"""The floating-point error, in dollars, that comparisons ignore."""


def covers_every_turn(account: Account, request: BudgetRequest, left: Cost) -> bool:
    """Return True if `left` pays for the worst case of all turns at once, so none need wait."""
    not_in_flight = max(1, len(account.turns) - len(account.in_flight))
    return fits(total([account.most_in_flight, scaled(request.most, not_in_flight)]), left)


def cost_to_finish(turns: Iterable[Turn]) -> Cost:
    tokens = 0.0
    usd = 0.0
    for turn in turns:
        requests = turn.forecast.to_finish(len(turn.tokens_by_request))
        tokens += requests * turn.next_cost.tokens
        usd += requests * turn.next_cost.usd
    return Cost(tokens, usd)


def explain_refusal(account: Account, request: BudgetRequest, doubt: Cost) -> str:
    def shown(cost: Cost) -> str:
        return f"{cost.tokens:,.0f} tokens" if account.cap_usd is None else f"${cost.usd:.2f}"

    if request.turn.is_strict_in(account):
        reason = f"; the cap is strict, and one request can cost {shown(request.most)}"
        limit = request.lowered_limit or request.ask.most_output
        return f"{reason} with max_output_tokens={limit}" if limit else reason
    if any(doubt):
        return f"; requests that reported no usage may have cost {shown(doubt)} more"
    return ""


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def scaled(cost: Cost, factor: float) -> Cost:
    return Cost(cost.tokens * factor, cost.usd * factor)


def fits(cost: Cost, left: Cost) -> bool:
    return cost.tokens <= left.tokens and cost.usd <= left.usd + ROUNDING
