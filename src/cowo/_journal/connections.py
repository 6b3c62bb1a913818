"""This module keeps SQLite connections, and closes the idle ones once many are open.

An open journal takes three descriptors and 300 kB, and a service may have ten thousand runs that
are waiting their turn.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections import OrderedDict
from pathlib import Path

from cowo._concurrency.descriptors import raise_descriptor_limit

_MANY = 128
_IDLE_SECONDS = 3
_BUSY_SECONDS = 30

_open: "OrderedDict[ReopeningConnection, float]" = OrderedDict()
"""The open connections to files, with the time of their last use. The longest idle is first."""
_open_lock = threading.Lock()


class ReopeningConnection:
    """A connection to the file at `path`, or to memory, that reopens when it is needed.

    Hold `lock` for as long as the result of `get` is in use.
    """

    def __init__(self, path: Path | None) -> None:
        self.lock = threading.RLock()
        self._path = path
        self._sqlite: sqlite3.Connection | None = None
        self._is_finished = False

    def get(self) -> sqlite3.Connection:
        if self._is_finished:
            raise sqlite3.ProgrammingError("its run has ended")
        if self._sqlite is None:
            _make_room()
            self._sqlite = _connect(self._path)
        if self._path:
            with _open_lock:
                _open[self] = time.monotonic()
                _open.move_to_end(self)
        return self._sqlite

    def close(self) -> None:
        self._is_finished = True
        self._disconnect()

    def rest(self) -> None:
        """Close the connection until its next use, unless it is in use now."""
        if self.lock.acquire(blocking=False):
            try:
                if self._sqlite and not self._sqlite.in_transaction:
                    self._disconnect()
            finally:
                self.lock.release()

    def _disconnect(self) -> None:
        with _open_lock:
            _open.pop(self, None)
        connection = self._sqlite
        self._sqlite = None
        if connection:
            connection.close()


def _connect(path: Path | None) -> sqlite3.Connection:
    with contextlib.ExitStack() as on_failure:
        connection = sqlite3.connect(
            # mode=rw never creates the file, so a reader cannot bring back a pruned journal.
            f"{path.as_uri()}?mode=rw" if path else ":memory:",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        on_failure.callback(connection.close)
        # NORMAL survives any crash of Python. A power cut may cost the last moments, no more.
        connection.execute("PRAGMA synchronous = NORMAL")
        on_failure.pop_all()
    return connection


def _make_room() -> None:
    """Close up to two idle connections for each that opens, so that their number comes down."""
    if len(_open) < _MANY:
        return
    raise_descriptor_limit()  # Even a run with no connection has its lock file open.
    for _ in range(2):
        with _open_lock:
            oldest, used_at = next(iter(_open.items()), (None, 0.0))
        if oldest and time.monotonic() - used_at >= _IDLE_SECONDS:
            oldest.rest()


def _forget_after_fork() -> None:
    """Keep a forked child from closing its parent's journals."""
    global _open_lock
    _open_lock = threading.Lock()
    _open.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
