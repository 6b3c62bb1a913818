"""Agents through cowo, with its default settings and the journal on."""

import asyncio
import contextlib
import resource
from collections.abc import AsyncIterator

import psutil

from benchmarks.trials import ANSWER, Ask, Figures, Setup, require, script, timed
from cowo import agent, dag, limiter, spent, task
from cowo._codex.backend import CodexBackend
from cowo._runtime.runtime import current_runtime


@contextlib.asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Ask]:
    limiter.limit = 1000
    yield agent


def batch(
    agents: int, at_once: int, orders: Figures, descriptors: int | None = None, capped: bool = False
) -> Figures:
    if descriptors:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
    if capped:  # Every request is checked against the cap, and none is held.
        spent.total = agents * 1_000_000
    with timed() as figures:
        graph = dag([task(script(number, **orders)) for number in range(agents)])
        require(graph.run(concurrency=at_once), [ANSWER] * agents)
    return figures


def endurance(agents: int, at_once: int, parts: int) -> Figures:
    """The server's peaks in each of `parts` equal parts of a long run."""
    peaks = [{"memory": 0, "descriptors": 0, "threads": 0} for _ in range(parts)]

    async def watch() -> None:
        while True:
            await asyncio.sleep(0.5)
            server = await current_runtime().engine().call(server_state)
            [run] = current_runtime().runs
            peak = peaks[min(run.tasks.outcomes.total() * parts // agents, parts - 1)]
            peak.update({name: max(peak[name], value) for name, value in server.items()})

    async def watched() -> None:
        graph = dag([task(script(number)) for number in range(agents)])
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(watch())
            require(await graph.arun(concurrency=at_once), [ANSWER] * agents)
            watcher.cancel()

    with timed() as figures:
        asyncio.run(watched())
    return {**figures, "peaks": peaks}


async def server_state(backend: CodexBackend) -> Figures:
    server = await backend.server()
    loaded = await server.request("thread/loaded/list", {})
    process = psutil.Process(server.connection.process.pid)
    return {
        "memory": process.memory_info().rss,
        "descriptors": process.num_fds(),
        "threads": len(loaded["data"]),
    }


def first_come(chains: list[list[float]], slots: int) -> Figures:
    """Chains of agents with these delays, as plain coroutines that queue for slots."""

    async def follow(number: int, delays: list[float]) -> None:
        for delay in delays:
            await agent(script(number, delay=delay))

    async def everything() -> None:
        await asyncio.gather(*(follow(*chain) for chain in enumerate(chains)))

    limiter.limit = slots
    with timed() as figures:
        asyncio.run(everything())
    return figures


def scheduled(chains: list[list[float]], slots: int, urgent: int | None = None) -> Figures:
    """The same as a graph, in which the chain numbered `urgent` has a priority."""
    ends = []
    for number, delays in enumerate(chains):
        end = []
        for delay in delays:
            end = [task(script(number, delay=delay), priority=int(number == urgent)).after(end)]
        ends += end
    with timed() as figures:
        dag(ends).run(concurrency=slots)
    return figures
