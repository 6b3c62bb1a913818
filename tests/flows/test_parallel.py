import asyncio

import pytest

import cowo
from cowo import agent, parallel, pipeline


async def echo(value):
    await asyncio.sleep(0)
    return value


async def fail():
    raise ValueError("no")


async def test_recursion_at_concurrency_one(model):
    cowo.limiter.limit = 1

    async def tree(depth):
        if not depth:
            return await agent("leaf")
        children = await parallel([lambda: tree(depth - 1), lambda: pipeline([0], tree)])
        return await agent(f"{len(children)} children")

    assert await tree(3) == "re: 2 children"
    assert (len(model.requests), model.peak) == (7, 1)


async def test_one_error_carries_everything():
    work = [lambda: echo(None), fail, lambda: echo(2), fail]
    with pytest.raises(cowo.WorkFailed, match="2 failed, 2 finished") as raised:
        await parallel(work)
    assert raised.value.results == {0: None, 2: 2} and list(raised.value.failures) == [1, 3]
    outcomes = await parallel(work, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), ValueError, int, ValueError]


async def test_an_error_whose_text_cannot_be_made_loses_no_result():
    class Coded(Exception):
        def __str__(self):
            return 404

    async def refuse():
        raise Coded

    with pytest.raises(cowo.WorkFailed, match="its text cannot be shown") as raised:
        await parallel([lambda: echo("paid"), refuse])
    assert raised.value.results == {0: "paid"}


async def test_fail_fast_cancels_the_rest():
    with pytest.raises(cowo.WorkFailed, match="1 failed"):
        await parallel([asyncio.Event().wait, fail, echo("never started")], fail_fast=True)


async def test_stages_get_what_they_require():
    results = await pipeline(
        ["ab", "c"],
        lambda value, scale=2: value * scale,
        str.upper,
        lambda value, item: echo((value, item)),
        lambda value: None if value[1] == "c" else value,
        lambda value, item, index: (value, index),
    )
    assert results == [(("ABAB", "ab"), 0), (None, 1)]


async def test_no_barrier_between_stages():
    second_is_through = asyncio.Event()

    async def first_stage(item):
        return item or await second_is_through.wait()

    def second_stage(value):
        second_is_through.set()
        return value

    assert await pipeline([0, 7], first_stage, second_stage) == [True, 7]


async def test_misuse():
    with pytest.raises(cowo.InvalidArgument, match="lambda: agent"):
        await parallel(["a prompt"])
    with pytest.raises(cowo.InvalidArgument, match="a stage"):
        await pipeline([1], [echo])
