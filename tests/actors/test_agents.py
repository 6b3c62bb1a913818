import asyncio
import json
from pathlib import Path

import pytest
from pydantic import BaseModel

import cowo
from cowo import ActorError, InvalidArgument, _events as events, actors
from cowo._runtime.runtime import current_runtime
from cowo.testing import Fault, Reply, scripted_model, shell
from tests.actors.support import act, echo, failure_of, scripts
from tests.support import MODELS, NEVER, Held, all_threads_unload, ask_server, servers, until


class Verdict(BaseModel):
    approved: bool


def tools_of(request):
    return {tool.get("name") for tool in request.tools if "actor_" in tool.get("name", "")}


@pytest.mark.own_server
async def test_an_agent_is_a_session_until_it_crashes(model):
    faults = {"crash": Fault(400), "hang": NEVER, "judge": Verdict(approved=True)}
    model.reply = lambda request: faults.get(request.prompt, f"re: {request.prompt}")
    seen = []
    current_runtime().events.subscribe(seen.append)
    async with actors(backoff=0) as system:
        crowd = [system.spawn(f"idle {n}") for n in range(500)]
        critic = system.spawn("critic", instructions="Find the flaws.")
        assert not servers(model)

        await critic.tell(Verdict(approved=False))
        assert await critic.ask("judge", schema=Verdict) == Verdict(approved=True)
        assert model.requests[-1].prompts == ['{"approved": false}', "judge"]
        assert "Find the flaws." in model.requests[-1].instructions
        assert not tools_of(model.requests[-1])

        error, after = await asyncio.gather(failure_of(critic.ask("crash")), critic.ask("after"))
        assert isinstance(error.__cause__, cowo.RequestRejected) and after == "re: after"
        assert model.requests[-1].prompts == ["after"] and model.prompts.count("crash") == 1
        assert (await failure_of(critic.ask("hang", timeout=0.5))).reason == "timeout"
        assert await critic.ask("last") == "re: last"
        assert len((await ask_server("thread/loaded/list"))["data"]) <= 2 < len(crowd)
    assert await all_threads_unload()
    [(label, usage)] = cowo.spent.by_label.items()  # The hung request is charged an estimate.
    assert (label, usage.total - usage.estimated, system.turns) == ("critic", model.billed.total, 6)
    block, *turns = [event for event in seen if isinstance(event, events.TaskAdded)]
    assert [(turn.name, turn.parent) for turn in turns] == [("critic", block.task_id)] * 6


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_agents_talk_by_themselves_at_concurrency_one(name):
    lead = [
        act("ask", to="expert", message="deeper"),
        act("spawn", name="aide", instructions="Assist."),
        act("send", to="aide", message="one"),
        act("send", to="aide", message="two"),
        act("wait", name="aide"),
        act("close", name="aide"),
        act("ask", to="expert", message="back"),
    ]
    reply = scripts(
        go=lead,
        deeper=[act("ask", to="python", message="hello")],
        back=[act("ask", to="lead", message="well?")],
    )
    with scripted_model(reply, model=name) as model:
        async with actors(concurrency=1) as system:
            boss = system.spawn("lead", peers=["expert"], max_children=1, instructions="Lead.")
            python = system.spawn("python", lambda text, me: f"{text}, {me.sender.name}")
            system.spawn("expert", peers=[python, boss])
            asked, _, _, _, answers, _, cycle = (await boss.ask("go")).split("\n")
            assert boss.children == []
    assert asked == "hello, expert" and "expert -> lead -> expert" in cycle
    assert json.loads(answers) == [{"answer": "re: one"}, {"answer": "re: two"}]
    aide = next(r for r in model.requests if r.prompt == "Message from the agent 'lead':\n\none")
    assert "Lead.\n\nAssist." in aide.instructions and model.peak == 1


async def test_agents_keep_to_their_peers_depth_count_and_rights(model):
    spawn = lambda name, **more: act("spawn", name=name, instructions="Help.", **more)  # noqa: E731
    model.reply = scripts(
        go=[
            act("send", to="stranger", message="psst"),
            act("close", name="friend"),
            act("close", name="given"),
            spawn("../x"),
            spawn("child", read_only=True),
            act("ask", to="child", message="nest"),
            spawn("third"),
            shell("touch by-lead"),
        ],
        nest=[spawn("grandchild"), act("ask", to="grandchild", message="write")],
        write=[shell("touch by-grandchild; echo tried")],
    )
    async with actors() as system:
        system.spawn("stranger", echo), system.spawn("friend", echo)
        lead = system.spawn("lead", peers=["friend"], max_children=2, max_depth=2)
        lead.spawn("given", echo)
        answer = await lead.ask("go")
        assert "lead/child/grandchild" in system and "lead/third" not in system
        assert (await failure_of(system.spawn("typo", peers=["frend"]).ask("hi"))).__cause__
    for refusal in (
        *("cannot reach 'stranger', only ['friend']", "no child named 'friend'"),
        *("no child named 'given'", "a name has 1 to 64", "all 2 children allowed exist", "tried"),
    ):
        assert refusal in answer
    assert Path("by-lead").exists() and not Path("by-grandchild").exists()
    deepest = next(request for request in model.requests if request.prompt.endswith("write"))
    assert tools_of(deepest) == {"actor_send", "actor_ask", "actor_wait"}
    assert "hi" not in model.prompts


async def test_the_program_cannot_give_a_child_more_rights_either(tmp_path):
    def look(path: str) -> str:
        return path

    def write(path: str) -> str:
        return path

    (tmp_path / "inside").mkdir()
    async with actors() as system:
        parent = system.spawn(
            "parent", sandbox="read-only", cwd="inside", tools=[look], worktree=True, lean=True
        )
        below = parent.supervisor("group").spawn("python", echo)
        for name, value in {
            "sandbox": "workspace-write",
            "cwd": ".",
            "network": True,
            "scratch": True,
            "subagents": True,
            "tools": [write],
            "mcp": ["any"],
            "env": {"A": "b"},
            "config": {"a": 1},
            "worktree": False,
            "lean": False,
            "provider": "other",
            "peers": ["parent"],
            "max_children": 1,
        }.items():
            with pytest.raises(InvalidArgument, match=f"parent 'parent'.* more in: {name}"):
                below.spawn("child", **{name: value})
        with pytest.raises(InvalidArgument, match="more in: mcp"):
            below.spawn("child", context=cowo.session(mcp=["any"]))
        with cowo.defaults(sandbox="full-access"):
            assert below.spawn("child", tools=[look]).name == "parent/python/child"


async def test_the_turn_cap_ends_agents_that_would_talk_for_ever(model):
    model.reply = scripts(
        ping=[act("send", to="b", message="pong")], pong=[act("send", to="a", message="ping")]
    )
    with pytest.raises(ActorError, match="used up max_turns=4"):
        async with actors(max_turns=4) as system:
            system.spawn("b", peers=["a"])
            await system.spawn("a", peers=["b"]).tell("ping")
    assert sum(not request.tool_outputs for request in model.requests) == 4


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(Fault(401), cowo.AuthError), (Fault.usage_limit(), cowo.UsageLimitReached)],
)
async def test_a_fatal_error_ends_the_system_once_paid_turns_are_recorded(model, fault, kind):
    held = Held()
    model.reply = lambda request: fault if request.prompt == "fails" else held(request)
    with pytest.raises(kind):
        async with actors(run_id="r") as system:
            await system.spawn("asker", system.spawn("slow").ask).tell("paid for")
            await until(lambda: model.in_flight)
            faulty = system.spawn("faulty")
            try:
                await asyncio.gather(faulty.ask("fails"), faulty.tell("behind it"))
            finally:
                asyncio.get_running_loop().call_later(0.2, held.let_go)
    async with actors(run_id="r") as system:
        assert await system.spawn("slow").ask("paid for") == "re: paid for"
    assert model.prompts == ["paid for", "fails"] and faulty.restarts == 0


async def test_the_budget_is_shared_and_its_error_keeps_the_results(model):
    model.reply = lambda _: Reply("done")
    cowo.spent.total = 5_000
    with pytest.raises(cowo.BudgetExceeded) as raised:
        async with actors(concurrency=1) as system:
            pool = system.pool("pool", size=2, lean=True, remember=False)
            await cowo.parallel(pool.ask(f"job {n}") for n in range(20))
    assert 3_000 <= model.billed.total <= 5_000
    assert len(raised.value.results) == len(model.requests)
    assert all(len(request.prompts) == 1 for request in model.requests)


@pytest.mark.parametrize("nested", [False, True])
async def test_the_cap_on_turns_ends_a_handler_that_calls_agents_for_ever(model, nested):
    async def again(message, me):
        if nested:
            async with actors() as inner:
                await inner.spawn("agent").ask("q")
        else:
            await cowo.parallel([cowo.agent("q"), cowo.agent("q")])
        await me.tell("again")

    with pytest.raises(ActorError, match="used up max_turns=3"):
        async with actors(max_turns=3) as system:
            await system.spawn("loop", again).tell("go")
    assert len(model.requests) == (3 if nested else 6)
