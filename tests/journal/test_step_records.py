import sqlite3
import subprocess
import sys
import threading
import time

import cowo
from cowo import dag, step
from cowo._journal.database import journal_path
from cowo._journal.journal import Journal
from cowo._runtime.runtime import current_runtime


def recorded(run_id):
    connection = sqlite3.connect(journal_path(current_runtime().home, run_id))
    [(count,)] = connection.execute("SELECT count(*) FROM results")
    connection.close()
    return count


def test_results_are_in_the_journal_before_anything_uses_them():
    script = """
import os
from cowo import dag, step

many = [step(lambda ups, n=n: n, once=str(n)) for n in range(500)]
dag(many >> step(lambda ups: os.kill(os.getpid(), 9))).run(run_id="r")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    again = dag([step(lambda ups: "repeated", once=str(n)) for n in range(500)])
    assert again.run(run_id="r") == list(range(500))


def test_results_are_committed_while_the_loop_is_blocked():
    blocked, started = threading.Event(), threading.Semaphore(0)

    def effect(ups):
        started.release()
        blocked.wait()

    async def block(ups):
        blocked.set()
        while recorded("r") < 8:
            time.sleep(0.01)
        return "saw them all"

    effects = [step(effect, once=str(n)) for n in range(8)]
    all_started = step(lambda ups: [started.acquire() for _ in effects])
    assert dag(all_started >> step(block), *effects).run(run_id="r")[0] == "saw them all"


def test_a_record_that_cannot_be_written_fails_its_own_step_alone(monkeypatch):
    save_all, together = Journal.save_all, threading.Barrier(8)

    def picky(journal, records):
        if any(record.answer == 3 for record in records.values()):
            raise cowo.JournalError("too big")
        save_all(journal, records)

    monkeypatch.setattr(Journal, "save_all", picky)
    graph = dag([step(lambda ups, n=n: (together.wait(), n)[1], once=str(n)) for n in range(8)])
    results = graph.run(run_id="r", return_exceptions=True)
    assert isinstance(results.pop(3), cowo.JournalError)
    assert results == [0, 1, 2, 4, 5, 6, 7] and recorded("r") == 7


def test_a_later_graph_of_a_new_run_finds_the_record():
    async def main():
        return [await dag(step(lambda ups, n=n: n, once="k")).arun() for n in (1, 2)]

    assert cowo.run(main()) == [1, 1]
