"""Threads that take the next job, since starting one costs more than a short step does.

Python's own pool is joined at exit, so a function that never returns would keep Python alive.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

Job = Callable[[], object]

_LINGER_SECONDS = 0.1


class Workers:
    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        # One queue for all, so that a thread can go from one short job to the next without a sleep.
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._spare: list[None] = []
        """An entry for each waiting thread that no job has been queued for."""

    def hand_over(self, job: Job) -> None:
        """Have a daemon thread start `job` at once. No job waits for another to end."""
        if not self._claim_spare():
            threading.Thread(target=self._work, name="cowo-worker", daemon=True).start()
        self._jobs.put(job)

    def _claim_spare(self) -> bool:
        try:
            self._spare.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        while job := self._next_job():
            job()
            del job  # An idle thread must not keep a run alive.
            self._spare.append(None)

    def _next_job(self) -> Job | None:
        while True:
            try:
                return self._jobs.get(timeout=_LINGER_SECONDS)
            except Empty:
                if self._claim_spare():
                    return None


workers = Workers()
