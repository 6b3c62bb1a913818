"""Runs during which the system starts no thread or process."""

import json
import os
import subprocess
import sys
import threading

from cowo._concurrency.bridges import start_thread
from cowo._concurrency.workers import Lane
from cowo.testing import shell

REFUSING = """
import errno, json, subprocess, sys, threading, traceback
import cowo

def refuse_when(must_fail):
    start, execute = threading.Thread.start, subprocess.Popen._execute_child

    def start_thread(thread):
        # Since Python 3.13, a thread whose start failed cannot be started again.
        assert not hasattr(thread, "was_refused")
        if must_fail():
            thread.was_refused = True
            raise RuntimeError("can't start new thread")
        start(thread)

    def start_process(*arguments):
        if must_fail():
            raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")
        execute(*arguments)

    threading.Thread.start, subprocess.Popen._execute_child = start_thread, start_process
"""
EACH_START_FAILS_ONCE = """
failed = set()

def is_first_from_here():
    place = tuple((frame.filename, frame.lineno) for frame in traceback.extract_stack())
    return place not in failed and not failed.add(place)

refuse_when(is_first_from_here)
with cowo.events.listen(lambda event: None):
    step = cowo.task("edit", worktree=True) >> cowo.step(lambda ups: ups[0].changed)
    graph = cowo.dag(step, cowo.task("lean", lean=True), cowo.task("x", check=cowo.command("true")))
    print(json.dumps([graph.run(), len(failed)]))
"""
NO_START_EVER_AGAIN = """
from cowo._concurrency import shortages, workers

shortages.PATIENCE_SECONDS, workers._LINGER_SECONDS = 0.2, 1e-6
at_limit = []
refuse_when(lambda: bool(at_limit))

async def main():
    def reach_limit(answer):
        at_limit.extend(sys.argv[1:])

    await cowo.agent("paid", lean=True, check=reach_limit)
    busy = threading.Barrier(20)
    await cowo.dag([cowo.step(lambda ups: busy.wait(2)) for _ in range(20)]).arun()

try:
    cowo.run(main(), run_id="r")
except cowo.CowoError as error:
    print(error)
"""
GATEWAY_LOOKS_UP_A_NAME = """
import asyncio
from aiohttp import test_utils, web
from cowo._gateway.upstream import Upstream

async def main():
    async with test_utils.TestServer(web.Application()) as service:
        refusals = [True] * 8
        refuse_when(lambda: refusals and refusals.pop())
        upstream = Upstream({})
        async with await upstream.send("GET", f"http://localhost:{service.port}", {}) as reply:
            print(reply.status, len(refusals))
        await upstream.aclose()

asyncio.run(main())
"""


def run_script(model, script, *arguments):
    command = [sys.executable, "-c", REFUSING + script, *arguments]
    done = subprocess.run(command, env=os.environ | model.env, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


def test_each_start_of_a_thread_or_process_can_fail_in_turn(model, checkout):
    def reply(request):
        return shell("touch new") if request.prompt == "edit" and not request.tool_outputs else "ok"

    model.reply = reply
    results, failures = json.loads(run_script(model, EACH_START_FAILS_ONCE))
    assert results == [True, "ok", "ok"] and failures > 20
    assert len(model.requests) == 4


def test_a_limit_that_stays_ends_the_run_with_its_cause_and_loses_no_answer(model):
    assert "ulimit -u" in run_script(model, NO_START_EVER_AGAIN, "at the limit")
    assert run_script(model, NO_START_EVER_AGAIN) == ""
    assert len(model.requests) == 1


def test_the_gateway_waits_for_a_thread_to_look_up_a_name(model):
    assert run_script(model, GATEWAY_LOOKS_UP_A_NAME) == "404 0\n"


def test_jobs_that_block_a_whole_lane_do_not_stall_the_next():
    lane = Lane("test", 2)
    released = threading.Event()
    blocked = [start_thread(released.wait, 30, lane=lane) for _ in range(3)]
    start_thread(released.set, lane=lane)
    assert all(job.result() for job in blocked)
