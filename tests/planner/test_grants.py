"""A node gets its tools and no others, and a plan gets no more than its caller offers."""

import json
from pathlib import Path

import pytest

import cowo
from cowo import InvalidPlan, Plan
from cowo._agents.arguments.tools import Tool
from cowo._backend import ToolSpec
from cowo.testing import Call, Reply, scripted_model, shell
from tests.planner.team import (
    add_server,
    asked,
    draft,
    node,
    orders,
    plan_using,
    refund,
    team,
    wrote,
)
from tests.support import MODELS, add_config, in_turn, processes, until

MARKS = {
    "orders": "Count past orders.",
    "refund": "money back",
    "shell": "write_stdin",
    "web": "web__run",
}


def making(call):
    return lambda request: wrote(out=request.tool_outputs) if request.tool_outputs else call


def offered(request):
    return {name for name, mark in MARKS.items() if mark in str(request.tools)}


def catalogue(model):
    return list(json.loads(asked(model, "match")[-1].prompts[0].partition("## Catalogue")[2]))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_each_agent_has_its_own_tools_and_no_others(name):
    plan = draft(
        ("python", "", "out", "see sales"),
        ("database", "", "out", "size the table"),
        ("files", "", "out", "read files"),
        ("thinker", "", "out"),
        results="out",
    )
    reply = team(
        plan=plan,
        match={"python 1": ["orders"], "database 1": ["db/count"], "files 1": ["shell"]},
        python=making(Call("orders", {"product": "pot"})),
        database=making(
            Reply(calls=[Call(tool, namespace="mcp__db") for tool in ("count", "drop")])
        ),
        files=making(shell("echo hello")),
    )
    with scripted_model(reply, model=name) as model, cowo.defaults(tools=[orders, refund]):
        script = add_server(model, "db")
        versions = (await cowo.solve("A goal.", mcp=["db"])).artifacts["out"].versions
        assert versions["python"] == ["3"] and "hello" in versions["files"][0]
        counted, dropped = map(str, asked(model, "database")[1].body["input"][-2:])
        assert "17 rows" in counted and "drop" in dropped and "17 rows" not in dropped
        expected = {"python": {"orders"}, "files": {"shell"}, "plan": {"shell"}}
        for part in ("plan", "match", "python", "database", "files", "thinker", "merge", "report"):
            request = asked(model, part)[0]
            assert offered(request) == expected.get(part, set()), part
        await until(lambda: not processes(script))


async def test_the_catalogue_holds_what_the_caller_offers(model, caplog):
    add_server(model, "db")
    add_server(model, "narrow", 'enabled_tools = ["peek"]')
    add_server(model, "off", "enabled = false")
    add_config(model, '[mcp_servers.broken]\ncommand = "false"')
    model.reply = team(plan=draft(("a", "", "x", "tidy up"), results="x"), match={"a 1": []})

    await cowo.plan("A goal.", tools=[orders])
    assert catalogue(model) == ["shell", "orders", "db/count", "db/peek", "narrow/peek"]
    assert "db/drop: it is not marked read-only" in caplog.text
    assert "'broken' did not start" in caplog.text
    await cowo.plan("A goal.", mcp=["db"], lean=True)
    assert catalogue(model) == ["db/count", "db/drop", "db/peek"]
    await cowo.plan("A goal.", mcp=[])
    assert catalogue(model) == ["shell"]

    model.requests.clear()
    for server, complaint in [("bd", "no server 'bd'"), ("broken", "'broken' did not start")]:
        with pytest.raises(cowo.InvalidArgument, match=complaint):
            await cowo.plan("A goal.", mcp=[server])
    for tool, options, complaint in [
        ("db/drop", {}, "not marked read-only"),
        ("db/count", {"mcp": []}, "no MCP server 'db'"),
        ("db/count", {"mcp": {"db": {"enabled_tools": ["peek"]}}}, "no MCP server 'db'"),
        ("narrow/count", {}, "no MCP server 'narrow'"),
        ("off/count", {}, "no MCP server 'off'"),
        ("broken/count", {}, "did not start"),
        ("os.system", {"tools": [orders]}, "no such function"),
        ("shell", {"lean": True}, "turned off"),
        ("web_search", {}, "not OpenAI"),
    ]:
        with pytest.raises(InvalidPlan, match=complaint):
            await plan_using(tool).arun(**options)
    two = Plan("A goal.", [node("a", "", "x"), node("b", "x", "y", ["db/drop"])], ["y"])
    with pytest.raises(cowo.WorkFailed, match="not marked read-only"):
        await two.dag(partial=True).arun()
    assert not model.requests

    await two.dag(mcp=["db"]).arun()
    assert "Drop it all." in str(asked(model, "b")[0].tools)


@pytest.mark.codex
async def test_web_search_is_a_tool_like_any_other():
    with scripted_model(env={"OPENAI_API_KEY": "sk-made-up"}) as model:
        config = f'openai_base_url = "{model.url}"\n[analytics]\nenabled = false\n'
        (model.codex_home / "config.toml").write_text(config)
        nodes = [node("a", "", "x", ["web_search"]), node("b", "x", "y", ["shell"])]
        plan = Plan("A goal.", nodes, ["y"])
        await plan.arun()
        assert [offered(request) for request in model.requests] == [{"web"}, {"shell"}, set()]
        for options in ({"config": {"web_search": "disabled"}}, {"code_only": True}):
            with pytest.raises(InvalidPlan, match="turned off"):
                await plan.arun(**options)


async def test_a_match_outside_a_large_catalogue_is_repaired(model):
    async def run(arguments): ...

    tools = [Tool(ToolSpec(f"t{n}", "A tool.", {"type": "object"}), run) for n in range(1_100)]
    matches = in_turn({"a 1": ["pip"]}, {"a 1": ["t1099"]})
    model.reply = team(plan=draft(("a", "", "x", "a need"), results="x"), match=matches)
    plan = await cowo.plan("A goal.", tools=tools)
    assert plan.nodes[0].tools == ["t1099"] and "'pip' is not in the catalogue" in model.prompts[-1]


async def test_only_the_caller_can_open_the_sandbox(model):
    plan = draft(("only", "", "out", "write a file"), results="out")
    model.reply = team(
        plan=lambda request: plan if request.tool_outputs else shell("touch by-planner"),
        match={"only 1": ["shell"]},
        only=making(shell("touch by-node")),
    )
    await cowo.solve("A goal.")
    assert not list(Path().glob("by-*"))
    await cowo.solve("A goal.", sandbox="workspace-write")
    assert list(Path().glob("by-*")) == [Path("by-node")]


@pytest.mark.codex
async def test_agents_that_a_tool_starts_default_to_the_callers_options():
    def reply(request):
        if "Step 1" in request.prompts[0]:
            return None if request.tool_outputs else shell("touch made")
        return team(only=making(Call("fix", {"data": "it"})))(request)

    fix, plan = cowo.procedure("fix", ["Fix it."]), plan_using("fix")
    Path("sub").mkdir()
    with scripted_model(reply) as other, scripted_model(reply) as usual:
        await plan.arun(tools=[fix], model="mine", provider=other.url)
        assert [request.model for request in other.requests] == ["mine"] * 5 and not usual.requests
        assert not list(Path().rglob("made"))
        await plan.arun(tools=[fix], sandbox="workspace-write", cwd="sub")
        assert list(Path().rglob("made")) == [Path("sub/made")]
