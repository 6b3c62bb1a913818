"""A service with many runs that wait."""

import asyncio
import threading

import pytest

import cowo
from cowo._journal import connections
from cowo._runtime import monitor
from tests.support import until


@pytest.mark.slow
async def test_waiting_runs_take_no_threads_connections_or_polls_of_their_own(monkeypatch):
    monkeypatch.setattr(connections, "_MANY", 8)
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 0)
    monkeypatch.setattr(monitor, "_IDLE_RUNS_A_ROUND", 2)
    go, waiting, calls = asyncio.Event(), [], []

    async def record(ups):
        calls.append(ups)
        return "done"

    async def handle():
        waiting.append(threading.active_count())
        await go.wait()
        return await cowo.dag(cowo.step(record, once="record")).arun()

    before = threading.active_count()
    runs = [asyncio.create_task(cowo.arun(handle(), run_id=f"r{n}")) for n in range(100)]
    await until(lambda: len(waiting) == 100 and len(monitor._rounds.due) <= 2)
    assert max(waiting) - before < 30 and len(connections._open) < 16
    go.set()
    assert await asyncio.gather(*runs) == ["done"] * 100
    assert await cowo.arun(handle(), run_id="r0") == "done" and len(calls) == 100
