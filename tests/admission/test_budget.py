import asyncio
import math
import threading
import time

import pytest

import cowo
from cowo import Usage, agent, dag, parallel, runs, spent, task
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.support import NEVER, in_turn, python, until


@pytest.mark.only_on(model="scripted")
async def test_the_breakdown_counts_failed_turns_too(model):
    model.usage = Usage(input=100, cached=40, output=20, reasoning=5)
    model.reply = in_turn("fine", shell("true"), Fault(400))
    await agent("a", label="first", model="other")
    with pytest.raises(cowo.RequestRejected):
        await agent("b", label="second")
    assert spent.usage == model.billed == Usage(200, 80, 40, 10)
    assert spent.by_label == {"first": model.usage, "second": model.usage}
    assert spent.by_model == {"other": model.usage, "scripted": model.usage}
    assert (spent.spent(), spent.remaining(), spent.usd()) == (240, math.inf, None)


@pytest.mark.codex
def test_fan_out_cannot_overshoot():
    with scripted_model(lambda r: Reply("ok", delay=0.1), env={"COWO_BUDGET": "10_000"}) as model:
        with pytest.raises(cowo.BudgetExceeded, match="of 10,000 tokens") as raised:
            dag([task(f"q{n}") for n in range(200)]).run(concurrency=64)
        assert 9_000 <= model.billed.total == spent.spent() <= 10_000
    assert len(raised.value.results) == model.billed.total // 1000


def test_an_ample_cap_slows_nothing(model):
    everyone = threading.Barrier(24)
    model.reply = lambda request: str(everyone.wait(100))
    spent.total = 24 * (272_000 + 128_000)
    assert len(set(dag([task(f"q{n}") for n in range(24)]).run(concurrency=24))) == 24


def test_a_long_turn_is_stopped_and_goes_on_after_a_raise(model):
    model.reply = lambda r: "done" if len(r.tool_outputs) >= 7 else shell("sleep 0.1")
    spent.total = 5_000
    with pytest.raises(cowo.BudgetExceeded):
        cowo.run(agent("loop"), run_id="r")
    assert 4_000 <= model.billed.total == spent.spent() <= 5_000
    spent.total = 20_000
    assert cowo.run(agent("loop"), run_id="r") == "done"
    assert model.billed.total == spent.spent() == 8_000


@pytest.mark.parametrize("wait", [30_000, 1], ids=["awaited", "in the background"])
async def test_a_stop_lets_a_paid_command_finish(model, tmp_path, wait):
    command = "touch begun; until [ -e go ]; do sleep 0.05; done; sleep 0.5; touch ended"
    model.reply = in_turn(Call("exec_command", {"cmd": command, "yield_time_ms": wait}))
    spent.total = 1_000
    working = asyncio.create_task(agent("q", sandbox="workspace-write"))
    await until((tmp_path / "begun").exists)
    (tmp_path / "go").touch()
    with pytest.raises(cowo.BudgetExceeded):
        await working
    assert (tmp_path / "ended").exists() and len(model.requests) == 1


async def test_a_prompt_that_cannot_be_paid_for_is_not_sent(model):
    spent.total = 10_000
    with pytest.raises(cowo.BudgetExceeded):
        await agent("word " * 100_000)
    assert not model.requests


async def test_an_agents_own_cap(model):
    model.reply = lambda r: shell("sleep 0.1") if r.prompt == "loop" else "fine"
    work = [lambda: agent("loop", max_tokens=3_000), lambda: agent("other")]
    capped, other = await parallel(work, return_exceptions=True)
    assert isinstance(capped, cowo.TokenCapExceeded) and other == "fine"
    assert spent.by_label["loop"].total == 3_000


@pytest.mark.only_on(model="scripted")
async def test_a_cap_in_usd(model):
    spent.total_usd = 0.05
    with pytest.raises(cowo.InvalidArgument, match="price for the model 'scripted'"):
        await agent("q")
    assert not model.requests

    spent.set_price("scripted", input=10, output=10)
    with pytest.raises(cowo.BudgetExceeded, match=r"\$0.05"):
        await parallel([lambda: agent("q")] * 30)
    assert spent.usd() == pytest.approx(0.05) and len(model.requests) == 5


async def test_list_prices_apply_to_each_request(model):
    model.usage = Usage(input=100_000, cached=50_000, output=1_000)
    await agent("q", model="gpt-6.2-sol")
    one = spent.usd()
    await parallel([lambda: agent("q", model="gpt-6.2-sol")] * 9)
    assert 0 < one < 1 and spent.usd() == pytest.approx(10 * one)


def test_bad_settings():
    for cap in (-1, "5", math.nan, True):
        with pytest.raises(cowo.InvalidArgument, match=r"spent\.total"):
            spent.total = cap
    for name in ("COWO_BUDGET", "COWO_CONCURRENCY", "COWO_JOURNAL"):
        with pytest.raises(cowo.InvalidArgument, match=name), scripted_model(env={name: "-1"}):
            pass
    with scripted_model(env={"COWO_BUDGET": "2.5usd", "COWO_CONCURRENCY": "3"}):
        assert (spent.total, spent.total_usd, cowo.limiter.limit) == (None, 2.5, 3)


def test_one_cheap_agent_does_not_open_the_floodgates(model):
    big = Reply("ok", usage=Usage(input=2_000, output=8_000), delay=0.1)
    model.reply, spent.total = in_turn("cheap", big), 50_000
    with pytest.raises(cowo.BudgetExceeded):
        dag(task("first") >> [task(f"q{n}") for n in range(64)]).run(concurrency=64)
    assert 40_000 <= model.billed.total <= 60_000


async def test_one_dear_agent_does_not_bar_a_cheap_one(model):
    model.reply, spent.total = in_turn(Reply("a", usage=Usage(input=60_000)), "b"), 100_000
    assert [await agent("dear"), await agent("cheap")] == ["a", "b"]


async def test_forks_that_wait_in_tools_cannot_overshoot(model):
    async def look() -> None:
        await asyncio.sleep(0.5)

    async with cowo.session(tools=[look]) as reader:
        await reader.send("read")
        spent.total = 10_000
        model.reply = lambda request: "done" if request.tool_outputs else Call("look")
        with pytest.raises(cowo.BudgetExceeded):
            await parallel([lambda: agent("use", context=reader)] * 40)
    assert 8_000 <= model.billed.total <= 11_000


@pytest.mark.only_on(model="scripted")
def test_few_requests_go_at_once_until_their_bills_are_known(model):
    model.reply = lambda request: Reply("ok", usage=Usage(14_000, output=30_000), delay=0.1)
    spent.set_price("scripted", input=1.25, output=10)
    spent.total_usd = 2
    with pytest.raises(cowo.BudgetExceeded):
        dag([task(f"q{n}") for n in range(100)]).run(concurrency=64)
    assert len(model.requests) == 6 and spent.usd() == pytest.approx(1.905)


def test_near_the_cap_agents_finish_before_others_start(model):
    def look() -> None:
        time.sleep(0.02)

    def reply(request):
        usage = Usage(20_000 + 18_000 * (made := len(request.tool_outputs)), output=100)
        return (
            Reply("done", usage=usage) if made == 10 else Reply(calls=[Call("look")], usage=usage)
        )

    model.reply, spent.total = reply, 6_100_000  # Each costs 1,211,100.
    with pytest.raises(cowo.BudgetExceeded) as raised:
        dag([task(f"q{n}", tools=[look]) for n in range(40)]).run()
    assert len(raised.value.results) >= 4 and model.billed.total <= 6_300_000


@pytest.mark.only_on(model="scripted")
def test_a_strict_cap_is_never_passed(model):
    bills = [Usage(1_000, output=10)] * 8 + [Usage(10_000, output=10_000)] * 40
    model.reply = in_turn(*(Reply("ok", usage=usage, delay=0.05) for usage in bills))
    spent.set_largest_request("scripted", input=10_000, output=10_000)
    spent.total, spent.strict = 100_000, True
    with pytest.raises(cowo.BudgetExceeded, match="strict, and one request can cost 20,000 tokens"):
        dag([task(f"q{n}") for n in range(48)]).run()
    assert model.billed.total == spent.spent() == 88_080


async def test_a_strict_cap_counts_a_models_whole_window(model):
    spent.total_usd, spent.strict = 5, True
    with pytest.raises(cowo.BudgetExceeded, match=r"one request can cost \$7\.17"):
        await agent("q", model="gpt-6.2-sol")
    assert not model.requests


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.only_on(model="scripted")
def test_requests_that_never_report_still_use_up_the_cap(model, strict):
    model.reply, spent.total, spent.strict = in_turn(Reply("half", cut=True)), 400_000, strict
    with pytest.raises(cowo.BudgetExceeded):
        dag([task(f"q{n}") for n in range(24)]).run(concurrency=4)
    assert len(model.requests) <= (1 if strict else 6)
    assert spent.usage.estimated == spent.spent() > 0


@pytest.mark.only_on(model="scripted")
def test_a_request_in_flight_at_a_crash_is_charged_on_resume(model):
    model.reply = in_turn(NEVER, "ok")
    script = """
        import cowo
        cowo.spent.total, cowo.spent.strict = 10**6, True
        cowo.run(cowo.agent("q"), run_id="r")
    """
    with python(script, model):
        model.wait_until(lambda: model.in_flight)
    assert cowo.run(agent("q"), run_id="r") == "ok"
    assert (spent.usage.estimated, spent.spent()) == (400_000, 401_000)


def test_an_inner_run_and_its_outer_run_count_a_bill_once(model):
    script = """
        import sys, cowo
        graph = lambda: cowo.dag([cowo.task(f"q{n}") for n in range(3)])
        if {inner_first}:
            graph().run(run_id="inner")
        cowo.run(graph().arun(run_id="inner"), run_id="outer")
        print(cowo.spent.spent())
    """
    for inner_first in (False, True):
        with python(script.replace("{inner_first}", str(inner_first)), model) as process:
            assert process.communicate()[0] == "3000\n"


@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("fast", 2), ("flex", 0.5)])
def test_dollars_follow_the_tier_and_cache_writes(model, tier, factor):
    model.usage = Usage(input=100_000, cached=20_000, cache_write=70_000, output=1_000)
    cowo.run(agent("q", model="gpt-6.2-sol", config={"service_tier": tier}), run_id="r")
    usd = pytest.approx((10_000 * 2 + 20_000 * 0.1 + 70_000 * 2.5 + 1_000 * 10) / 1e6 * factor)
    assert spent.usage == model.usage
    assert spent.usd() == usd and runs.load("r").summary.usd == usd


def test_a_tool_that_runs_out_of_budget_stops_its_agent(model):
    async def delegate() -> str:
        return await agent("word " * spent.total if spent.total else "sub")

    def reply(request):
        answered = request.prompt == "sub" or "found" in "".join(request.tool_outputs)
        return "found" if answered else Call("delegate")

    model.reply, spent.total = reply, 10_000
    with pytest.raises(cowo.BudgetExceeded):
        cowo.run(agent("report", tools=[delegate]), run_id="r")
    spent.total = None
    assert cowo.run(agent("report", tools=[delegate]), run_id="r") == "found"


@pytest.mark.parametrize("usage", [Usage(input=900, output=49_100), Usage(input=50_000)])
async def test_a_request_is_not_sent_when_all_like_it_cost_more_than_is_left(model, usage):
    model.usage, spent.total = usage, 120_000
    with pytest.raises(cowo.BudgetExceeded):
        for n in range(3):
            await agent(f"q{n}")
    assert model.billed.total == 100_000


def test_new_agents_leave_enough_for_those_that_wait_in_tools(model):
    def slow() -> None:
        time.sleep(0.2)

    model.reply = lambda request: "done" if request.tool_outputs else Call("slow")
    spent.total = 20_000
    with pytest.raises(cowo.BudgetExceeded) as raised:
        dag([task(f"q{n}", tools=[slow]) for n in range(40)]).run(concurrency=4)
    assert len(raised.value.results) >= 9 and model.billed.total <= 20_000


def test_agents_in_tools_do_not_bar_their_own_children(model):
    async def delegate() -> str:
        return await agent("child")

    def reply(request):
        if request.prompt == "child" or request.tool_outputs:
            return Reply("done", usage=Usage(input=1_000, cached=900, output=10))
        return Reply(calls=[Call("delegate")], usage=Usage(input=1_000, output=4_000))

    model.reply = reply
    spent.set_price("scripted", input=1, cached=0.1, output=10)
    spent.total_usd = 0.55  # It costs 0.33, and would cost 0.66 if second requests were like first.
    assert dag([task(f"q{n}", tools=[delegate]) for n in range(8)]).run() == ["done"] * 8
