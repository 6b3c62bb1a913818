import asyncio

import pytest
from pydantic import BaseModel

import cowo
from cowo import actors, dag, refine, step, task
from cowo._actors.state import open_waits
from cowo.testing import Call, Fault, scripted_model, shell
from tests.actors.support import Gate, act, echo, failure_of, scripts
from tests.support import MODELS, NEVER, Held, python, until


class Note(BaseModel):
    text: str


def reviewing(approve_at):
    def reply(request):
        if request.schema and "approved" in request.schema["properties"]:
            number = len(request.prompts)
            return {"feedback": f"flaw {number}", "approved": number == approve_at}
        return f"draft {len(request.prompts)}"

    return reply


def test_refine_is_a_node_and_more_rounds_repay_none(model):
    def graph(rounds):
        async def write(ups):
            return await refine(f"Write to {ups[0]}", criteria="Be brief.", rounds=rounds)

        return dag(task("Outline") >> step(write) >> task("Publish"))

    model.reply = reviewing(approve_at=3)
    with pytest.raises(cowo.WorkFailed) as raised:
        graph(2).run(run_id="r", concurrency=1)
    refusal = raised.value.failures["write"]
    assert isinstance(refusal, cowo.CheckFailed) and refusal.answer == "draft 2"
    assert "not approved in 2 round(s): flaw 2" in str(refusal)
    assert "Be brief." in model.prompts[1] and "Be brief." in model.prompts[2]

    graph(3).run(run_id="r", concurrency=1)
    revise, review, publish = model.requests[5:]
    assert "flaw 2" in revise.prompt and len(revise.prompts) == len(review.prompts) == 3
    assert review.prompt.endswith("draft 3") and publish.prompt.endswith("draft 3")


def test_a_killed_loop_repays_no_finished_round(model):
    source = "import cowo; print(cowo.run(cowo.refine('Write'), run_id='r'))"
    reply = reviewing(approve_at=3)
    model.reply = lambda request: NEVER if len(model.requests) == 5 else reply(request)
    with python(source, model):
        model.wait_until(lambda: len(model.requests) == 5)
    with python(source, model) as resumed:
        assert resumed.communicate()[0] == "draft 3\n"
    assert len(model.requests) == 7


async def test_refine_shows_changes_to_a_critic_that_cannot_write(model, checkout):
    def reply(request):
        if "fail" in request.prompt:
            return Fault(400)
        if not request.tool_outputs:
            return shell("echo changed > shared.txt")
        return {"feedback": "", "approved": True} if "Review" in request.prompt else {"text": "ok"}

    model.reply = reply
    changes = await refine("Change it", schema=Note, generator={"worktree": True})
    assert changes.value == Note(text="ok") and changes.files == ["shared.txt"]
    assert "+changed" in model.prompts[-1] and not checkout("status", "--porcelain")
    with pytest.raises(cowo.RequestRejected, match=r"fail \(generator\)"):
        await refine("fail")
    with pytest.raises(cowo.InvalidArgument, match="did you mean 'model'"):
        await refine("never sent", critic={"modle": "x"})
    assert "never sent" not in model.prompts


async def test_a_replayed_turn_sends_its_messages_again(model):
    model.reply = scripts(
        go=[
            act("send", to="log", message="first"),
            act("spawn", name="aide", instructions="Assist."),
            act("send", to="aide", message="report"),
            act("wait", name="aide"),
            Call("own_tool"),
            act("send", to="stranger", message="refused"),
        ],
        report=[act("ask", to="log", message="second")],
        again=[act("wait", name="aide"), act("ask", to="aide", message="more")],
    )

    async def program(log, *messages):
        async def own_tool() -> int:
            effects.append("ran")
            await system["log"].tell(Note(text="third"))
            return (await system["typed"].ask("count", schema=Note)).text

        async with actors(run_id="r") as system:
            system.spawn("log", log.append), system.spawn("typed")
            lead = system.spawn("lead", peers=["log"], max_children=1, tools=[own_tool])
            return [await lead.ask(message) for message in messages]

    script = model.reply
    model.reply = lambda request: Note(text="3") if request.schema else script(request)
    effects, before, after = [], [], []
    [answer] = await program(before, "go")
    paid = len(model.requests)
    assert await program(after, "go") == [answer] and len(model.requests) == paid
    assert before == after == ["first", "second", Note(text="third")] and effects == ["ran"]

    assert (await program([], "go", "again"))[1] == "[]\nre: more"
    assert [len(r.prompts) for r in model.requests if r.prompt.endswith("more")] == [2]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_a_turn_cut_off_in_the_middle_delivers_each_message_once(name):
    steps = [act("send", to="log", message="sent"), act("ask", to="peer", message="asked")]
    script = scripts(go=[*steps, act("send", to="log", message="last")])

    async def program(log):
        async with actors(run_id="r") as system:
            system.spawn("log", log.append), system.spawn("peer")
            return await system.spawn("lead", peers=["log", "peer"]).ask("go")

    with scripted_model(model=name) as model:
        model.reply = lambda r: Fault.usage_limit() if "asked" in r.prompt else script(r)
        with pytest.raises(cowo.UsageLimitReached):
            await program([])
        assert len(model.requests) == 3  # The lead is not left to answer without its peer.
        model.reply, log = script, []
        assert "re: asked" in await program(log)
    assert log == ["sent", "last"]
    assert sum(r.prompt == "go" and not r.tool_outputs for r in model.requests) == 1


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_a_budget_that_runs_out_between_two_calls_loses_no_message(name):
    reply = scripts(
        go=[act("send", to="peer", message="pass"), act("ask", to="peer", message="check")],
        check=[act("ask", to="log", message="2")],
        **{"pass": [act("send", to="log", message="1")]},
    )

    async def program(log):
        async with actors(run_id="r") as system:
            system.spawn("log", log.append), system.spawn("peer", peers=["log"], lean=True)
            await system.spawn("lead", peers=["peer"], lean=True).ask("go")

    with scripted_model(reply, model=name):
        for allowance in (1_500, 3_500):
            cowo.spent.total = cowo.spent.spent() + allowance
            with pytest.raises(cowo.BudgetExceeded):
                await program([])
        cowo.spent.total = None
        await program(log := [])
    assert log == ["1", "2"]


async def test_redo_has_an_agent_ask_a_changed_peer_again(model):
    model.reply = scripts(go=[act("ask", to="peer", message="which?")])

    async def program(version):
        async with actors() as system:
            system.spawn("peer", lambda _: version)
            return await system.spawn("lead", peers=["peer"]).ask("go")

    assert "old" in await cowo.arun(program("old"), run_id="r")
    assert "new" in await cowo.arun(program("new"), run_id="r", redo="lead")


async def test_a_message_that_cannot_be_sent_again_fails_the_turn(model):
    model.reply = scripts(go=[act("send", to="log", message="entry")])
    async with actors(run_id="r") as system:
        system.spawn("log", echo)
        await system.spawn("lead", peers=["log"]).ask("go")
    async with actors(run_id="r") as system:
        await system.spawn("log", echo).stop()
        error = await failure_of(system.spawn("lead", peers=["log"]).ask("go"))
    assert "its recorded tell of 'log' cannot be repeated" in str(error)


async def test_an_agent_that_is_no_actor_can_ask_but_not_tell(model):
    async def use(verb: str) -> str:
        return await getattr(system["echo"], verb)("hello")

    model.reply = scripts(go=[Call("use", {"verb": verb}) for verb in ("ask", "tell")])
    async with actors() as system:
        system.spawn("echo", echo)
        asked, told = (await cowo.agent("go", tools=[use])).split("\n")
    assert asked == "hello" and "spawn that agent as an actor" in told
    assert [dead.message for dead in system.dead_letters] == ["hello"]


@pytest.mark.parametrize("replay_is_first", [False, True])
async def test_replayed_asks_that_now_overlap_are_still_delivered(model, replay_is_first):
    model.reply = scripts(go=[act("ask", to="python", message="question")])
    gate = Gate()

    async def handler(message):
        if message == "ask the agent":
            await gate.handler(message)
            return await system["agent"].ask("other")
        return gate.seen.append(message)

    async with actors(run_id="r") as system:
        system.spawn("python", echo)
        await system.spawn("agent", peers=["python"]).ask("go")
    async with actors(run_id="r") as system:
        agent = system.spawn("agent", peers=["python"])
        python = system.spawn("python", handler)
        other = asyncio.ensure_future(python.ask("ask the agent"))
        replayed = asyncio.ensure_future(agent.ask("go"))
        if replay_is_first:
            await until(lambda: open_waits(agent._state))
        gate.open()
        assert await asyncio.gather(replayed, other) == ["question", "re: other"]
    assert gate.seen == ["ask the agent", "question"] and not system.dead_letters


async def test_an_agent_replays_until_its_messages_come_in_another_order(model):
    async def paid_for(order, **options):
        model.requests.clear()
        async with actors(run_id="r") as system:
            actor = system.spawn("agent", **options)
            for message in order:
                await actor.tell(message)
        return "".join(model.prompts)

    assert await paid_for("abcd") == "abcd"
    assert await paid_for("abdc") == "dc"
    assert await paid_for("abcd") == ""
    assert await paid_for("xyz", remember=False) == "xyz"
    assert await paid_for("zxy", remember=False) == ""


async def test_an_agent_without_memory_keeps_no_children(model):
    spawn = act("spawn", name="aide", instructions="Assist.")
    model.reply = scripts(go=[spawn, act("send", to="aide", message="work")])
    for _ in range(2):
        async with actors(run_id="r") as system:
            lead = system.spawn("lead", remember=False, max_children=1)
            for number in "12":
                assert (await lead.ask(f"{number} go")).startswith("Spawned aide.\nSent.")
        assert len(model.requests) == 8 and system.turns == 4


async def test_a_pool_gives_each_member_the_messages_that_it_had(model):
    held = Held()
    model.reply = lambda request: held(request) if request.prompt == "slow" else "quick"
    jobs = ["slow", "same", "same", "same", "other"]

    async def program():
        async with actors(run_id="r") as system:
            return await cowo.parallel(map(system.pool("pool", size=2).ask, jobs))

    first = asyncio.create_task(program())
    await until(lambda: len(model.requests) == len(jobs))
    held.let_go()
    assert await first == await program()
    assert len(model.requests) == len(jobs)


async def test_a_stop_at_once_falls_where_it_did(model):
    script = scripts(go=[Call("halt")])
    model.reply = lambda request: NEVER if request.prompt == "3" else script(request)

    async def program():
        async def halt() -> None:
            await until(lambda: "3" in model.prompts)
            await worker.stop(now=True)

        async with actors(run_id="r") as system:
            worker = system.spawn("worker")
            for job in "012345":
                await worker.tell(job)
            await system.spawn("boss", tools=[halt]).ask("go")
        return sorted(dead.message for dead in system.dead_letters)

    assert await program() == ["3", "4", "5"]
    model.reply = script
    model.requests.clear()
    assert await program() == ["3", "4", "5"] and not model.requests


@pytest.mark.parametrize("fault", [Fault(400), NEVER], ids=["crash", "timeout"])
async def test_an_ask_that_failed_makes_a_resume_pay_for_nothing(model, fault):
    asks = [Call("consult", {"text": text}) for text in ("one", "two", "two", "three")]
    script = scripts(go=asks, two=[act("ask", to="log", message="entry")])
    failed = []

    def reply(request):
        if request.prompt == "two" and request.tool_outputs and not failed:
            failed.append(request)
            return fault
        return script(request)

    async def program(**policy):
        async def consult(text: str) -> str:
            asking = asyncio.ensure_future(peer.ask(text))
            if fault is NEVER and text == "two" and not failed:
                await until(lambda: failed)
                peer._state.withdraw(peer._state.letter, cowo.ActorError("late", reason="timeout"))
            return await asking

        async with actors(run_id="r", **policy) as system:
            system.spawn("log")
            peer = system.spawn("peer", peers=["log"])
            answer = await system.spawn("lead", tools=[consult]).ask("go")
        return answer, peer.restarts, system.turns

    model.reply = reply
    first = await program()
    model.requests.clear()
    assert await program(max_restarts=0) == first and not model.requests
