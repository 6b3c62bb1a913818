import contextlib
import json
from pathlib import Path

import pytest

import cowo
from cowo import agent, dag, session, task
from cowo.testing import Fault, Reply, shell
from tests.agents.test_agent import PIXEL
from tests.support import in_turn

pytestmark = pytest.mark.anyio
LADDER = ["small", "large"]


def models(model):
    return [request.model for request in model.requests]


def is_good(answer):
    return answer == "good" or f"{answer!r} is not good"


@pytest.fixture
def only_large_is_good(model):
    model.reply = lambda request: "good" if request.model == "large" else "poor"
    return model


async def test_the_first_model_is_enough_when_it_passes(model):
    assert await agent("q", model=LADDER) == "re: q" and models(model) == ["small"]


async def test_after_its_repairs_the_next_model_is_told_what_went_wrong(only_large_is_good):
    ladder = ["small", {"model": "large", "effort": "high"}]
    assert await agent("q", model=ladder, effort="low", check=is_good, repairs=1) == "good"
    assert models(only_large_is_good) == ["small", "small", "large"]
    first, _, last = only_large_is_good.requests
    (prompt,) = last.prompts
    assert prompt.startswith("q\n") and "'poor' is not good" in prompt
    assert [it.body["reasoning"]["effort"] for it in (first, last)] == ["low", "high"]


@pytest.mark.parametrize(
    "failure", ["prose", Reply(), Fault.context_too_long(), Fault(503), Fault(429)]
)
async def test_it_moves_on_from_a_bad_answer_none_a_long_context_or_an_outage(model, failure):
    model.reply = lambda request: 7 if request.model == "large" else failure
    assert await agent("q", model=LADDER, schema=int, repairs=0, retries=0, lean=True) == 7
    assert models(model) == LADDER


async def test_a_service_that_cannot_be_reached_does_not_halt_the_run(model, dead_url):
    config = {"model_providers.down": {"name": "down", "base_url": dead_url}}
    config["model_providers.down"] |= {"request_max_retries": 0, "stream_max_retries": 0}
    ladder = [{"model": "small", "provider": "down"}, "large"]
    await agent("q", model=ladder, config=config, retries=0, lean=True)
    await agent("later", lean=True)
    assert models(model)[0] == "large"


async def test_other_faults_and_those_of_the_last_rung_are_raised(model):
    model.reply = lambda request: Fault(400)
    with pytest.raises(cowo.RequestRejected):
        await agent("q", model=LADDER, lean=True)
    model.reply = lambda request: request.model
    with pytest.raises(cowo.CheckFailed, match="'large' is not good"):
        await agent("q2", model=LADDER, check=is_good, repairs=0, lean=True)
    assert models(model) == ["small", *LADDER]


def test_the_next_model_goes_on_in_the_same_worktree(model, checkout):
    model.reply = lambda request: (
        "done" if request.tool_outputs else shell(f"echo {request.model} $PWD >> log.txt")
    )

    def has_two_lines(answer, folder):
        return len((folder / "log.txt").read_text().splitlines()) == 2

    changes = cowo.run(agent("q", model=LADDER, worktree=True, check=has_two_lines, repairs=0))
    small, here, large, there = checkout("show", f"{changes.branch}:log.txt").split()
    assert [small, large] == LADDER and here == there
    assert checkout("branch", "--list", "cowo/*").split() == [changes.branch]


def test_a_resume_goes_on_from_its_rung_and_a_session_stays_there(model):
    Path("dot.png").write_bytes(PIXEL)

    async def main():
        async with session(model=LADDER, lean=True) as chat:
            await chat.send("zero")
            await chat.send("one", check=is_good, repairs=0, images=["dot.png"])
            return await chat.send("two")

    def run(large):
        model.requests.clear()
        model.reply = lambda request: large(request) if request.model == "large" else "poor"
        return cowo.run(main(), run_id="r")

    with pytest.raises(cowo.AuthError):
        run(lambda request: Fault(401))
    with pytest.raises(cowo.AuthError):
        run(lambda request: Fault(401) if request.prompt == "two" else "good")
    assert models(model) == ["large", "large"]
    assert "is not good" in model.prompts[0] and "data:image" in json.dumps(model.requests[0].body)

    assert run(lambda request: "good") == "good" and models(model) == ["large"]
    assert [prompt.split()[0] for prompt in model.requests[0].prompts] == ["zero", "one", "two"]


def test_the_run_says_who_answered_and_what_each_rung_cost(only_large_is_good):
    graph = dag(task("q", model=LADDER, check=is_good, repairs=1, lean=True))
    seen = []
    with cowo.events.listen(seen.append):
        graph.run()
    bills = [event.model for event in seen if isinstance(event, cowo.events.UsageReported)]
    notes = [event.text for event in seen if isinstance(event, cowo.events.Noted)]
    assert bills == ["small", "small", "large"]
    assert notes == ["small failed, so large takes over: its check still fails: 'poor' is not good"]


@pytest.mark.parametrize(
    ("ladder", "words"),
    [
        ([], "empty list"),
        (["small", None], r"model\[1\] must be text"),
        ([{"model": "small", "sandbox": "full-access"}], "not 'sandbox'"),
        (["small", {"model": "large", "effort": "much"}], "effort"),
        (["small", {"model": "large", "tier": "fast"}], "no fast tier"),
    ],
)
async def test_a_slip_on_any_rung_is_refused_before_the_first(model, ladder, words):
    with pytest.raises(cowo.InvalidArgument, match=words):
        await agent("q", model=ladder)
    assert not model.requests


def resumable(model, main, reply):
    model.requests.clear()
    model.reply = reply
    return cowo.run(main(), run_id="r")


@pytest.mark.parametrize("failure", [Reply(), Fault.context_too_long()])
def test_a_last_rung_that_must_start_afresh_does_not_go_back_to_the_first(model, failure):
    def main():
        return agent("q", model=LADDER, check=is_good, repairs=0, lean=True)

    with pytest.raises((cowo.NoAnswer, cowo.ContextTooLong)):
        resumable(model, main, lambda request: failure if request.model == "large" else "poor")
    assert resumable(model, main, lambda request: "good") == "good"
    assert models(model) == ["large"] and model.requests[0].prompts == ["q"]


def test_after_an_outage_of_every_rung_the_first_goes_on_with_its_work(model):
    def main():
        return agent("q", model=LADDER, check=is_good, retries=0, lean=True)

    with pytest.raises(cowo.ProviderError):
        resumable(model, main, in_turn("poor", Fault(503)))
    assert models(model) == ["small", *LADDER]
    assert resumable(model, main, lambda request: "good") == "good"
    assert models(model) == ["small"] and len(model.requests[0].prompts) == 2


def test_a_send_that_fails_leaves_its_session_on_its_rung_so_that_a_retry_is_reused(model):
    async def main():
        async with session(model=LADDER, lean=True) as chat:
            with contextlib.suppress(cowo.CheckFailed):
                return await chat.send("q", check=is_good, repairs=0)
            return await chat.send("q", check=is_good, repairs=0)

    assert resumable(model, main, in_turn("poor", "poor", "good")) == "good"
    first = models(model)
    assert resumable(model, main, lambda request: "good") == "good" and not model.requests
    assert first == [*LADDER, "small"]


async def test_a_fork_goes_on_from_the_rung_that_answered(only_large_is_good):
    async with session(model=LADDER, lean=True) as chat:
        await chat.send("q", check=is_good, repairs=0)
        async with chat.fork() as other:
            assert await other.send("more") == "good"


@pytest.mark.parametrize("ladder", [LADDER, "small"])
def test_the_failure_of_a_checks_own_agent_does_not_cost_the_answer(model, ladder):
    async def judged(answer):
        return await agent("Judge.", model="judge", lean=True) == "good"

    def main():
        return agent("q", model=ladder, check=judged, lean=True)

    with pytest.raises(cowo.NoAnswer):
        resumable(model, main, lambda request: Reply() if request.model == "judge" else "paid")
    assert models(model) == ["small", "judge"]
    assert resumable(model, main, lambda request: "good") == "paid" and models(model) == ["judge"]
