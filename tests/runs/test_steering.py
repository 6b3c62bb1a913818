import asyncio
import json
import signal

import psutil
import pytest

import cowo
from cowo import agent, dag, each, runs, step, task
from cowo._runs import steering
from cowo._runtime.scope import enclosing_scope
from cowo.testing import scripted_model, shell
from tests.support import FOR_EVER, NEVER, Held, eventually, until
from tests.views.common import command, cowo_process, json_of, script


def states(run_id="r"):
    return [task.state for task in runs.load(run_id).tasks]


def test_from_another_terminal(model, capsys, monkeypatch):
    model.reply = held = Held()
    script("""
        import cowo
        print(cowo.dag([cowo.task(f"q{n}") for n in range(6)]).run(concurrency=1))
    """)
    with cowo_process(model, "run", "flow.py", "--run-id", "r") as process:
        model.wait_until(lambda: model.in_flight == 1)
        with cowo_process(model, "watch", "r", "--json") as watcher:
            assert json.loads(watcher.stdout.readline())["event"] == "RunStarted"
            assert psutil.Process(process.pid).net_connections("inet") == []

            assert json_of(capsys, "pause", "r")["paused"] and runs.recent()[0].status == "paused"
            assert command(capsys, "steer", "r", "q0", "be brief")[1] == "Sent to: q0\n"
            assert "middle of a turn" in command(capsys, "steer", "r", "q5", "hello")[2]
            held.let_go(2)
            eventually(lambda: states()[0] == "done")
            limits = json_of(capsys, "set", "r", "--concurrency", 3, "--budget", 500_000)
            assert limits == {"concurrency": 3, "paused": True, "tokens": 500_000, "usd": None}
            assert [prompt[:8] for prompt in model.prompts] == ["q0", "be brief"]
            assert states()[1:] == ["pending"] * 5
            assert runs.load("r").task("q0").turns[0].messages == ["be brief"]
            assert "needs a price" in command(capsys, "set", "r", "--budget", "5usd")[2]

            process.send_signal(signal.SIGSTOP)
            with monkeypatch.context() as patch, pytest.raises(runs.RunNotLive, match="withdrawn"):
                patch.setattr(steering, "_REPLY_SECONDS", 0)
                runs.cancel("r")
            process.send_signal(signal.SIGCONT)

            assert command(capsys, "unpause", "r")[1].startswith("Running. Concurrency: 3.")
            model.wait_until(lambda: model.in_flight == 3)
            assert command(capsys, "cancel", "r", "q1")[1] == "Cancelled: q1\n"
            eventually(lambda: states() == ["done", "cancelled", *["running"] * 3, "pending"])
            assert command(capsys, "cancel", "last")[0] == 0
            _, errors = process.communicate()
            held.let_go()
            watcher.communicate()
    assert process.returncode == watcher.returncode == 130 and "cowo resume r" in errors

    assert command(capsys, "resume", "r")[0] == 0
    assert model.prompts.count("q0") == 1 and cowo.spent.total == 500_000


async def test_a_pause_holds_one_run_and_not_its_neighbour(model):
    async def pause(ups):
        runs.pause("paused")
        cowo.limiter.limit = 1  # The program's own changes do not lift a pause.

    paused = asyncio.create_task(dag(step(pause) >> task("held")).arun(run_id="paused"))
    await until(lambda: runs.recent() and states("paused")[:1] == ["done"])
    assert await agent("free") == "re: free" and model.prompts == ["free"]
    runs.unpause("paused")
    assert (await paused).startswith("re: held")


@pytest.mark.parametrize("hold", [runs.pause, lambda run: runs.set_limits(run, concurrency=0)])
def test_a_held_run_can_be_cancelled_with_the_runs_inside_it(hold):
    async def main():
        hold("outer")
        inner = asyncio.create_task(dag(task("q")).arun(run_id="inner", concurrency=4))
        await until(lambda: len(runs.recent()) == 2 and states("inner"))
        runs.cancel("outer")
        await inner

    with pytest.raises(cowo.RunCancelled):
        cowo.run(main(), run_id="outer")
    assert [run.status for run in runs.recent()] == ["interrupted"] * 2
    assert cowo.limiter.limit == 16


async def sleep_after_a_race():
    sleeping = step(lambda ups: asyncio.sleep(FOR_EVER), join="first")
    await dag([task("loser"), step(lambda ups: "winner")] >> sleeping).arun()


async def ask_an_actor():
    async with cowo.actors() as system:
        await system.spawn("actor").ask("q")


async def label_items():
    await cowo.map("q", ["a", "b", "c"], batch=2)


async def ask_twice():
    await cowo.parallel([lambda: agent("a"), lambda: agent("b")])


@pytest.mark.parametrize("work", [sleep_after_a_race, ask_an_actor, label_items, ask_twice])
async def test_any_work_can_be_cancelled_under_a_limit_of_0(model, work):
    cowo.limiter.limit = 0
    running = asyncio.create_task(cowo.arun(work(), run_id="r"))
    awaited = {"cancelled"} if work is sleep_after_a_race else {"pending", "running"}
    await until(lambda: runs.recent() and awaited.intersection(states()))
    await asyncio.to_thread(runs.cancel, "r")
    with pytest.raises(cowo.RunCancelled):
        await running
    assert cowo.limiter.limit == 0 and not model.requests


@pytest.mark.parametrize("holder", ["limiter", "Limits"])
async def test_cancelling_a_held_run_leaves_the_others_held(model, holder):
    limits = cowo.Limits(concurrency=0 if holder == "Limits" else 4)
    cowo.limiter.limit = 0 if holder == "limiter" else 4
    with limits:
        doomed = asyncio.create_task(dag(task("a"), task("b")).arun(run_id="doomed"))
        other = asyncio.create_task(dag(task("c"), task("d")).arun(run_id="other"))
    await until(lambda: len(runs.recent()) == 2 and states("doomed") and states("other"))
    await asyncio.to_thread(runs.cancel, "doomed")
    with pytest.raises(cowo.RunCancelled):
        await doomed
    await asyncio.to_thread(runs.cancel, "other", "c")
    await until(lambda: states("other") == ["cancelled", "pending"])
    assert 0 in (cowo.limiter.limit, limits.concurrency) and not model.requests

    cowo.limiter.limit = limits.concurrency = 4
    with pytest.raises(cowo.WorkFailed) as failed:
        await other
    assert failed.value.results == {"d": "re: d"}


@pytest.mark.codex
def test_cancelling_a_fan_out_reaches_its_tasks_with_the_journal_off():
    async def main():
        fan = step(lambda ups: ["a", "b"]) >> each(task, label="fan")
        running = asyncio.create_task(dag(fan).arun(return_exceptions=True))
        await until(lambda: model.in_flight == 2)
        assert runs.cancel("r", "fan") == "fan"
        return await running

    with scripted_model(lambda request: NEVER, env={"COWO_JOURNAL": "off"}) as model:
        assert list(map(type, cowo.run(main(), run_id="r"))) == [cowo.TaskCancelled] * 2


def test_a_lowered_budget_stops_the_run(model):
    lower = step(lambda ups: runs.set_limits("r", budget=1000))
    with pytest.raises(cowo.BudgetExceeded):
        dag(task("first") >> lower >> task("second")).run(run_id="r")
    assert model.prompts == ["first"]


def test_bad_commands_are_refused():
    for limits in ({}, {"concurrency": -1}, {"budget": "lots"}):
        with pytest.raises(cowo.InvalidArgument, match=r"concurrency|budget"):
            runs.set_limits("r", **limits)

    async def twins():
        waiting = [dag(cowo.gate("Go?")) for _ in range(2)]
        async with asyncio.TaskGroup() as group:
            for graph in waiting:
                group.create_task(graph.arun(return_exceptions=True))
            await until(lambda: states() == ["waiting"] * 2)
            with pytest.raises(cowo.InvalidArgument, match="give a number: #1, #2"):
                runs.cancel("r", "Go?")
            assert [runs.cancel("r", 1), runs.cancel("r", "#2")] == ["Go?"] * 2

    cowo.run(twins(), run_id="r")


async def test_a_pause_reaches_a_limiter_that_another_layer_made(model):
    async with cowo.actors(run_id="r", concurrency=2):
        assert runs.pause("r").concurrency == 2
        held = asyncio.create_task(agent("held"))
        await until(lambda: len(states()) == 2)
        assert enclosing_scope().limiter.limit == 0 and not model.requests
        runs.unpause("r")
        assert await held == "re: held"


def test_cancel_interrupts_the_scripts_own_code(model):
    script("import time; print('begun', flush=True); time.sleep(50); print('published')")
    with cowo_process(model, "run", "flow.py", "--run-id", "r") as process:
        assert process.stdout.readline() == "begun\n"
        runs.cancel("r")
        assert (process.communicate()[0], process.returncode) == ("", 130)
    assert runs.recent()[0].status == "interrupted"


async def test_a_concurrency_of_0_is_a_pause_that_unpause_ends(model):
    hold = step(lambda ups: runs.set_limits("r", concurrency=0).paused)
    running = asyncio.create_task(dag(hold >> task("q")).arun(run_id="r", concurrency=3))
    await until(lambda: [run.status for run in runs.recent()] == ["paused"])
    assert not model.requests and runs.unpause("r") == runs.RunLimits(3, False, None, None)
    assert (await running).startswith("re: q") and cowo.limiter.limit == 16


async def test_steering_lets_the_request_in_flight_finish_and_counts_it(model):
    model.reply = lambda request: held(request) if request.prompt == "q" else "steered"
    held = Held()
    running = asyncio.create_task(dag(task("q")).arun(run_id="r"))
    await until(lambda: model.in_flight)
    await asyncio.to_thread(runs.steer, "r", "q", "be brief")
    await until(lambda: [turn for it in runs.load("r").tasks for turn in it.turns if turn.messages])
    held.let_go()
    assert await running == "steered"
    assert len(model.requests) == 2 and cowo.spent.spent() == 2000
    assert "full answer" in model.prompts[1]


@pytest.mark.parametrize("has_acted", [False, True])
@pytest.mark.parametrize("was_read", [False, True])
async def test_a_resumed_agent_gets_a_steering_message_once(model, has_acted, was_read):
    held, acts = Held(), [shell("true")] * has_acted
    model.reply = lambda request: acts.pop() if acts else held(request) and shell("true")
    graph = dag(task("q"))
    running = asyncio.create_task(graph.arun(run_id="r", return_exceptions=True))
    await until(lambda: len(model.requests) == 1 + has_acted)
    await asyncio.to_thread(runs.steer, "r", "q", "do not push")
    if was_read:
        held.let_go(2)
        await until(lambda: len(model.requests) == 3 + has_acted)
    graph["q"].cancel()
    await running
    model.reply = lambda request: "".join(request.prompts)
    held.let_go()
    seen = await graph.arun(run_id="r")
    assert seen.startswith("q") and seen.count("do not push") == 1


def test_an_inner_runs_task_is_found_under_the_outer_id(model):
    model.reply = lambda request: NEVER

    async def main():
        inner = asyncio.create_task(dag(task("q")).arun(run_id="inner", return_exceptions=True))
        await until(lambda: model.in_flight)
        assert runs.cancel("outer", "q") == "q"
        return await inner

    assert isinstance(cowo.run(main(), run_id="outer"), cowo.TaskCancelled)
