"""Random graphs and limit changes, from fixed seeds."""

import asyncio
import random
from collections import Counter

import pytest

from cowo import dag, task
from cowo._admission.limiter import Limiter
from cowo._runtime.runtime import current_runtime
from cowo.testing import Fault, Reply


async def test_random_graphs_under_a_changing_limit(model):
    for seed in range(6):
        await check_random_graph(model, random.Random(seed))


async def check_random_graph(model, chance):
    names = [f"t{n}" for n in range(14)]
    needs = {
        name: chance.sample(names[:at], min(at, chance.randrange(3)))
        for at, name in enumerate(names)
    }
    broken, delays = {chance.choice(names)}, {name: chance.random() / 20 for name in names}
    tasks = {
        name: task(lambda ups, name=name: " ".join([name, *ups]), label=name, lean=True)
        for name in names
    }
    for name in names:
        [tasks[other] for other in needs[name]] >> tasks[name]
    graph, running, breaches = dag(tasks.values()), set(), []

    def reply(request):
        name = request.prompt.split()[0]
        return Fault(400) if name in broken else Reply(name, delay=delays[name])

    def watch(event):
        match type(event).__name__:
            case "TurnStarted":
                running.add(event.name)
                if len(running) > graph.concurrency:
                    breaches.append(event)
            case "TurnEnded":
                running.remove(event.name)

    async def change_the_limit():
        # On the thread that admits turns, so that no change falls between a turn and its check.
        engine = current_runtime().engine()
        while True:
            engine.soon(lambda limit=chance.randrange(5): setattr(graph, "concurrency", limit))  # noqa: B008
            await asyncio.sleep(0.03)

    model.reply, model.requests = reply, []
    current_runtime().events.subscribe(watch)
    changing = asyncio.create_task(change_the_limit())
    await graph.arun(concurrency=1, return_exceptions=True)
    changing.cancel()
    current_runtime().events.unsubscribe(watch)

    blocked = set()
    for name in names:
        if (broken | blocked) & set(needs[name]):
            blocked.add(name)
    expected = [" ".join([name, *needs[name]]) for name in names if name not in blocked]
    assert Counter(model.prompts) == Counter(expected)
    assert {name for name, state in graph.states.items() if state == "skipped"} == blocked
    assert not breaches


@pytest.mark.parametrize("seed", range(20))
async def test_linked_limiters_leak_no_slot_when_cancelled(seed):
    chance, root = random.Random(seed), Limiter(2)
    child = Limiter(None, root)
    limiters, workers = [root, child, Limiter(None, child)], []

    async def work(limiter):
        async with limiter:
            for _ in range(chance.randrange(4)):
                await asyncio.sleep(0)

    for _ in range(300):
        roll = chance.random()
        if roll < 0.6:
            workers.append(asyncio.create_task(work(chance.choice(limiters))))
        elif roll < 0.7 and workers:
            chance.choice(workers).cancel()
        elif roll < 0.8:
            chance.choices(limiters, [8, 1, 1])[0].limit = chance.randrange(4)
        await asyncio.sleep(0)
    for limiter in limiters:
        limiter.limit = 1
    outcomes = await asyncio.gather(*workers, return_exceptions=True)
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert [limiter.in_use for limiter in limiters] == [0, 0, 0]
