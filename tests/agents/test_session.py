import asyncio
import gc

import pytest

import cowo
from cowo import agent, dag, each, parallel, session, task
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.support import MODELS, NEVER, all_threads_unload, in_turn, until


def cache_keys(model):
    return {request.body["prompt_cache_key"] for request in model.requests}


async def test_simultaneous_sends_are_turns_in_order(model):
    async with session() as chat:
        answers = await asyncio.gather(*(chat.send(f"q{n}") for n in range(5)))
    assert answers == [f"re: q{n}" for n in range(5)]
    assert model.requests[-1].prompts == [f"q{n}" for n in range(5)]
    assert await all_threads_unload()
    assert not list(model.codex_home.rglob("rollout-*"))
    with pytest.raises(cowo.InvalidArgument, match="closed"):
        await chat.send("more")


@pytest.mark.only_on(model="scripted")
async def test_schema_and_effort_last_for_one_turn(scripted_model):
    async with session() as chat:
        assert isinstance(await chat.send("a", schema=int, effort="high"), int)
        assert isinstance(await chat.send("b"), str)
        with pytest.raises(cowo.InvalidArgument, match="fixed for a session"):
            await chat.send("c", model="other")
    second = scripted_model.requests[1]
    assert (second.schema, second.body["reasoning"].get("effort")) == (None, None)
    assert second.prompts == ["a", "b"]


async def test_a_session_goes_on_after_a_failure_and_a_cancellation(model):
    model.reply = in_turn(Fault(400), NEVER, "fine")
    async with session() as chat:
        with pytest.raises(cowo.RequestRejected):
            await chat.send("a")
        sending = asyncio.create_task(chat.send("b"))
        await until(lambda: len(model.requests) == 2)
        sending.cancel()
        assert await chat.send("c") == "fine"


@pytest.mark.own_server
def test_a_session_outlives_its_loop_and_server(model):
    chat = session()
    asyncio.run(chat.send("a"))
    asyncio.run(chat.send("b"))
    assert model.requests[-1].prompts == ["a", "b"]
    assert not list(model.codex_home.rglob("rollout-*"))


async def test_a_forgotten_session_is_released(model):
    await session().send("a")
    gc.collect()
    assert await all_threads_unload()


async def test_a_tool_cannot_wait_for_its_own_session(model):
    async def recurse() -> str:
        return await chat.send("again")

    model.reply = lambda request: (
        request.tool_outputs[-1] if request.tool_outputs else Call("recurse")
    )
    async with session(tools=[recurse]) as chat:
        assert "cannot wait for that session" in await chat.send("go")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_forks_share_history_and_cache_key_and_pay_once(name):
    def reply(request):
        return "done" if request.tool_outputs else shell("echo seen")

    with scripted_model(reply, model=name) as model:
        async with session() as reader:
            await reader.send("read")
            await parallel(lambda n=n: agent(f"use {n}", context=reader) for n in range(4))
            async with reader.fork() as branch:
                await reader.send("later")
                await branch.send("branch")
        assert model.requests[-1].prompts == ["read", "branch"]
        assert all(request.prompts[0] == "read" for request in model.requests)
        assert len(cache_keys(model)) == 1
        assert cowo.spent.usage == model.billed and model.billed.total == 14_000


async def test_a_forks_usage_is_exact_through_faults(model):
    async with session() as reader:
        await reader.send("read")
        branch = reader.fork(retries=0, timeout=1)
        script = [Fault.context_too_long(), "a", NEVER, shell("sleep 60"), Reply(cut=True), "b"]
        model.reply = in_turn(*script)
        await parallel([lambda: branch.send("x")] * len(script), return_exceptions=True)
    assert cowo.spent.spent() - cowo.spent.usage.estimated == model.billed.total >= 4_000


async def test_a_fork_of_a_fork_or_with_other_instructions_has_the_history(model):
    async with session() as first:
        await first.send("a")
        await agent("other", context=first, instructions="Be terse.")
        assert "Be terse." in model.requests[-1].instructions
        assert model.requests[-1].prompts == ["a", "other"]
        async with first.fork() as second:
            await second.send("b")
            await agent("c", context=second)
    assert model.requests[-1].prompts == ["a", "b", "c"]
    assert "turn_aborted" not in str(model.requests[-1].body)


@pytest.mark.own_server
def test_tasks_build_on_a_task_also_after_a_resume(model):
    def graph(word):
        reader = task("read", instructions="Mind the details.", sandbox="read-only")
        return dag([task(f"{word} {n}", context=reader) for n in range(3)])

    graph("use").run(run_id="r")
    assert len(cache_keys(model)) == 1
    model.requests.clear()
    graph("edit").run(run_id="r")
    assert sorted(r.prompts for r in model.requests) == [["read", f"edit {n}"] for n in range(3)]
    assert all("Mind the details." in request.instructions for request in model.requests)
    assert len(cache_keys(model)) == 1
    assert not list(model.codex_home.rglob("rollout-*"))


def test_a_fan_out_builds_on_what_feeds_it(model):
    model.reply = in_turn(["a", "b"], "done")
    find = task("find", schema=list[str])
    dag(find >> each(lambda item: task(item, context=find))).run()
    assert sorted(r.prompts for r in model.requests[1:]) == [["find", "a"], ["find", "b"]]
    assert len(cache_keys(model)) == 1


async def test_a_send_after_a_double_cancel_waits_for_the_old_turn(model):
    model.reply = in_turn(NEVER, "fine")
    async with session() as chat:
        sending = asyncio.create_task(chat.send("a"))
        await until(lambda: model.requests)
        for _ in range(2):
            sending.cancel()
            await asyncio.sleep(0)
        assert await chat.send("b", retries=0) == "fine"
    assert model.prompts == ["a", "b"]
