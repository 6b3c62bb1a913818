"""Workers and callers that die, leave, or never come."""

import asyncio
import json
import textwrap
import threading

import pytest

import cowo
from cowo.temporal import NoWorker, PayloadTooLarge, WorkerLost
from cowo.testing import Reply, shell
from tests.support import NEVER, Held, eventually, python, until, using_tool
from tests.temporal.harness import Fleet

CALLER = """
    import json, cowo
    parts = [cowo.task(f"part {n}", sandbox="read-only") for n in range(6)]
    answer = cowo.dag(parts >> cowo.task(lambda ups: " + ".join(ups))).run(run_id="r")
    print(json.dumps([answer, cowo.spent.spent() - cowo.spent.usage.estimated]))
"""


def test_nothing_is_lost_when_a_worker_and_then_the_caller_are_killed(own_fleet):
    fleet, model = own_fleet, own_fleet.model
    fleet.start("a", "b", options=["--concurrency", 4])
    finish = {f"part {n}": threading.Event() for n in range(6)}
    waiting = []

    def reply(request):
        if request.prompt not in finish:
            return request.prompt
        if not request.tool_outputs:
            return shell(f"echo {request.prompt}")
        waiting.append(fleet.worker_of(request))
        if waiting[-1] == "a":
            return NEVER
        assert finish[request.prompt].wait(100)
        return request.tool_outputs[0].strip().upper()

    def reported():
        beats = [str(each.info.heartbeat_details) for each in fleet.activities("RUNNING")]
        return sum("Requesting" in beat for beat in beats)

    model.reply = reply
    env = {"COWO_TEMPORAL": fleet.address, "COWO_FLEET_PATIENCE": "4"}
    with python(CALLER, model, **env) as caller:
        eventually(lambda: len(waiting) == 6 and reported() == 6)
        fleet.start("c", options=["--concurrency", 4])
        fleet.workers["a"].kill()
        eventually(lambda: len(waiting) - waiting.count("a") == 6)
        caller.kill()

    for prompt in list(finish)[:3]:
        finish[prompt].set()
    eventually(lambda: len(fleet.activities("COMPLETED")) == 3)
    with python(CALLER, model, **env) as caller:
        for event in finish.values():
            event.set()
        output, errors = caller.communicate()
    assert caller.returncode == 0, errors
    assert json.loads(output) == [" + ".join(finish).upper(), 13_000]
    assert model.billed.total == 13_000
    assert waiting.count("a") >= 2 and len(model.requests) == 13 + waiting.count("a")


async def test_a_lost_workers_writing_turns_move_only_if_idempotent(own_fleet, monkeypatch):
    fleet, model = own_fleet, own_fleet.model
    monkeypatch.setenv("COWO_FLEET_PATIENCE", "4")
    fleet.start("a")
    with cowo.defaults(fleet=fleet.address):
        chat, editor = cowo.session(), cowo.session()
        await chat.send("before")
        model.reply = using_tool(shell("touch file"))
        await editor.send("edit")
        model.reply = lambda request: NEVER
        careful = asyncio.ensure_future(cowo.agent("careful"))
        repeatable = asyncio.ensure_future(cowo.agent("repeatable", idempotent=True))
    await until(lambda: model.in_flight == 2)
    model.reply = lambda request: f"{fleet.worker_of(request)}: {request.prompts}"
    fleet.start("b")
    fleet.workers["a"].kill()

    assert await chat.send("after") == "b: ['before', 'after']"
    assert await repeatable == "b: ['repeatable']"
    with pytest.raises(WorkerLost, match="was not restarted") as caught:
        await careful
    assert isinstance(caught.value, cowo.ServerDied) and model.prompts.count("careful") == 1
    with pytest.raises(WorkerLost, match="has gone; the agent had begun to act"):
        await editor.send("where is the file?")
    assert await editor.send("go on anyway") == "b: ['edit', 'go on anyway']"


async def test_sigterm_drains_a_worker_and_a_second_moves_its_turns(own_fleet):
    fleet, model = own_fleet, own_fleet.model
    fleet.start("a")
    held = Held()
    model.reply = lambda request: held(request) if request.prompt == "short" else NEVER
    with cowo.defaults(fleet=fleet.address):
        short, long = (asyncio.ensure_future(cowo.agent(prompt)) for prompt in ("short", "long"))
        await until(lambda: model.in_flight == 2)
        worker = fleet.workers["a"]
        worker.terminate()
        assert "Draining" in worker.stdout.readline()
        model.reply = fleet.worker_of
        late = asyncio.ensure_future(cowo.agent("late"))
    held.let_go()
    assert await short == "re: short"
    fleet.start("b")
    assert await late == "b" and worker.poll() is None and not long.done()

    worker.terminate()
    assert await long == "b" and worker.wait(60) == 0

    fleet.workers["b"].terminate()
    assert fleet.workers["b"].wait(60) == 0


def test_a_turn_sends_nothing_more_without_its_caller_and_is_billed_once(own_fleet):
    fleet, model = own_fleet, own_fleet.model
    fleet.start("a")
    held, usage = Held(), cowo.Usage(input=9_000, output=1_000)
    model.reply = lambda request: held(request) and Reply(calls=[shell("sleep 0.1")], usage=usage)
    script = "import cowo; print(cowo.run(cowo.agent('loop'), run_id='r'), cowo.spent.spent())"
    env = {"COWO_TEMPORAL": fleet.address, "COWO_BUDGET": "100000", "COWO_FLEET_PATIENCE": "3"}
    with python(script, model, **env) as caller:
        model.wait_until(lambda: model.in_flight)
        caller.kill()
    held.let_go()
    eventually(lambda: fleet.activities("COMPLETED"))
    assert model.billed.total == 10_000

    # The next caller dies at the worst moment: with a bill recorded, but not its place in the turn.
    dying = """
        import os
        from cowo.temporal._remote_turn import RemoteTurn
        RemoteTurn._checkpoint = lambda self: os._exit(9)
    """
    with python(textwrap.dedent(dying) + script, model, **env) as caller:
        assert caller.wait(60) == 9

    model.reply = lambda request: f"{request.prompts}"
    with python(script, model, **env) as caller:
        assert caller.communicate()[0] == f"['loop'] {model.billed.total}\n"


def test_a_queued_turn_does_not_begin_without_its_caller(own_fleet):
    fleet, model = own_fleet, own_fleet.model
    fleet.start("a", options=["--concurrency", 1])
    model.reply = held = Held()
    script = "import cowo; print(cowo.dag([cowo.task(p, retries=0) for p in 'xy']).run(run_id='r'))"
    env = {"COWO_TEMPORAL": fleet.address, "COWO_FLEET_PATIENCE": "4"}
    with python(script, model, **env) as caller:
        eventually(lambda: model.in_flight and len(fleet.activities("RUNNING")) == 2)
        caller.kill()
    held.let_go()
    eventually(lambda: len(fleet.activities("COMPLETED")) == 2)
    assert len(model.requests) == 1

    with python(script, model, **env) as caller:
        assert caller.communicate()[0] == "['re: x', 're: y']\n"
    assert len(model.requests) == 2


async def test_with_no_worker_it_says_so(own_fleet, monkeypatch):
    fleet = own_fleet
    monkeypatch.setenv("COWO_FLEET_PATIENCE", "1")
    advice = f"cowo worker --temporal {fleet.server} --queue {fleet.queue}"
    with pytest.raises(NoWorker, match=advice):
        await cowo.dag(cowo.task("hello"), fleet=fleet.address).arun()


async def test_queued_turns_are_withdrawn_when_the_last_worker_leaves(own_fleet, monkeypatch):
    fleet = own_fleet
    monkeypatch.setenv("COWO_FLEET_PATIENCE", "3")
    fleet.start("a")
    assert await cowo.agent("one", fleet=fleet.address) == "re: one"
    fleet.workers["a"].terminate()
    fleet.workers["a"].wait(60)
    with pytest.raises(NoWorker):
        await cowo.agent("two", fleet=fleet.address)
    await until(lambda: fleet.activities("CANCELED"))


def test_a_servers_lower_size_limit_is_named_and_not_retried(strict_temporal, model, tmp_path):
    model.reply = lambda request: "x" * 400_000
    with Fleet(strict_temporal, model, tmp_path) as fleet:
        fleet.start("a")
        for prompt in ("x" * 400_000, "say a lot"):
            with pytest.raises(PayloadTooLarge, match="lower size limit"):
                cowo.run(cowo.agent(prompt, lean=True, fleet=fleet.address))
    assert model.prompts == ["say a lot"]
