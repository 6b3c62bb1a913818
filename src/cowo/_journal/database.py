"""This module opens a journal's SQLite file, upgrades its format, and locks out a second run.

The process that runs the run is the journal's *owner*. Others, such as `cowo show`, may open the
file at the same time.
"""

import contextlib
import fcntl
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cowo._concurrency.descriptors import kept_from_forks
from cowo._errors import InvalidArgument, JournalError, RunInUse
from cowo._journal.connections import ReopeningConnection
from cowo._journal.formats import statements_after
from cowo._journal.projects import project_folder

FORMAT_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"cowo")
_RUN_ID = re.compile(r"\w[\w.-]{0,79}", re.ASCII)
_CLAIM_TRIES = 25
_CLAIM_PAUSE_SECONDS = 0.01


def journal_path(home: Path, run_id: str) -> Path:
    if not isinstance(run_id, str) or not _RUN_ID.fullmatch(run_id):
        raise InvalidArgument(
            f"run_id {run_id!r} must be 1 to 80 letters, digits, '_', '.' or '-', "
            "and cannot start with '.' or '-'"
        )
    return project_folder(home) / f"{run_id}.sqlite"


def make_private(folder: Path) -> None:
    """Create the folder and the two above it, where they are missing, for this user alone."""
    for level in (folder.parent.parent, folder.parent, folder):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Hold the owner's lock on a journal, or raise `RunInUse`.

    The kernel drops the lock when the process ends, so a crash never leaves a journal locked.
    """
    make_private(path.parent)
    for _ in range(_CLAIM_TRIES):  # One try could fail just because `is_claimed` has the lock.
        lock = os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
        try:
            # A lock on a file that `cowo prune` has just deleted would keep nobody out.
            if _locks(lock, fcntl.LOCK_EX) and os.fstat(lock).st_nlink:
                with kept_from_forks(lock):
                    yield
                return
        finally:
            os.close(lock)
        time.sleep(_CLAIM_PAUSE_SECONDS)
    raise RunInUse(f"the run {path.stem!r} is already running; wait for it, or use another run_id")


def is_claimed(path: Path) -> bool:
    """Return True if a live run owns the journal."""
    try:
        with path.with_suffix(".lock").open("rb") as lock:
            return not _locks(lock.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _locks(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Database:
    """A journal's thread-safe database. Given no path, it lives in memory."""

    def __init__(self, path: Path | None, *, owner: bool = True) -> None:
        self.path = path
        self._connection = ReopeningConnection(path)
        self._lock = self._connection.lock
        self._resources = contextlib.ExitStack()
        try:
            with self._translated("open"):
                if path and owner:
                    self._claim(path)
                self._resources.callback(self._connection.close)
                self.is_new = self._prepare(owner)
        except BaseException:
            self._resources.close()
            raise

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._lock, self._translated("read"):
            return self._connection.get().execute(query, values).fetchall()

    def write(self, statement: str, *values: Any) -> None:
        with self._lock, self._translated("write"):
            self._connection.get().execute(statement, values)

    def write_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._lock, self._translated("write"):
            self._connection.get().executemany(statement, rows)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a transaction, or as a part of the one that is already open."""
        with self._lock, self._translated("write"):
            connection = self._connection.get()
            if connection.in_transaction:
                yield
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    def _claim(self, path: Path) -> None:
        self._resources.enter_context(claimed(path))
        if not path.exists():
            path.touch(0o600)

    def _prepare(self, owner: bool) -> bool:
        """Check the file, then create or upgrade its tables. Return True if it was empty."""
        [(application,)] = self.read("PRAGMA application_id")
        [(version,)] = self.read("PRAGMA user_version")
        empty = not application and not self.read("SELECT 1 FROM sqlite_master")
        if application != _APPLICATION_ID and not (empty and owner):
            raise sqlite3.DatabaseError("it is not a cowo journal")
        if version > FORMAT_VERSION:
            raise JournalError(
                f"the journal {self.path} has format {version}, and this cowo reads up to "
                f"{FORMAT_VERSION}; upgrade cowo"
            )
        if owner and not empty:
            [(health,), *_] = self.read("PRAGMA quick_check(1)")
            if health != "ok":
                raise sqlite3.DatabaseError(health)

        self.read("PRAGMA journal_mode = WAL")
        if owner and version < FORMAT_VERSION:
            with self.transaction():
                for statement in statements_after(0 if empty else version):
                    self.write(statement)
                self.write(f"PRAGMA application_id = {_APPLICATION_ID}")
                self.write(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.version: int = FORMAT_VERSION if owner else version
        """The file's format. Only the owner upgrades it, since an older cowo may be writing."""
        return empty

    @contextlib.contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        """Turn an error of SQLite or the system into a `JournalError` that says what to do."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            damaged = type(error) is sqlite3.DatabaseError
            advice = (
                "it is damaged and was left as it is; use another run_id, or move it away"
                if damaged
                else "check the disk's free space and permissions, or set COWO_HOME"
            )
            raise JournalError(
                f"cannot {verb} the journal {self.path}: {error}; {advice}"
            ) from error
