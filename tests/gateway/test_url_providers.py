"""A provider that is given by its URL, on a scripted model that has real servers' habits."""

import urllib.error
import urllib.request
from pathlib import Path
from typing import Literal

import psutil
import pytest

import cowo
from cowo import Usage, agent
from cowo._backend.sampling import ZERO_WHERE_TAKEN
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.codex import services
from tests.support import in_turn

Mood = Literal["positive", "negative"]


@pytest.fixture
def local(model):
    with cowo.defaults(provider=model.url, model="local", retries=0):
        yield model


async def test_a_request_has_the_plain_form_and_its_advice_on_editing_works(local):
    def reply(request):
        advice = request.body["instructions"].partition("not a tool:\n")[2].partition("\nEOF")[0]
        return "done" if request.tool_outputs else shell(f"{advice}\nEOF")

    Path("path/to").mkdir(parents=True)
    Path("path/to/file.py").write_text("def example():\n    pass\n")
    Path("path/to/old.txt").touch()
    local.reply = reply
    await agent("Edit.", instructions="Be exact.")

    body = local.requests[-1].body
    assert "Be exact." in body["instructions"] and "`apply_patch` tool" not in body["instructions"]
    assert {item.get("role") for item in body["input"]} == {"user", None}
    assert {tool["type"] for tool in body["tools"]} == {"function"}
    assert not {"temperature", "max_output_tokens"} & body.keys()
    assert "x-cowo-secret" not in local.requests[-1].headers
    assert Path("path/to/file.py").read_text() == "def example():\n    return 123\n"


async def test_a_model_of_codexs_catalogue_gets_the_request_as_codex_wrote_it(local):
    await agent("q", model="gpt-6.2-sol", temperature=ZERO_WHERE_TAKEN)
    assert local.requests[0].code_mode and "temperature" not in local.requests[0].body


async def test_a_schema_is_shown_to_the_model_and_given_up_once_if_it_is_refused(local):
    answer = '<think>\nHm.\n</think>\n\n{"value": "negative"}'
    local.reply = lambda request: Fault(400, "Invalid argument.") if request.schema else answer
    assert [await agent(text, schema=Mood, lean=True) for text in "ab"] == ["negative"] * 2
    assert [bool(request.schema) for request in local.requests] == [True, False, False]
    assert all('"negative"' in request.instructions for request in local.requests)


async def test_only_cowos_own_temperature_is_dropped_where_it_is_refused(local):
    refusal = Fault(400, "Unsupported parameter: 'temperature'")
    local.reply = lambda request: refusal if "temperature" in request.body else "ok"
    assert await agent("q", lean=True, temperature=ZERO_WHERE_TAKEN) == "ok"
    assert [request.body.get("temperature") for request in local.requests] == [0, None]
    with pytest.raises(cowo.RequestRejected, match="temperature"):
        await agent("r", lean=True, temperature=0)


async def test_only_a_known_good_ending_is_an_answer(local):
    def ending(status, **details):
        return {"type": "response.completed", "response": {"status": status, **details}}

    touch = [shell("touch ran")]
    filtered = ending("incomplete", incomplete_details={"reason": "content_filter"})
    cases = [
        (Reply("half", touch, usage=Usage(900, 0, 50)), cowo.RequestRejected, "max_output_tokens"),
        (Reply("half", touch, ending=filtered), cowo.RequestRejected, "content_filter"),
        (Reply("half", touch, ending=ending("in_progress")), cowo.ProviderError, "in_progress"),
        (Reply("tam", usage=Usage(512, 0, 5)), cowo.ContextTooLong, "512 tokens of 8.. words"),
    ]
    config = {"include_environment_context": False}
    for reply, kind, words in cases:
        local.reply = lambda request, reply=reply: reply
        with pytest.raises(kind, match=words):
            await agent("word " * 800, max_output_tokens=50, config=config)
    assert not Path("ran").exists()
    assert cowo.spent.usage.total - cowo.spent.usage.estimated == local.billed.total


async def test_an_overflow_climbs_the_ladder(local):
    overflow = Fault(400, "request (10545 tokens) exceeds the available context size (256 tokens)")
    local.reply = lambda request: overflow if request.model == "small" else "fine"
    assert await agent("q", lean=True, model=["small", "large"]) == "fine"


@pytest.mark.parametrize(
    "fault",
    [
        Fault(400, "You have reached your specified API usage limits."),
        Fault(429, "Your project has exceeded its monthly spending cap."),
        Fault(402, "Payment required"),
    ],
)
def test_a_spending_limit_stops_the_run_at_its_first_request(local, fault):
    local.reply = lambda request: fault
    graph = cowo.dag([cowo.task(text, lean=True, retries=6) for text in "abc"])
    with pytest.raises(cowo.UsageLimitReached, match=fault.message.rstrip(".")):
        graph.run(concurrency=1)
    assert len(local.requests) == 1


async def test_a_service_with_only_chat_completions_needs_no_saying_so(model):
    with services.services() as service:
        for text in "ab":
            assert await agent(text, provider=f"{service.url}/v1", model="m", lean=True) == "ok"
    assert [heard.path for heard in service.heard] == ["/v1/chat/completions"] * 2
    assert service.unknown_paths.count("/v1/responses") == 1


async def test_a_model_of_codexs_catalogue_is_reached_over_chat_completions_at_its_tier(model):
    with services.services() as service:
        options = {"provider": f"{service.url}/v1", "model": "gpt-6.2-sol", "retries": 0}
        assert await agent("q", tier="flex", **options) == "ok"
    (heard,) = service.heard
    assert heard.tools and heard.body["service_tier"] == "flex"


async def test_a_service_that_only_looks_like_ollama_is_still_reached(model, monkeypatch):
    def get(handler):
        if handler.path != "/api/version":
            return not_found(handler)
        handler.begin(200, {})
        return handler.wfile.write(b'{"version": "1.0"}')

    not_found = services.Handler.do_GET
    monkeypatch.setattr(services.Handler, "do_GET", get)
    with services.services() as service:
        assert await agent("q", provider=f"{service.url}/v1", model="m", lean=True) == "ok"
    assert service.unknown_paths[-2:] == ["/api/chat", "/v1/responses"]


async def test_tokens_written_to_a_cache_do_not_pass_for_a_cut_prompt(local):
    local.reply = lambda request: Reply("whole", usage=Usage(3, 0, 5, cache_write=1_000))
    assert await agent("word " * 800, lean=True) == "whole"


async def test_tools_in_a_namespace_are_flattened_and_still_run(local):
    def reply(request):
        if request.prompt == "Help.":
            return "helped"
        spawn = Call("multi_agent_v1__spawn_agent", {"message": "Help."})
        return request.tool_outputs[0] if request.tool_outputs else spawn

    local.reply = reply
    assert "agent_id" in await agent("Lead.", subagents=True)


async def test_the_gateway_serves_only_codex_and_only_on_loopback(local):
    def listening():
        return {
            each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"
        }

    before = listening()
    await agent("q", provider="scripted")
    assert listening() == before
    await agent("q")
    ((host, port),) = listening() - before
    assert host == "127.0.0.1"
    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        urllib.request.urlopen(f"http://127.0.0.1:{port}/any/responses", b"{}")
    refusal.value.close()


@pytest.mark.codex
async def test_a_proxy_is_used_but_not_for_this_machine_and_gets_no_password_from_netrc():
    (Path.home() / ".netrc").write_text("default login me password from-netrc")
    with scripted_model(lambda request: "by proxy") as proxy:
        env = {"HTTP_PROXY": proxy.url.removesuffix("/v1"), "NO_PROXY": ""}
        with scripted_model(lambda request: "direct", env=env) as model:
            assert await agent("q", provider="http://model.invalid/v1", lean=True) == "by proxy"
            assert await agent("q", provider=model.url, lean=True) == "direct"
    (request,) = proxy.requests
    assert request.headers["host"] == "model.invalid" and "authorization" not in request.headers


@pytest.mark.codex
@pytest.mark.parametrize("variable", ["CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "NEITHER"])
async def test_a_private_authority_is_trusted_only_if_it_is_named(variable):
    with scripted_model(in_turn("secure"), login="chatgpt", transport="http") as service:
        env = {variable: service.env["CODEX_CA_CERTIFICATE"]}
        with scripted_model(env=env):
            asking = agent("q", provider=service.url, lean=True, retries=0)
            if variable == "NEITHER":
                with pytest.raises(cowo.ProviderUnreachable, match="certificate"):
                    await asking
            else:
                assert await asking == "secure"


async def test_the_name_ollama_stands_for_its_url(model, monkeypatch):
    monkeypatch.setenv("CODEX_OSS_BASE_URL", model.url)
    await agent("q", provider="ollama", model="local", lean=True, instructions="Be exact.")
    assert model.requests[0].body["instructions"] == "Be exact."
