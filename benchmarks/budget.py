"""How well caps hold: the admission machine alone, on made-up workloads with awkward bills."""

import heapq
import itertools
import math
import random
from collections.abc import Generator
from dataclasses import dataclass

from benchmarks.harness import Bench, table
from cowo._admission.accounts import BudgetRequest
from cowo._admission.machine import MOST_INPUT, Machine
from cowo._backend import Ask
from cowo._backend.sampling import LONGEST_OUTPUT_TOKENS
from cowo._usage import Price, Usage

MODEL = "simulated"
PRICE = Price(input=2, cached=0.1, output=10, cache_write=2.5)
PREAMBLE = 10_000
# An agent yields the seconds that it sleeps, or the request whose decision it waits for.
Agent = Generator[float | BudgetRequest, None, None]


@dataclass
class Outcome:
    """In the unit of the cap, as the provider billed it, whether or not it reported."""

    cap: float
    billed: float = 0
    dearest_request: float = 0

    @property
    def bound(self) -> float:
        return self.cap + max(self.dearest_request, 0.05 * self.cap)

    @property
    def kept_its_bound(self) -> bool:
        return self.billed <= self.bound


class Simulation:
    """Agents start, as slots come free, until one is refused."""

    def __init__(self, seed: int, *, strict: bool) -> None:
        self.random = chance = random.Random(seed)
        self.slots = round(self._between(1, 256)) if seed % 4 else 256
        self.usual_output = self._between(100, 20_000)
        self.spread = chance.uniform(0.5, 2)  # The sigma of a log-normal.
        self.usual_prompt = self._between(100, 50_000)
        self.usual_tool_output = self._between(100, 10_000)
        self.usual_requests = self._between(1, 40) if seed % 3 else 1
        self.cache_misses = chance.uniform(0, 0.3)
        self.cuts, self.rate_limits = chance.uniform(0, 0.05), chance.uniform(0, 0.02)
        self.in_dollars = chance.random() < 0.5

        first = Usage(PREAMBLE + round(self.usual_prompt), output=round(self.usual_output))
        self.outcome = Outcome(cap=round(self._cost(first) * self._between(10, 3000), 2))
        self.machine = Machine()
        account = self.machine.account
        account.ledger.set_price(MODEL, PRICE)
        account.strict = strict
        if self.in_dollars:
            account.cap_usd = self.outcome.cap
        else:
            account.cap = int(self.outcome.cap)
        self.now, self.refused = 0.0, False

    def run(self) -> Outcome:
        order = itertools.count()
        due = [(0.0, next(order), self._slot()) for _ in range(self.slots)]
        waiting: dict[BudgetRequest, Agent] = {}
        while due:
            self.now, _, agent = heapq.heappop(due)
            self.machine.set_time(self.now)
            match next(agent, None):
                case BudgetRequest() as request:
                    waiting[request] = agent
                case float(seconds):
                    heapq.heappush(due, (self.now + seconds, next(order), agent))
            for request in self.machine.decided:
                heapq.heappush(due, (self.now, next(order), waiting.pop(request)))
            self.machine.decided.clear()
        assert not waiting, "a request was held for ever"
        return self.outcome

    def _slot(self) -> Agent:
        while not self.refused:
            yield from self._agent()

    def _agent(self) -> Agent:
        chance, machine, outcome = self.random, self.machine, self.outcome
        turn, numbers = machine.open_turn("agent", agent=object()), itertools.count()
        thinks = self.usual_output * chance.lognormvariate(0, 0.5)
        known, new = 0, self.usual_prompt * chance.lognormvariate(0, 1)
        while True:
            guess = known + round(new * chance.uniform(0.7, 1.3))
            ask = Ask(next(numbers), MODEL, input=min(guess, MOST_INPUT), first=not known)
            yield (request := machine.ask(turn, ask))
            if request.refusal:
                self.refused = True
                break
            if chance.random() < self.rate_limits:
                yield 0.2
                machine.withdraw(request)
                machine.rate_limited(request)
                continue

            is_cut = chance.random() < self.cuts
            tokens = min(MOST_INPUT, round((known or PREAMBLE) + new))
            cached = 0 if chance.random() < self.cache_misses else min(known, tokens)
            output = min(LONGEST_OUTPUT_TOKENS, thinks * chance.lognormvariate(0, self.spread))
            output = round(output * (chance.random() if is_cut else 1))
            usage = Usage(tokens, cached, output, cache_write=tokens - cached)
            yield 1 + output / chance.uniform(40, 150)  # So the cheap bills come first.
            outcome.billed += (cost := self._cost(usage))
            outcome.dearest_request = max(outcome.dearest_request, cost)
            if is_cut:
                machine.lose(request)
                continue
            machine.bill(request, MODEL, usage)
            if chance.random() < 1 / self.usual_requests:
                break
            yield chance.expovariate(1 / 5)  # A command runs.
            known = usage.total if usage.total < 0.9 * MOST_INPUT else 2 * PREAMBLE  # Compacted.
            new = self.usual_tool_output * chance.lognormvariate(0, 1)
        machine.close_turn(turn, answered=not request.refusal)

    def _cost(self, usage: Usage) -> float:
        return PRICE.of(usage) if self.in_dollars else usage.total

    def _between(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(high)))


def caps(bench: Bench) -> None:
    """1,000 simulated runs that have more work than budget."""
    seeds = range(bench.scaled(1000))
    report(
        {
            name: [Simulation(seed, strict=name == "Strict").run() for seed in seeds]
            for name in ("Default", "Strict")
        }
    )


def report(outcomes: dict[str, list[Outcome]]) -> None:
    rows = []
    for name, runs in outcomes.items():
        used = sorted(run.billed / run.cap for run in runs)
        counts = sum(share <= 1 for share in used), sum(run.kept_its_bound for run in runs)
        shares = (
            used[0],
            used[len(used) // 2],
            used[-1],
            max(run.billed / run.bound for run in runs),
        )
        rows.append([name, *(f"{n:,}" for n in counts), *(f"{share:.1%}" for share in shares)])
    counted = ["Within the cap", "Within its bound"]
    table(["Mode", *counted, "Least of the cap used", "Median", "Most", "Most of the bound"], rows)
