"""Finding, opening and following this project's journals.

A journal is the SQLite file that records one run. It is *claimed* while the run's process holds its
lock. A run has one *start* at first, and another for each resume.
"""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from cowo._admission.ledger import Ledger
from cowo._errors import InvalidArgument, JournalError
from cowo._events import Event, encoding
from cowo._folders import cowo_home
from cowo._journal.database import Database, is_claimed, journal_path
from cowo._journal.journal import Journal
from cowo._journal.projects import project_folder, project_root
from cowo._runs.index import Index
from cowo._usage import Price

LAST = "last"
_OPEN_TRIES = 40
_OPEN_PAUSE_SECONDS = 0.05


def _home() -> Path:
    """Return cowo's home folder, without importing the runtime if it is not loaded yet.

    That import would take a quarter of the time of `cowo runs`. Only the runtime can override the
    folder, so until it is loaded the environment gives the right answer.
    """
    if "cowo._runtime.runtime" not in sys.modules:
        return cowo_home(os.environ)
    from cowo._runtime.runtime import current_runtime

    return current_runtime().home


def folder() -> Path:
    return project_folder(_home())


def started_at(path: Path) -> float:
    with contextlib.suppress(JournalError), opened(path) as journal:
        return float(journal.notes().get("started_at", 0))
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0


def find(run_id: str) -> Path:
    if (path := journal_path(_home(), run_id)).exists():
        return path
    if run_id == LAST:
        with Index(folder()) as index:
            for path in index.newest_first(started_at):
                return path
    raise InvalidArgument(
        f"the project in {project_root()} has no run {run_id!r}; `cowo runs` lists those it has"
    )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Journal]:
    with contextlib.closing(_open(path)) as database:
        yield Journal(database)


def _open(path: Path) -> Database:
    for _ in range(_OPEN_TRIES):
        if not is_claimed(path):
            break
        # The run's process may still be creating the file, so a failure is retried.
        with contextlib.suppress(JournalError):
            return Database(path, owner=False)
        time.sleep(_OPEN_PAUSE_SECONDS)
    return Database(path, owner=False)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turn off the cyclic garbage collector within the block.

    A large run loads as millions of objects with no cycles, and scanning them doubles the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Follower:
    """A reader that returns only what was added to a journal since its previous read."""

    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal = journal
        self._run_id = run_id
        self._ledger = Ledger()
        self._prices: dict[str, dict[str, float]] = {}
        self._batches = 0
        self._requests = 0

    def skip_to_latest_start(self) -> None:
        """Skip the events from before the run's latest start.

        Events are stored in batches, and a `RunStarted` event is always the first of its batch.
        """
        query = "SELECT id FROM events WHERE batch LIKE ? ORDER BY id DESC LIMIT 1"
        for (first,) in self._journal.database.read(query, '[["RunStarted"%'):
            self._batches = first - 1

    def news(self) -> Iterator[Event]:
        for self._batches, batch in self._journal.events(after=self._batches):  # noqa: B020
            try:
                yield from list(encoding.decode(self._run_id, batch))
            except (TypeError, ValueError) as error:
                path = self._journal.database.path
                raise JournalError(f"the journal {path} is damaged: {error}") from error

    def ledger(self) -> Ledger:
        """Return the ledger of everything that the run has been billed, over all its starts."""
        if (prices := self._journal.notes().get("prices", {})) != self._prices:
            self._prices = prices
            for model, rates in prices.items():
                self._ledger.set_price(model, Price(**rates))
        for request in self._journal.spend(skip=self._requests):
            self._ledger.add(*request)
            self._requests += 1
        return self._ledger
