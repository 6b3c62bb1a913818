"""The threads on which blocking work runs. Python's own pool is joined at exit, and these are not.

A `Lane` has a few threads, for short jobs that may come from thousands of runs at once. `workers`
gives each job a thread at once, for jobs that may wait for one another, as a user's code may.
"""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from cowo._concurrency.shortages import is_shortage, patiently, start_daemon, try_daemon
from cowo._errors import CowoError

log = logging.getLogger("cowo")

Job = Callable[[], object]
OnRefusal = Callable[[CowoError], object]

_LINGER_SECONDS = 0.1
_STUCK_SECONDS = 0.25


class Lane:
    """A fixed number of threads that take jobs in order.

    While slow jobs hold all of them, a lane that is `elastic` lends the next job a thread of its
    own, so that a few blocked runs do not stall the rest.
    """

    def __init__(self, name: str, width: int, *, elastic: bool = True) -> None:
        self._name = name
        self._duties = [self._work] * width + ([self._add_threads_while_stuck] if elastic else [])
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._threads = 0
        self._opening = threading.Lock()
        self._has_queued = threading.Event()
        self._has_started_a_job = False

    def open(self) -> None:
        """Start the threads. They stay, so that from now on `hand_over` cannot fail."""
        if self._threads < len(self._duties):
            with self._opening:
                for duty in self._duties[self._threads :]:
                    start_daemon(self._name, duty)
                    self._threads += 1

    def hand_over(self, job: Job) -> None:
        self.open()
        self._jobs.put(job)
        if not self._has_queued.is_set():
            self._has_queued.set()

    def _work(self) -> None:
        while True:
            self._run(self._jobs.get())

    def _work_once(self) -> None:
        with contextlib.suppress(Empty):
            self._run(self._jobs.get_nowait())

    def _run(self, job: Job) -> None:
        self._has_started_a_job = True
        try:
            job()
        except Exception:  # All later jobs need this thread.
            log.exception("A job failed on the thread %s", self._name)

    def _add_threads_while_stuck(self) -> None:
        while self._has_queued.wait():
            self._has_queued.clear()
            while True:
                self._has_started_a_job = False
                time.sleep(_STUCK_SECONDS)
                if self._jobs.empty():
                    break
                if not self._has_started_a_job:
                    with contextlib.suppress(RuntimeError):  # The job keeps its place in the queue.
                        try_daemon(self._name, self._work_once)


class Workers:
    """A pool with a thread for every job.

    An idle thread waits briefly for another job, as starting a thread costs more than a short job.
    """

    def __init__(self) -> None:
        self._delayed = Lane("reserve", 1, elastic=False)
        """The lane that retries the jobs for which the system would start no thread."""
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        # The threads share a queue, so each can go from one short job to the next without a sleep.
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._spare: list[None] = []
        """An entry for each waiting thread that no job has been queued for."""

    def hand_over(self, job: Job, on_refusal: OnRefusal) -> None:
        """Have a thread start `job`. If none can be had for long, call `on_refusal` instead."""
        self._delayed.open()
        try:
            self._place(job)
        except RuntimeError as error:
            # Any error but a shortage of threads means that Python is shutting down, so the job
            # must go to a thread that is already running.
            retry = functools.partial(self._place_patiently, job, on_refusal, time.monotonic())
            self._delayed.hand_over(retry if is_shortage(error) else job)

    def _place(self, job: Job) -> None:
        if not self._claim_spare():
            try_daemon("worker", self._work)
        self._jobs.put(job)

    def _place_patiently(self, job: Job, on_refusal: OnRefusal, since: float) -> None:
        try:
            patiently(lambda: self._place(job), since)
        except CowoError as error:
            on_refusal(error)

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
BEFORE_A_SLOT = Lane("look", 4)
"""The lane that inspects files for agents that the concurrency limit has not yet admitted.

Any number of agents may be at that stage, so they cannot have a thread each.
"""
