"""Lean requests and service tiers, on the real codex."""

import json

import pytest

import cowo
from cowo import agent
from cowo._codex.sandbox import permissions
from cowo._runtime.runtime import current_runtime
from cowo.events import LimitChanged, listen
from cowo.testing import Call, Fault, scripted_model

pytestmark = [pytest.mark.anyio, pytest.mark.codex]
MODEL = "gpt-6.2-sol"


def double(n: int) -> int:
    return n * 2


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_a_lean_request_is_under_2_kb_and_python_tools_still_work(transport):
    def reply(request):
        if request.prompt == "Double." and not request.tool_outputs:
            return Call("double", {"n": 21})
        return "".join(request.tool_outputs) or "ok"

    with scripted_model(reply, model=MODEL, login="key", transport=transport) as model:
        for name in (None, "gpt-6-luna", "unlisted"):
            await agent("x", lean=True, model=name)
            assert model.requests[-1].size <= 2000 and not model.requests[-1].tools
        assert await agent("Double.", lean=True, tools=[double]) == "42"
        assert [tool["name"] for tool in model.requests[-1].tools] == ["double"]
        await agent("x")
        assert model.requests[-1].code_mode


async def test_no_permission_profile_is_built_for_an_agent_that_can_touch_no_file(monkeypatch):
    def build(spec, *others):
        built_for_lean.append(spec.lean)
        return profile(spec, *others)

    built_for_lean = []
    profile = permissions.profile
    monkeypatch.setattr(permissions, "profile", build)
    with scripted_model(lambda request: "ok", model=MODEL):
        assert await agent("x", lean=True) == "ok" and not built_for_lean
        await agent("x", lean=True, config={"features.shell_tool": True})
        assert built_for_lean


async def test_a_lean_agent_keeps_to_the_users_own_catalogue(tmp_path):
    with scripted_model(model=MODEL) as model:
        await agent("x", lean=True)
        (copy,) = current_runtime().home.glob("catalogues/*.json")
        entry = json.loads(copy.read_text())["models"][0]
        entry |= {"tool_mode": "code_mode_only", "default_reasoning_level": "high"}
        (own := tmp_path / "own.json").write_text(json.dumps({"models": [entry]}))
        await agent("x", lean=True, config={"model_catalog_json": own})
    assert model.requests[-1].body["reasoning"]["effort"] == "high" and not model.requests[-1].tools


async def test_a_tier_is_sent_and_one_that_codex_would_drop_is_refused():
    with scripted_model(model=MODEL, login="key") as model:
        for tier in ("flex", "fast", "standard"):
            await agent("x", lean=True, tier=tier)
        with pytest.raises(cowo.InvalidArgument, match="no fast tier for 'unlisted'"):
            await agent("x", tier="fast", model="unlisted")
        with pytest.raises(cowo.InvalidArgument, match="only OpenAI offers"):
            await agent("x", tier="flex", provider="anthropic", model="claude-haiku-4-5")
    assert [request.body.get("service_tier") for request in model.requests] == [
        "flex",
        "priority",
        None,
    ]


async def test_flex_is_refused_with_a_chatgpt_login():
    with scripted_model(model=MODEL, login="chatgpt") as model:
        with pytest.raises(cowo.InvalidArgument, match="needs an API key"):
            await agent("x", tier="flex")
        assert not model.requests


@pytest.mark.parametrize("code", ["flex_unavailable", "resource_unavailable"])
async def test_a_full_flex_tier_is_waited_for_until_the_timeout(scripted_model, code):
    full = Fault(429, "Resource unavailable", {"code": code})
    scripted_model.reply = lambda request: full if len(scripted_model.requests) < 4 else "ok"
    seen = []
    with listen(seen.append):
        assert await agent("x", lean=True, tier="flex", retries=0) == "ok"
    assert not [it for it in seen if isinstance(it, LimitChanged) and it.limit == "throttle"]

    scripted_model.reply = lambda request: full
    with pytest.raises(cowo.AgentTimeout):
        await agent("x", lean=True, tier="flex", timeout=0.3)


async def test_a_code_only_request_has_the_shell_and_patches_but_no_search_or_images():
    with scripted_model(model=MODEL, login="key") as model:
        await agent("x")
        await agent("x", code_only=True)
    full, code_only = (str(request.body) for request in model.requests)
    for name in ("web__run", "view_image", "imagegen"):
        assert name in full and name not in code_only
    assert "exec_command" in code_only and "apply_patch" in code_only
    assert model.requests[1].size < 0.8 * model.requests[0].size
