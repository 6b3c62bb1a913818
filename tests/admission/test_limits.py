import asyncio
import contextlib

import pytest

import cowo
from cowo import Limits, agent, dag, parallel, spent, task
from cowo.testing import Reply
from tests.support import Held, until


async def test_an_empty_scope_stops_only_its_own_work(model):
    poor, rich = Limits(budget=3_000), Limits(budget=1_000_000)

    async def serve(limits):
        with limits:
            return await dag([task(f"q{n}") for n in range(6)]).arun()

    async def everyone():
        return await parallel([lambda: serve(poor), lambda: serve(rich)], return_exceptions=True)

    refused, served = await cowo.arun(everyone())
    assert isinstance(refused, cowo.BudgetExceeded) and len(refused.results) == 3
    assert len(served) == 6
    assert (poor.spent.spent(), rich.spent.spent(), spent.spent()) == (3_000, 6_000, 9_000)
    assert poor.spent.remaining() == 0

    poor.budget = 4_000
    with poor:
        assert await agent("more") == "re: more"


def test_a_graph_goes_on_when_one_steps_limits_run_out(model):
    async def poor(ups):
        with Limits(budget=0):
            return await agent("q")

    graph = dag(cowo.step(poor), task("other"))
    with pytest.raises(cowo.WorkFailed):
        graph.run()
    assert list(graph.results.values()) == ["re: other"]


@pytest.mark.only_on(model="scripted")
async def test_scopes_nest_and_all_count_against_the_process(model):
    outer, inner = Limits(budget=5_000), Limits(budget="1usd")
    spent.set_price("scripted", input=10, output=10)
    with outer:
        await agent("a")
        with inner, outer:
            await agent("b", label="both")
        await agent("c")
    await agent("d")
    assert [each.spent() for each in (inner.spent, outer.spent, spent)] == [1_000, 3_000, 4_000]
    assert inner.spent.usd() == pytest.approx(0.01) and list(inner.spent.by_label) == ["both"]

    spent.total = 4_000
    with outer, pytest.raises(cowo.BudgetExceeded, match="of 4,000 tokens"):
        await agent("e")


async def test_a_full_scope_keeps_no_slots_from_others(model):
    model.reply, cowo.limiter.limit, slow = (held := Held()), 4, Limits(concurrency=1)
    with slow:
        many = asyncio.create_task(parallel([lambda n=n: agent(f"slow {n}") for n in range(8)]))
    await until(lambda: model.in_flight == 1)
    other = asyncio.create_task(agent("other"))
    await until(lambda: "other" in model.prompts)
    assert model.in_flight == 2
    slow.concurrency = 3
    await until(lambda: model.in_flight == 4)
    held.let_go()
    await asyncio.gather(many, other)
    assert model.peak == 4


async def test_a_blocking_call_inside_a_full_scope_does_not_deadlock(model):
    model.reply = lambda request: Reply("ok", delay=0.3)
    with Limits(concurrency=1) as limits:
        first = asyncio.create_task(agent("first"))
        await until(lambda: model.in_flight)
        assert dag(task("second")).run() == "ok" == await first
    assert limits.spent.spent() == 2_000


def test_a_runs_budget_counts_its_earlier_starts(model):
    graph = dag([task(f"q{n}") for n in range(6)])
    for budget, finished in ((2_000, 2), (2_000, 2), ("4000", 4)):
        with pytest.raises(cowo.BudgetExceeded) as raised:
            graph.run(budget=budget, run_id="r")
        assert len(raised.value.results) == len(model.requests) == finished
    assert spent.total is None and cowo.run(agent("free"), budget=1_000) == "re: free"


def test_each_budget_inside_a_run_counts_its_own_earlier_spend(model):
    async def main():
        for name in "ab":
            graph = dag([task(f"{name}{n}") for n in range(3)])
            await graph.arun(budget=2_000, return_exceptions=True)

    for _ in range(2):
        cowo.run(main(), run_id="r")
        assert model.prompts == ["a0", "a1", "b0", "b1"]


async def test_a_strict_process_makes_its_scopes_strict(model):
    spent.strict = True
    with pytest.raises(cowo.BudgetExceeded, match="strict"):
        await cowo.arun(agent("q"), budget=100_000)


@pytest.mark.parametrize("budget", [-1, 2.5, "five", True, "nanusd", "5 eur"])
def test_a_bad_budget(budget):
    with pytest.raises(cowo.InvalidArgument, match="budget must be"):
        Limits(budget=budget)
    with pytest.raises(cowo.InvalidArgument, match="budget must be"):
        cowo.run(agent("q"), budget=budget)


def test_limits_inside_a_resumed_run_count_what_their_own_calls_spent(model):
    async def main(budgets):
        limits = {name: Limits(budget=budget) for name, budget in budgets.items()}
        for name in limits:
            with limits[name], contextlib.suppress(cowo.BudgetExceeded):
                for n in range(5):
                    await agent(f"{name}{n}")
        return {name: each.spent.spent() for name, each in limits.items()}

    first, raised = {"a": 2_000, "b": 1_000}, {"b": 2_000, "a": 2_000}
    for budgets in first, raised, raised:
        assert cowo.run(main(budgets), run_id="r") == budgets
    assert model.prompts == ["a0", "a1", "b0", "b1"]
