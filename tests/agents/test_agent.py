import json
import math

import pytest
from pydantic import BaseModel

import cowo
from cowo import agent, parallel
from cowo._runtime.runtime import current_runtime
from cowo.testing import Reply, scripted_model, shell
from tests.support import MODELS, all_threads_unload, in_turn, servers

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


class Verdict(BaseModel):
    ok: bool
    notes: list[str] = []


def message(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **fields}


async def test_options_reach_the_model_and_the_thread_is_released(model):
    answer = await agent("hello", model="other", effort="high", instructions="Be brief.")
    [request] = model.requests
    assert answer == "re: hello"
    assert (request.model, request.body["reasoning"]["effort"]) == ("other", "high")
    assert "Be brief." in request.instructions
    assert await all_threads_unload()
    assert not list(model.codex_home.rglob("rollout-*"))


@pytest.mark.own_server
async def test_fifty_first_calls_start_one_server(model):
    answers = await parallel(lambda n=n: agent(f"q{n}") for n in range(50))
    assert answers == [f"re: q{n}" for n in range(50)]
    assert len(servers(model)) == 1


async def test_typed_answers(scripted_model):
    scripted_model.reply = in_turn({"ok": True, "notes": None}, [1, 2], {"n": 3})
    assert await agent("a", schema=Verdict) == Verdict(ok=True)
    assert await agent("b", schema=list[int]) == [1, 2]
    plain = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert await agent("c", schema=plain) == {"n": 3}


async def test_a_mismatch_is_repaired_on_the_same_thread(model):
    model.reply = in_turn({"ok": "perhaps"}, Verdict(ok=False))
    assert await agent("judge", schema=Verdict) == Verdict(ok=False)
    first, repair = model.requests
    assert first.headers["thread-id"] == repair.headers["thread-id"]
    assert "boolean" in repair.prompt and json.dumps(first.schema["required"]) in repair.prompt


async def test_repairs_are_bounded(model):
    model.reply = lambda request: "prose"
    with pytest.raises(cowo.InvalidOutput, match="'judge'") as raised:
        await agent("x", schema=Verdict, label="judge")
    assert (len(model.requests), raised.value.answer, cowo.spent.spent()) == (3, "prose", 3000)


async def test_only_a_final_message_is_an_answer(model):
    scripts = [
        [Reply()],
        [Reply(" \n")],
        [Reply(items=[message("Looking…", phase="commentary")])],
        [Reply("I will look.", calls=[shell("true")]), Reply()],
    ]
    for script in scripts:
        model.reply = in_turn(*script)
        with pytest.raises(cowo.NoAnswer):
            await agent("x")


async def test_any_text_survives(model):
    odd = "a\u2028b\u2029c\x85d\r\n\x00\x1b[0m 🙂"
    assert await agent(odd) == f"re: {odd}"
    model.reply = lambda request: odd + "x" * 2_200_000
    assert await agent("big") == odd + "x" * 2_200_000


@pytest.mark.parametrize(
    ("prompt", "options", "complaint"),
    [
        (" \n", {}, "prompt is empty"),
        (None, {}, "prompt must be text"),
        pytest.param("x" * 1_048_577, {}, "1,048,577 characters", id="oversized"),
        pytest.param("a\ud800", {}, "lone surrogate", id="surrogate"),
        ("x", {"instructions": "\udfff"}, "instructions has a lone surrogate"),
        ("x", {"cwd": "nowhere"}, "cwd 'nowhere'"),
        ("x", {"sandbox": "readonly"}, "sandbox must be one of"),
        ("x", {"effort": "huge"}, "effort must be one of"),
        ("x", {"timeout": math.nan}, "timeout must be"),
        ("x", {"retries": -1}, "retries must be"),
        ("x", {"config": {"a": math.inf}}, "config must hold only JSON"),
        ("x", {"inputs": "a.py"}, "inputs must be a list"),
        ("x", {"inputs": ["a.py"]}, "a.py' does not exist"),
        ("x", {"images": ["."]}, "not a PNG"),
        ("x", {"env": ["NO_SUCH_VARIABLE"]}, "NO_SUCH_VARIABLE is not set"),
        ("x", {"modle": "m"}, "did you mean 'model'"),
    ],
)
@pytest.mark.own_server
async def test_bad_input_is_refused_before_codex_starts(model, prompt, options, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        await agent(prompt, **options)
    assert not servers(model)


async def test_images_and_config(model, tmp_path):
    (tmp_path / "dot.png").write_bytes(PIXEL)
    await agent("look", images=["dot.png"], config={"features": {"view_image": False}})
    [request] = model.requests
    assert "data:image/png;base64" in json.dumps(request.body["input"][-1])
    assert "view_image" not in [tool.get("name") for tool in request.tools]


@pytest.mark.parametrize(("name", "most"), [(MODELS[0], 3_000), (MODELS[1], 12_288)])
@pytest.mark.codex
async def test_a_lean_request_is_small(name, most):
    with scripted_model(model=name) as model:
        await agent("Classify this.", lean=True)
    assert model.requests[0].size <= most


@pytest.mark.only_on(model="scripted")  # The other has an effort of its own.
async def test_defaults_nest_and_yield_to_arguments(model):
    with cowo.defaults(model="outer", effort="low"), cowo.defaults(model="inner"):
        await agent("a")
        await agent("b", model="own")
    await agent("c")
    seen = [(r.model, r.body["reasoning"].get("effort")) for r in model.requests]
    assert seen == [("inner", "low"), ("own", "low"), ("scripted", None)]


async def test_a_complaint_goes_back_to_the_same_thread(model):
    model.reply = in_turn("draft", "final")

    def check(answer):
        return None if answer == "final" else "Still a draft."

    assert await agent("write", check=check) == "final"
    assert model.requests[1].prompts[0] == "write" and "Still a draft." in model.prompts[1]


async def test_checks_that_never_pass(model):
    def asserting(answer, cwd):
        assert not cwd.exists(), "no good"

    with pytest.raises(cowo.CheckFailed, match="no good") as raised:
        await agent("a", check=asserting, repairs=1)
    assert len(model.requests) == 2 and raised.value.answer.startswith("re: A check")
    with pytest.raises(cowo.CheckFailed):
        await agent("b", check=lambda answer: False, repairs=0)
    with pytest.raises(cowo.InvalidArgument, match="check returned int"):
        await agent("c", check=lambda answer: 0)


async def test_a_check_can_call_an_agent_at_concurrency_one(model):
    cowo.limiter.limit = 1

    async def second_opinion(answer):
        return await agent(answer) == "re: re: a"

    assert await agent("a", check=second_opinion) == "re: a"


async def test_checks_nest(model):
    current_runtime().checks.limit = 1

    def second_opinion(answer):
        return bool(cowo.run(agent("judge", check=lambda verdict: True)))

    assert await agent("a", check=second_opinion) == "re: a"
