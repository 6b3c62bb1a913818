import contextvars
import subprocess
import sys
import threading

from cowo._concurrency import workers
from cowo._concurrency.bridges import start_thread


def test_jobs_never_wait_for_a_thread():
    for _ in range(3):  # Later rounds find idle threads.
        everyone = threading.Barrier(50)
        jobs = [start_thread(everyone.wait, 60) for _ in range(50)]
        assert sorted(job.result() for job in jobs) == list(range(50))


def test_threads_are_reused_and_contexts_are_not():
    variable = contextvars.ContextVar("variable", default="unset")

    def job():
        before = variable.get()
        variable.set("set")
        return before, threading.current_thread()

    values, threads = zip(*(start_thread(job).result() for _ in range(200)), strict=True)
    assert set(values) == {"unset"}
    assert len(set(threads)) < 200


def test_no_job_is_lost_to_a_thread_that_is_giving_up(monkeypatch):
    monkeypatch.setattr(workers, "_LINGER_SECONDS", 1e-6)
    assert [start_thread(abs, -n).result(60) for n in range(2000)] == list(range(2000))


def test_a_forked_child_does_not_count_on_its_parents_threads():
    script = """
import os, threading
from cowo._concurrency import workers
from cowo._concurrency.bridges import start_thread

workers._LINGER_SECONDS = 600
while not workers.workers._spare:
    start_thread(int).result()
if not os.fork():
    os._exit(start_thread(int, "7").result(30))
start_thread(threading.Event().wait)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", script]).returncode == 7
