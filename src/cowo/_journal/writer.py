"""This module queues a live run's reads and writes of its journal, so no loop waits for the disk.

Jobs run in the order they were queued, so a read sees every earlier write. The jobs that pile up
during one commit share the next.
"""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from cowo._concurrency.bridges import result_of, uncancellable_future
from cowo._concurrency.workers import Lane
from cowo._journal.journal import Journal

T = TypeVar("T")
P = ParamSpec("P")
Job = Callable[Concatenate[Journal, P], T]
"""A function that takes the journal. A job may be run twice, so it must change nothing else."""

# All runs share these threads. They start before any work does, so an answer can always be saved.
_lane = Lane("journal", 3)


class _QueuedJob(NamedTuple):
    job: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    committed: Future[Any]


class Writer:
    """The thread-safe queue of one run's journal."""

    def __init__(self, journal: Journal) -> None:
        _lane.open()
        self._journal = journal
        self._entries: deque[_QueuedJob] = deque()
        self._working = threading.Lock()

    def queue(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue the job, and return a future that has its result once that is committed."""
        entry = _QueuedJob(job, args, kwargs, uncancellable_future())
        self._entries.append(entry)
        if self._working.acquire(blocking=False):
            _lane.hand_over(self._work)
        return entry.committed

    def queue_from_thread(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue the job and, unless another thread is doing so, commit it on this thread."""
        entry = _QueuedJob(job, args, kwargs, uncancellable_future())
        self._entries.append(entry)
        if self._working.acquire(blocking=False):
            self._work()
        return entry.committed

    async def call(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Queue the job, and return its result. The job runs even if the caller is cancelled."""
        return await result_of(self.queue(job, *args, **kwargs))

    def wait_for(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Queue the job, and block until its result is committed."""
        return self.queue(job, *args, **kwargs).result()

    def _work(self) -> None:
        try:
            self._commit([self._entries.popleft() for _ in range(len(self._entries))])
        finally:
            self._working.release()
        if self._entries and self._working.acquire(blocking=False):
            _lane.hand_over(self._work)  # Other runs' writes get their turn first.

    def _commit(self, batch: list[_QueuedJob]) -> None:
        try:
            results = self._run(batch)
        except Exception as error:
            if len(batch) == 1:
                batch[0].committed.set_exception(error)
            else:  # The whole batch was rolled back, but only the job at fault should fail.
                for entry in batch:
                    self._commit([entry])
        else:
            for entry, result in zip(batch, results, strict=True):
                entry.committed.set_result(result)

    def _run(self, batch: list[_QueuedJob]) -> list[Any]:
        journal = self._journal
        results: list[Any] = []
        with journal.database.transaction() if len(batch) > 1 else contextlib.nullcontext():
            for job, entries in itertools.groupby(batch, lambda entry: entry.job):
                # Saves share one statement, since every statement must wait to get the GIL back.
                if job is Journal.save:
                    records = [entry.args for entry in entries]
                    journal.save_all(dict(records))
                    results += [None] * len(records)
                else:
                    results += [job(journal, *entry.args, **entry.kwargs) for entry in entries]
        return results
