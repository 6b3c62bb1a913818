"""A strict cap with an API key, where each request has a known highest cost."""

import itertools
import shutil
from pathlib import Path

import pytest

import cowo
from cowo import Usage, agent, spent
from cowo._gateway.turnstile import Contents
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.support import add_config, using_tool

CUT = {
    "type": "response.incomplete",
    "response": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
}


@pytest.fixture
def openai(request):
    with scripted_model(login="key", model="gpt-6.2-sol") as model:
        spent.strict = True
        yield model


def needing(tokens):
    """A model that bills by size, and is cut off at its limit."""

    def reply(request):
        limit = request.body["max_output_tokens"]
        usage = Usage(request.size // 4, 0, min(tokens, limit))
        return (
            Reply("whole", usage=usage)
            if tokens <= limit
            else Reply("half", usage=usage, ending=CUT)
        )

    return reply


def limits(model):
    return [request.body["max_output_tokens"] for request in model.requests]


@pytest.mark.codex
async def test_an_answer_that_needs_more_is_asked_again_with_more_if_the_cap_allows(openai):
    openai.reply, spent.total_usd = needing(50_000), 1.5
    assert await agent("first", lean=True, retries=0) == "whole"
    assert limits(openai) == [32_000, 64_000] and "half" not in str(openai.requests[-1].body)
    with pytest.raises(cowo.BudgetExceeded, match=r"strict.*max_output_tokens=64000"):
        await agent("second", lean=True)
    assert spent.usage == openai.billed and spent.usd() <= 1.5


@pytest.mark.codex
async def test_a_limit_that_the_user_gave_is_reserved_and_never_raised(openai):
    openai.reply, spent.total_usd = needing(3_000), 0.05
    with pytest.raises(cowo.RequestRejected, match="max_output_tokens"):
        await agent("q", lean=True, max_output_tokens=2_000)
    assert limits(openai) == [2_000]


@pytest.mark.parametrize(
    "refusal",
    [
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "This model's maximum context length is 9000 tokens, but {} are in the completion.",
    ],
)
async def test_only_cowos_own_limit_is_lowered_for_a_service_that_finds_it_too_high(model, refusal):
    def reply(request):
        limit = request.body["max_output_tokens"]
        return Fault(400, refusal.format(limit)) if limit > 8192 else {"value": 7}

    model.reply = reply
    spent.strict = True
    spent.total = 10**6
    with cowo.defaults(provider=model.url, model="local", lean=True, retries=0):
        assert await agent("q", schema=int) == 7
        assert limits(model) == [32_000, 16_000, 8_000] and model.requests[-1].schema
        with pytest.raises(cowo.RequestRejected):
            await agent("r", max_output_tokens=20_000)
    assert limits(model)[3:] == [20_000]


@pytest.mark.codex
async def test_an_answer_that_was_cut_far_below_its_limit_is_not_paid_for_again(openai):
    openai.reply = lambda request: Reply("half", usage=Usage(900, 0, 4_000), ending=CUT)
    spent.total = 10**6
    with pytest.raises(cowo.RequestRejected, match="max_output_tokens"):
        await agent("q", lean=True)
    assert limits(openai) == [32_000]


@pytest.mark.codex
def test_the_cap_holds_when_short_answers_turn_as_long_as_they_may(openai):
    def reply(request):
        output = 100 if next(count) < 6 else request.body["max_output_tokens"]
        return Reply("ok", delay=0.1, usage=Usage(request.size // 2, 0, output))

    openai.reply, count, spent.total = reply, itertools.count(), 120_000
    with pytest.raises(cowo.BudgetExceeded):
        cowo.dag([cowo.task(f"q{n}", lean=True) for n in range(20)]).run()
    assert 80_000 < openai.billed.total == spent.spent() <= 120_000
    assert limits(openai)[0] == 32_000 and 16_000 in limits(openai)


@pytest.mark.codex
async def test_a_dropped_request_is_not_repeated_unasked(openai):
    def drop(request, channel):
        tries.append(request)
        channel.close_connection = True

    openai.serve, tries, spent.total = drop, [], 80_000
    with pytest.raises(cowo.BudgetExceeded):
        await agent("q", lean=True)
    assert len(tries) == 2 and 64_000 < spent.usage.estimated <= 80_000


@pytest.mark.codex
async def test_a_request_whose_hook_cannot_start_still_waits_for_the_cap(openai):
    def reply(request):
        shutil.rmtree(folder, ignore_errors=True)  # Codex runs its hooks there.
        return Reply(calls=[shell("true")], usage=Usage(10_000, 0, 30_000))

    (folder := Path("folder").absolute()).mkdir()
    openai.reply, spent.total = reply, 130_000
    with pytest.raises(cowo.BudgetExceeded):
        await agent("q", cwd=folder, sandbox="full-access")
    assert len(openai.requests) == 2 and spent.spent() == openai.billed.total


@pytest.mark.codex
async def test_forks_and_sub_agents_pass_the_turnstile_too(openai):
    async def ask_in_a_fork():
        async with cowo.session(model="plain") as chat:
            await chat.send("Begin.")
            return await agent("Go on.", context=chat)

    def lead(request):
        if request.prompt == "Help.":
            return "helped"
        if not request.tool_outputs:
            return Call("spawn_agent", {"message": "Help."})
        openai.wait_until(lambda: "Help." in openai.prompts)
        return "led"

    openai.reply, spent.total = using_tool(shell("echo hi")), 10**6
    assert "hi" in await ask_in_a_fork()
    openai.reply = lead
    assert await agent("Lead.", model="plain", subagents=True) == "led"
    assert limits(openai) == [32_000] * 7


@pytest.mark.codex
async def test_a_chatgpt_login_keeps_codexs_own_path_and_reserves_a_whole_window():
    with scripted_model(login="chatgpt", model="gpt-6.2-sol") as model:
        spent.strict, spent.total_usd = True, 5
        with pytest.raises(cowo.BudgetExceeded, match=r"can cost \$7\.17"):
            await agent("q")
        spent.total_usd = 10
        await agent("q")
    assert [request.transport for request in model.requests] == ["websocket"]


def test_the_bound_on_input_is_the_last_bill_and_a_token_for_each_new_byte():
    def contents(*parts, **more):
        return Contents.of({"input": [{"content": [part]} for part in parts], **more})

    old, new = {"text": "a" * 90_000}, {"text": "é" * 500}
    assert 90_000 < contents(old).most_tokens(None) < 93_000
    assert 21_000 < contents(old, new).most_tokens((contents(old), 20_000)) < 24_000
    assert contents(old, old).most_tokens((contents(old), 20_000)) > 110_000
    assert contents({"image_url": "x" * 10**6}).most_tokens(None) < 60_000
    assert contents(new, tools=[{"type": "web_search"}]).most_tokens(None) is None


@pytest.mark.codex
async def test_a_compaction_passes_the_turnstile_too(openai):
    def reply(request):
        if any(item["type"] == "compaction_trigger" for item in request.body["input"]):
            return Reply(items=[{"type": "compaction", "encrypted_content": "c3VtbWFyeQ"}])
        return Reply("ok", usage=Usage(9_000, 0, 10))

    openai.reply, spent.total = reply, 10**6
    async with cowo.session(config={"model_auto_compact_token_limit": 5_000}) as chat:
        assert [await chat.send(prompt) for prompt in "ab"] == ["ok", "ok"]
    assert limits(openai) == [32_000] * 3 and "c3VtbWFyeQ" in str(openai.requests[-1].body)


async def test_a_named_provider_is_bounded_if_it_has_a_key(model, monkeypatch):
    monkeypatch.setenv("NAMED_KEY", "made-up")
    entry = f'name = "named"\nbase_url = "{model.url}"\nenv_key = "NAMED_KEY"\n'
    add_config(model, f'[model_providers.named]\n{entry}http_headers = {{ "X-Team" = "a" }}')
    spent.strict, spent.total = True, 50_000
    await agent("q", provider="named", lean=True)
    sent = {"authorization": "Bearer made-up", "x-team": "a"}
    assert limits(model) == [32_000] and model.requests[0].headers.items() >= sent.items()
    with pytest.raises(cowo.BudgetExceeded, match="400,000 tokens"):
        await agent("r", lean=True)
