"""`temperature=` and `max_output_tokens=`, on each path to a model."""

import pytest

import cowo
from cowo import agent
from cowo._backend.sampling import ZERO_WHERE_TAKEN
from cowo.testing import scripted_model
from tests.support import cowo_command
from tests.views.common import script


@pytest.mark.codex
async def test_with_a_key_they_reach_openai_and_nothing_else_changes():
    with scripted_model(login="key", model="gpt-6.2-sol") as model:
        await agent("q", temperature=ZERO_WHERE_TAKEN)
        await agent("q", max_output_tokens=500, temperature=0.5, effort="none")
        with pytest.raises(cowo.InvalidArgument, match="takes no temperature while it reasons"):
            await agent("q", temperature=0)
    usual, changed = model.requests
    assert (usual.transport, changed.transport) == ("websocket", "http")
    assert "temperature" not in usual.body
    assert (changed.body["temperature"], changed.body["max_output_tokens"]) == (0.5, 500)
    assert changed.headers["authorization"] == usual.headers["authorization"]
    assert (changed.tools, changed.instructions) == (usual.tools, usual.instructions)


@pytest.mark.codex
async def test_a_chatgpt_login_refuses_them_before_any_request():
    with scripted_model(login="chatgpt") as model:
        for option in "temperature", "max_output_tokens":
            with pytest.raises(cowo.InvalidArgument, match=f"{option} cannot be sent.*API key"):
                await agent("q", **{option: 1})
        assert not model.requests
        await agent("q", temperature=ZERO_WHERE_TAKEN)
    assert "temperature" not in model.requests[0].body


def test_only_a_temperature_that_the_user_gave_is_in_the_key(model):
    for options in {}, {"max_output_tokens": 9_000}, {"temperature": ZERO_WHERE_TAKEN}:
        cowo.run(agent("q", lean=True, **options), run_id="r")
    assert len(model.requests) == 1
    for temperature in 0, 0.0, 1:
        cowo.run(agent("q", lean=True, temperature=temperature), run_id="r")
    assert [request.body.get("temperature") for request in model.requests] == [None, 0, 1]


async def test_a_fork_may_change_them_and_keeps_the_prompt_cache(model):
    async with cowo.session(lean=True) as plain, cowo.session(lean=True, temperature=1) as warm:
        for chat in plain, warm:
            await chat.send("a")
            await agent("b", context=chat, temperature=0.5)
    bodies = [request.body for request in model.requests]
    assert [body.get("temperature") for body in bodies] == [None, 0.5, 1, 0.5]
    assert len({body["prompt_cache_key"] for body in bodies}) == 2


def test_the_flags_reach_a_named_provider(model):
    flow = script("import cowo; cowo.run(cowo.agent('q', lean=True))")
    flags = "--temperature", 0, "--max-output-tokens", 700
    assert cowo_command("run", flow, *flags, model=model).returncode == 0
    (request,) = model.requests
    assert (request.body["temperature"], request.body["max_output_tokens"]) == (0, 700)


@pytest.mark.parametrize(
    "option",
    [{"temperature": value} for value in (-1, 2.5, "0", True, float("nan"))]
    + [{"max_output_tokens": value} for value in (0, 1.5)],
)
def test_a_bad_value_is_refused(option):
    with pytest.raises(cowo.InvalidArgument, match=next(iter(option))):
        cowo.task("q", **option)


async def test_bedrock_refuses_them_before_any_request(model):
    with pytest.raises(cowo.InvalidArgument, match="signs its requests"):
        await agent("q", provider="amazon-bedrock", temperature=0.5, model="any")
