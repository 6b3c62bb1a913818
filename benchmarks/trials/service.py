"""The handler of docs/guides/service.md, given many requests at once."""

import asyncio
import logging
import time
import uuid

import psutil

import cowo
from benchmarks.trials import ANSWER, Figures, require, script, timed

_SAMPLE_SECONDS = 0.2


def burst(requests: int, slots: int, delay: float) -> Figures:
    """Each request is a run of its own, for a customer of its own."""
    process = psutil.Process()
    threads = []

    async def serve() -> None:
        replies = asyncio.gather(*(_handle(number, delay, []) for number in range(requests)))
        while not replies.done():
            threads.append(process.num_threads())
            await asyncio.wait([replies], timeout=_SAMPLE_SECONDS)
        require(set(replies.result()), {ANSWER})

    cowo.limiter.limit = slots
    with timed() as figures:
        asyncio.run(serve())
    return {**figures, "threads": max(threads)}


def waiting(requests: int, seconds: float) -> Figures:
    """What runs cost once they are open, while no slot is free."""
    process = psutil.Process()
    begun: list[int] = []

    async def hold() -> Figures:
        runs = [asyncio.create_task(_handle(number, 0, begun)) for number in range(requests)]
        while len(begun) < requests:
            for ended in filter(asyncio.Task.done, runs):
                ended.result()
            await asyncio.sleep(_SAMPLE_SECONDS)
        await asyncio.sleep(seconds)  # Their first events are written meanwhile.
        before = time.process_time()
        await asyncio.sleep(seconds)
        figures = {
            "cpu_share": (time.process_time() - before) / seconds,
            "threads": process.num_threads(),
            "descriptors": process.num_fds(),
            "resident": process.memory_info().rss,
        }
        for run in runs:
            run.cancel()
        await asyncio.wait(runs)
        return figures

    logging.disable(logging.WARNING)  # Each run would say that it was interrupted.
    cowo.limiter.limit = 0
    return asyncio.run(hold())


async def _handle(number: int, delay: float, begun: list[int]) -> str:
    async def triage() -> str:
        begun.append(number)
        return await cowo.agent(script(number, delay=delay), lean=True, timeout=120)

    with cowo.Limits(budget=200_000, concurrency=4):
        return await cowo.arun(triage(), run_id=f"ticket-{uuid.uuid4().hex}")
