"""The one queue through which a live run uses its journal, so that no loop waits for the disk.

Jobs run in the order they were queued, so a read sees every earlier write. Those that pile up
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
"""It may be run twice, so it must change nothing but the journal."""

# All runs share these threads. They are there before any work is, so an answer is always saved.
_lane = Lane("journal", 3)


class _Entry(NamedTuple):
    job: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    committed: Future[Any]


class Writer:
    """Safe on any thread."""

    def __init__(self, journal: Journal) -> None:
        _lane.open()
        self._journal = journal
        self._entries: deque[_Entry] = deque()
        self._working = threading.Lock()

    def queue(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Return at once. The future has the job's result once that is committed."""
        self._entries.append(entry := _Entry(job, args, kwargs, uncancellable_future()))
        if self._working.acquire(blocking=False):
            _lane.hand_over(self._work)
        return entry.committed

    def queue_from_thread(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """`queue` for a thread that may block: it does the work itself, unless another is at it."""
        self._entries.append(entry := _Entry(job, args, kwargs, uncancellable_future()))
        if self._working.acquire(blocking=False):
            self._work()
        return entry.committed

    async def call(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Wait for the commit. The job is done even if the caller is cancelled."""
        return await result_of(self.queue(job, *args, **kwargs))

    def wait_for(self, job: Job[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`call` for code that is not async."""
        return self.queue(job, *args, **kwargs).result()

    def _work(self) -> None:
        try:
            self._commit([self._entries.popleft() for _ in range(len(self._entries))])
        finally:
            self._working.release()
        if self._entries and self._working.acquire(blocking=False):
            _lane.hand_over(self._work)  # Other runs' writes get their turn first.

    def _commit(self, batch: list[_Entry]) -> None:
        try:
            results = self._run(batch)
        except Exception as error:
            if len(batch) == 1:
                batch[0].committed.set_exception(error)
            else:  # All were rolled back. Only the job at fault should fail.
                for entry in batch:
                    self._commit([entry])
        else:
            for entry, result in zip(batch, results, strict=True):
                entry.committed.set_result(result)

    def _run(self, batch: list[_Entry]) -> list[Any]:
        journal, results = self._journal, list[Any]()
        with journal.database.transaction() if len(batch) > 1 else contextlib.nullcontext():
            for job, entries in itertools.groupby(batch, lambda entry: entry.job):
                if job is Journal.save:  # In one statement, since each one releases the GIL.
                    records = [entry.args for entry in entries]
                    journal.save_all(dict(records))
                    results += [None] * len(records)
                else:
                    results += [job(journal, *entry.args, **entry.kwargs) for entry in entries]
        return results
