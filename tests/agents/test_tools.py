import asyncio
import functools
import re
import sys
import threading
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel

import cowo
from cowo import agent, parallel
from cowo._agents.arguments.tools import as_tool
from cowo.testing import Call, Reply, scripted_model
from tests.support import (
    MODELS,
    NEVER,
    add_config,
    all_threads_unload,
    eventually,
    processes,
    until,
    using_tool,
)

# Small enough to start hundreds of times.
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "tiny", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {
            "type": "object", "properties": {"times": {"type": "integer", "maximum": 77}}}}]},
        "tools/call": {"content": [{"type": "text", "text": "pong"}]},
    }
    if "id" in request:
        found = results.get(request["method"])
        reply = {"result": found} if found else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
OFFICIAL_MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("maths")
@server.tool()
def double(n: int) -> int:
    return n * 2
server.run()
"""


class Point(BaseModel):
    x: int
    y: int


def move(point: Point, /, by: int = 1, *, schema: str = "") -> Point:
    """Move a point.

    Args:
        point: Where it is.
        by: How far.
    """
    if by == 0:
        raise ValueError("that is no move")
    return Point(x=point.x + by, y=point.y)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_a_function_is_a_tool(name):
    point = {"x": 1, "y": 2}
    with scripted_model(model=name) as model:
        for arguments, expected in [
            ({"point": point, "by": 2}, '{"x": 3, "y": 2}'),
            ({"point": {"x": "far"}}, "point.x: Input should be a valid integer"),
            ({"point": point, "extra": 1}, "extra: Extra inputs"),
            ({"point": point, "by": 0}, "ValueError: that is no move"),
        ]:
            model.reply = using_tool(Call("move", arguments))
            assert expected in await agent("go", tools=[move])
        described = str(model.requests[0].tools)
        assert "Move a point." in described and "How far." in described


async def test_bound_arguments_are_not_the_models_to_set(model):
    model.reply = using_tool(Call("move", {"point": {"x": 0, "y": 0}, "by": 9}))
    assert "by: Extra inputs" in await agent("go", tools=[functools.partial(move, by=1)])


def exec_command(): ...
def variadic(*values): ...


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        ([move, move], "two tools are named 'move'"),
        ([exec_command], "codex has a tool named"),
        ([lambda: 1], "cannot name a tool"),
        ([variadic], r"\*values"),
        (["move"], "not a function"),
    ],
)
def test_bad_tools_are_refused(tools, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        cowo.task("x", tools=tools)


def named(name):
    def tool(): ...

    tool.__name__ = name
    return tool


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_no_tool_may_have_a_name_that_codex_offers(name):
    optional = "token_budget deferred_executor request_permissions_tool standalone_web_search goals"
    features = {f"features.{feature}": True for feature in optional.split()}
    with scripted_model(model=name, login="chatgpt") as model:
        await agent("q", subagents=True, config=features)
    tools = [
        tool for tool in model.requests[0].tools if tool.get("namespace") in (None, "functions")
    ]
    offered = {tool.get("name") or tool["type"] for tool in tools}
    offered.update(re.findall(r"### `(\w+)`", str(tools)))
    assert {"exec_command", "new_context"} < offered
    for taken in (*offered, "exec-command", "mcp"):
        with pytest.raises(cowo.InvalidArgument, match="codex has a tool named"):
            cowo.task("q", tools=[named(taken)])
    with pytest.raises(cowo.InvalidArgument, match="two tools are named 'a_b'"):
        cowo.task("q", tools=[named("a-b"), named("a_b")])


async def test_tools_can_call_agents_at_concurrency_one_under_a_budget(model):
    cowo.limiter.limit, cowo.spent.total = 1, 6_000

    async def delegate(question: str) -> str:
        return await agent(question)

    def reply(request):
        if request.prompt != "outer":
            return request.prompt.upper()
        calls = [Call("delegate", {"question": question}) for question in "ab"]
        return "".join(request.tool_outputs) or Reply(calls=calls)

    model.reply = reply
    assert await agent("outer", tools=[delegate]) == "AB"
    assert (model.peak, cowo.limiter.running) == (1, 0)


async def test_a_slow_tool_blocks_no_other_agent(model):
    cowo.limiter.limit = 1
    entered, finish = threading.Event(), threading.Event()

    def slow() -> bool:
        entered.set()
        return finish.wait(60)

    model.reply = lambda r: using_tool(Call("slow"))(r) if r.prompt == "slow" else "quick"
    waiting = asyncio.create_task(agent("slow", tools=[slow]))
    await until(entered.is_set)
    assert await agent("other") == "quick"
    finish.set()
    assert await waiting == "got: true"


async def test_a_timeout_cancels_a_tool(model):
    cancelled = threading.Event()

    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    model.reply = using_tool(Call("hang"))
    with pytest.raises(cowo.AgentTimeout):
        await agent("go", tools=[hang], timeout=3)
    await until(cancelled.is_set)


async def test_an_agent_gets_only_the_mcp_servers_it_asks_for(model, tmp_path):
    (script := tmp_path / "maths.py").write_text(OFFICIAL_MCP_SERVER)
    add_config(model, f'[mcp_servers.maths]\ncommand = "{sys.executable}"\nargs = ["{script}"]')
    await agent("without")
    assert "double" not in str(model.requests[0].tools) and not processes(str(script))

    model.reply = using_tool(Call("double", {"n": 21}, namespace="mcp__maths"))
    assert "42" in await agent("with", mcp=["maths"])
    with pytest.raises(cowo.InvalidArgument, match=r"no server 'math'.*maths"):
        await agent("typo", mcp=["math"])


async def test_a_broken_mcp_server_is_an_error(model):
    with pytest.raises(cowo.RequestRejected, match="broken"):
        await agent("x", mcp={"broken": {"command": "false"}})
    assert not model.requests


async def test_the_model_is_told_an_mcp_tools_bounds_once(model):
    tiny = {"tiny": {"command": sys.executable, "args": ["-S", "-I", "-c", MCP_SERVER]}}
    async with cowo.session(mcp=tiny, lean=True) as source:
        await source.send("first")
        await agent("fork", context=source)
        await agent("rebuilt", context=source, instructions="Be brief.")
    assert [str(each.body["input"]).count('"maximum":77') for each in model.requests] == [1, 1, 1]
    assert "interrupted" not in str(model.requests[1].body["input"])


async def test_no_mcp_process_is_left_after_many_agents(model, tmp_path):
    (script := tmp_path / "tiny.py").write_text(MCP_SERVER)
    tiny = {"tiny": {"command": sys.executable, "args": ["-S", "-I", str(script)]}}
    await parallel([lambda: agent("x", mcp=tiny, lean=True)] * 24)
    assert all("ping" in str(request.tools) for request in model.requests)
    await until(lambda: not processes(str(script)))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_subagents_are_paid_for_and_stopped_with_their_parent(name):
    def spawn(message):
        extra = {} if name == "scripted" else {"task_name": message.lower(), "fork_turns": "none"}
        return Call("spawn_agent", {"message": message, **extra})

    def reply(request):
        if request.prompt != "parent":
            return NEVER if "SLOW" in str(request.body["input"][-2:]) else "child done"
        if not request.tool_outputs:
            return Reply(calls=[spawn("QUICK"), spawn("SLOW")])
        model.wait_until(lambda: len(model.requests) >= 4)
        eventually(lambda: cowo.spent.spent() >= 2_000)
        return "parent done"

    with scripted_model(reply, model=name) as model:
        assert await agent("parent", subagents=True) == "parent done"
        await until(lambda: not model.in_flight)
        assert cowo.spent.spent() - cowo.spent.usage.estimated == model.billed.total >= 3_000
        assert await all_threads_unload()


async def test_a_tool_that_exits_or_is_cancelled_is_only_an_error(model):
    def leave() -> None:
        sys.exit(2)

    async def stray() -> None:
        raise asyncio.CancelledError

    for tool, kind in [(leave, "SystemExit"), (stray, "CancelledError")]:
        model.reply = using_tool(Call(tool.__name__))
        assert kind in await agent("go", tools=[tool])


@pytest.mark.parametrize("compare", [False, True])
async def test_a_callable_object_is_not_taken_for_one_that_equals_it(compare):
    @dataclass(frozen=True)
    class Balance:
        account: dict = field(compare=compare)

        def __call__(self) -> int:
            return self.account["balance"]

    for balance in (1, 2):
        assert await as_tool(Balance({"balance": balance})).call({}) == (str(balance), True)
