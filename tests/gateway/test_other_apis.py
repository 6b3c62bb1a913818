"""Services that do not speak the Responses API, through the real codex and the real LiteLLM."""

import asyncio
import base64
import json
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel

import cowo
from cowo._backend.sampling import ZERO_WHERE_TAKEN
from cowo._runtime.runtime import current_runtime
from cowo.testing import Reply, scripted_model, shell
from tests.codex import services as wire
from tests.codex.services import KEYS, Fails, Says
from tests.support import eventually

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
PIXEL += "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
OPENAI_KEY = "made-up-openai-key-0123456789"

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """LiteLLM takes seconds to start, so one loop keeps one runtime up for all these tests."""
    home = str(tmp_path_factory.mktemp("home"))
    with wire.services() as services, start_blocking_portal() as portal:
        env = {"HOME": home, "OPENAI_API_KEY": OPENAI_KEY, "GROQ_API_BASE": services.url}
        with scripted_model(env=services.env | env) as services.openai:
            portal.call(current_runtime().engine)
            yield services


@pytest.fixture(autouse=True)
def isolated(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared.reply = lambda heard: Says("ok")
    shared.heard.clear()
    shared.malformed.clear()
    yield
    assert not shared.malformed and not shared.strays
    assert OPENAI_KEY not in str(shared.heard)


@pytest.fixture(params=["anthropic", "gemini", "chat"])
def route(request, shared):
    return routes(shared)[request.param]


def routes(services):
    chat = cowo.Provider(f"{services.url}/v1", "CHAT_API_KEY", api="chat")
    return {
        "anthropic": {"provider": "anthropic", "model": "claude-haiku-4-5"},
        "gemini": {"provider": "gemini", "model": "gemini-2.5-flash"},
        "chat": {"provider": chat, "model": "vendor/some-model"},
    }


def ask(prompt="Go.", **options):
    return cowo.run(cowo.agent(prompt, **{"lean": True, "retries": 0, **options}))


def translators():
    children = psutil.Process().children()
    return [child for child in children if "cowo._gateway.litellm_program" in child.cmdline()]


class Sum(BaseModel):
    total: int


def double(n: int) -> int:
    return n * 2


def test_a_full_agent_uses_the_shell_and_a_python_tool_under_a_schema(shared, route):
    steps = [
        Says(call=("exec_command", {"cmd": "echo $((7 * 303)); env"})),
        Says(call=("double", {"n": 2121})),
        Says('{"total": 4242}'),
    ]
    shared.reply = lambda heard: steps[len(heard.all("result"))]
    options = {"tools": [double], "schema": Sum, "instructions": "Be exact.", "effort": "low"}
    assert ask(**route, lean=False, **options).total == 4242

    last = shared.heard[-1]
    output, doubled = last.all("result")
    assert "2121" in output and "4242" in doubled and "made-up" not in output
    assert {"exec_command", "double"} <= set(last.tools) and "Be exact." in last.system
    assert wire.SIGNATURE in str(last.body) or route["model"] == "vendor/some-model"
    assert last.schema or '"total"' in last.system
    assert last.key in KEYS.values() and "x-cowo-secret" not in last.headers


def test_a_schema_an_image_and_the_usage_come_through(shared, route):
    Path("dot.png").write_bytes(base64.b64decode(PIXEL))
    shared.reply = lambda heard: Says('{"total": 1}')
    graph = cowo.dag(cowo.task("Count.", schema=Sum, images=["dot.png"], lean=True, **route))
    assert graph.run() == Sum(total=1)

    (heard,) = shared.heard
    assert heard.all("image") == [PIXEL] and list(heard.schema["properties"]) == ["total"]
    assert route["model"] in (heard.body.get("model") or heard.path)
    usage = graph.usage
    assert (usage.input, usage.cached, usage.output) == (2400, 2000, 50)


def test_a_model_has_the_price_that_its_provider_asks(shared):
    def usd(**route):
        with cowo.Limits() as limits:
            ask(**route)
        return limits.spent.usd()

    claude = wire.FRESH * 1 + wire.CACHED * 0.1 + wire.WRITTEN * 1.25 + wire.OUTPUT * 5
    assert usd(**routes(shared)["anthropic"]) == pytest.approx(claude / 1e6)
    assert usd(provider="groq", model="llama-3.3-70b-versatile") > 0
    assert shared.heard[-1].body["model"] == "llama-3.3-70b-versatile"


def test_claude_is_asked_to_cache_only_what_will_be_read_again(shared):
    route = routes(shared)["anthropic"]
    ask(**route, instructions="Rules.")
    ask(**route, instructions="Rules.", tools=[double])
    once, going_on = (heard.body for heard in shared.heard)
    assert "cache_control" in once["system"][-1] and "cache_control" in going_on["system"][-1]
    assert "cache_control" not in json.dumps(once["messages"])
    assert "cache_control" in going_on["messages"][-1]["content"][-1]


def test_claudes_loop_is_cached_up_to_its_newest_result_and_effort_leaves_it_its_length(shared):
    shared.reply = lambda heard: (
        Says("ok") if len(heard.all("result")) == 2 else Says(call=("double", {"n": 1}))
    )
    ask(**routes(shared)["anthropic"], tools=[double], effort="low")
    for heard in shared.heard:
        assert "cache_control" in heard.body["messages"][-1]["content"][-1]
        assert heard.body["max_tokens"] == 64_000


def test_reasoning_that_is_bound_to_another_prefix_is_dropped_and_the_turn_goes_on(shared):
    async def converse():
        async with cowo.session(**routes(shared)["anthropic"], lean=True, effort="low") as chat:
            await chat.send("One.")
            return await cowo.agent("Two.", context=chat, instructions="Be brief.", retries=0)

    shared.reply = lambda heard: Fails("bound") if wire.SIGNATURE in str(heard.body) else Says("ok")
    assert cowo.run(converse()) == "ok"
    assert shared.heard[-1].all("text")[:2] == ["One.", "ok"] and len(shared.heard) == 3


def test_a_temperature_and_a_limit_are_sent_or_refused(shared, route):
    ask(**route, temperature=0.25, max_output_tokens=777)
    assert "0.25" in str(shared.heard[0].body) and "777" in str(shared.heard[0].body)
    claude = routes(shared)["anthropic"]
    for options in claude | {"effort": "low"}, claude | {"model": "claude-opus-5-5"}:
        with pytest.raises(cowo.InvalidArgument, match="temperature"):
            ask(**options, temperature=0)
    ask(**options, temperature=ZERO_WHERE_TAKEN)
    assert len(shared.heard) == 2 and "temperature" not in shared.heard[1].body


def test_a_strict_cap_bounds_each_request(shared, route):
    with cowo.Limits(budget=40_000) as limits:
        limits.spent.strict = True
        ask(**route)
    assert "32000" in str(shared.heard[0].body)


def test_a_conversation_goes_on_and_forks(shared, route):
    shared.reply = lambda heard: Says(" ".join(heard.all("text")))
    first = cowo.task("a", lean=True, **route)
    graph = cowo.dag(first >> [cowo.task(each, context=first) for each in "bc"])
    assert [answer.split()[:3] for answer in graph.run()] == [
        ["a", "a", "b"],
        ["a", "a", "c"],
    ]


def test_a_conversation_can_climb_from_openai_to_another_service(shared):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "b3BhcXVl"}
    shared.openai.reply = lambda request: (
        Reply("poor", items=[reasoning]) if request.tool_outputs else shell("echo seen")
    )

    async def converse():
        async with cowo.session(model=["gpt-6.2-sol", routes(shared)["anthropic"]]) as chat:
            await chat.send("Look.")
            return await chat.send("Say ok.", check=lambda answer: answer == "ok", repairs=0)

    assert cowo.run(converse()) == "ok"
    (heard,) = shared.heard
    assert "seen" in heard.all("result")[0] and "b3BhcXVl" not in str(heard.body)


def test_errors_keep_their_kind(shared, route):
    cases = [
        (Fails("invalid"), cowo.RequestRejected, "the request is invalid"),
        (Fails("model"), cowo.UnknownModel, "model"),
        (Fails("context"), cowo.ContextTooLong, ""),
        (Fails("credit"), cowo.UsageLimitReached, "credit|quota"),
        (Fails("down"), cowo.ProviderError, "(?i)overloaded"),
        (Says("half an answer", ending="cut"), cowo.ProviderError, "ended before"),
        (Says("half an answer", ending="error"), cowo.ProviderError, "(?i)overloaded"),
        (Says("half an answer", ending="length"), cowo.RequestRejected, "max_output_tokens"),
        (Says("half an answer", ending="refusal"), cowo.RequestRejected, "content_filter"),
        (Says("half an answer", ending="MALFORMED_RESPONSE"), cowo.ProviderError, "MALFORMED"),
        (Fails("rate"), cowo.RateLimited, ""),
    ]
    for reply, kind, words in cases:
        shared.heard.clear()
        shared.reply = lambda heard, reply=reply: reply
        with pytest.raises(kind, match=words or None) as caught:
            ask(**route)
        assert type(caught.value) is kind and len(shared.heard) == 1, reply


def test_a_request_that_the_service_took_and_dropped_is_charged(shared, route):
    shared.reply = lambda heard: heard.connection.shutdown(socket.SHUT_RDWR) or Says("lost")
    before = cowo.spent.usage.estimated
    with pytest.raises(cowo.ProviderError, match="disconnected"):
        ask(**route)
    assert len(shared.heard) == 1 and cowo.spent.usage.estimated > before


def test_an_interrupted_turn_hangs_up_on_the_service(shared):
    hung_up = []
    shared.reply = lambda heard: hung_up.append(heard.connection.recv(1) == b"") or Says("late")

    async def interrupt():
        asking = asyncio.create_task(cowo.agent("Go.", lean=True, **routes(shared)["anthropic"]))
        await asyncio.to_thread(eventually, lambda: shared.heard)
        asking.cancel()
        await asyncio.wait([asking])

    cowo.run(interrupt())
    eventually(lambda: hung_up == [True])


def test_a_model_from_codexs_catalogue_keeps_its_tools_on_a_chat_service(shared):
    script = {"content": "text(await tools.double({n: 21}))"}
    shared.reply = lambda heard: (
        Says("".join(heard.all("result"))) if heard.all("result") else Says(call=("exec", script))
    )
    route = routes(shared)["chat"] | {"model": "openai/gpt-6.2-sol"}
    assert "42" in ask(**route, lean=False, tools=[double])


def test_an_mcp_tool_comes_through(shared):
    Path("server.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('sums')\n"
        "server.tool(name='answer')(lambda: 4242)\n"
        "server.run()"
    )
    shared.reply = lambda heard: (
        Says("".join(heard.all("result")))
        if heard.all("result")
        else Says(call=(next(name for name in heard.tools if "answer" in name), {}))
    )
    mcp = {"sums": {"command": sys.executable, "args": [str(Path("server.py").resolve())]}}
    assert "4242" in ask(**routes(shared)["anthropic"], mcp=mcp)


def test_a_service_that_cannot_be_reached_is_named(dead_url):
    with pytest.raises(cowo.ProviderUnreachable, match=dead_url):
        ask(provider=cowo.Provider(dead_url, api="chat"), model="m")


def test_a_chat_url_gets_its_query_and_no_key_unasked(shared):
    assert ask(provider=f"chat+{shared.url}/v1?api-version=1", model="m") == "ok"
    assert shared.heard[0].path == "/v1/chat/completions?api-version=1"
    assert shared.heard[0].key == ""


def test_slips_are_refused_before_any_request(shared):
    with pytest.raises(cowo.InvalidArgument, match="did you mean 'anthropic'"):
        ask(provider="antropic", model="claude-haiku-4-5")
    with pytest.raises(cowo.InvalidArgument, match="needs a model="):
        ask(provider="anthropic")
    assert not shared.heard


def test_it_listens_on_loopback_for_those_with_its_secret_and_is_replaced_if_it_dies(shared):
    route = routes(shared)["anthropic"]
    ask(**route)
    (process,) = translators()
    (address,) = {each.laddr for each in process.net_connections() if each.status == "LISTEN"}
    assert address.ip == "127.0.0.1"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        opener.open(f"http://127.0.0.1:{address.port}/v1/responses", b"{}")
    refusal.value.close()

    pid = process.pid

    def kill() -> None:
        """End the translator between two requests of one turn."""
        psutil.Process(pid).kill()
        eventually(lambda: not psutil.pid_exists(pid))

    shared.reply = lambda heard: Says("ok") if heard.all("result") else Says(call=("kill", {}))
    assert ask(**route, tools=[kill]) == "ok"


def test_an_unset_key_is_named_and_no_other_is_sent_in_its_place(shared):
    """Last, since a refused key has the server and its translator replaced."""
    shared.reply = lambda heard: Fails("key")
    with pytest.raises(cowo.AuthError, match="GROQ_API_KEY is not set"):
        ask(provider="groq", model="llama-3.3-70b-versatile")
    assert "made-up" not in str(shared.heard)
