"""A journal's SQLite file: where it lives, its format, and who may write it."""

import contextlib
import fcntl
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cowo._concurrency.descriptors import kept_from_forks
from cowo._errors import InvalidArgument, JournalError, RunInUse
from cowo._journal.projects import project_folder

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"cowo")
_TABLES = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE results (
        key TEXT PRIMARY KEY, stage TEXT NOT NULL, answer TEXT NOT NULL, details TEXT NOT NULL)""",
    """CREATE TABLE history (
        key TEXT NOT NULL, position INTEGER NOT NULL, item TEXT NOT NULL,
        PRIMARY KEY (key, position))""",
    "CREATE TABLE branches (key TEXT PRIMARY KEY, name TEXT NOT NULL)",
    """CREATE TABLE spend (
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, label TEXT NOT NULL, input INTEGER NOT NULL,
        cached INTEGER NOT NULL, output INTEGER NOT NULL, reasoning INTEGER NOT NULL)""",
    """CREATE TABLE gates (
        key TEXT PRIMARY KEY, name TEXT NOT NULL, question TEXT NOT NULL, approved INTEGER,
        open INTEGER NOT NULL)""",
    "CREATE TABLE events (id INTEGER PRIMARY KEY, batch TEXT NOT NULL)",
    """CREATE TABLE commands (
        id INTEGER PRIMARY KEY AUTOINCREMENT, verb TEXT NOT NULL, arguments TEXT NOT NULL,
        taken INTEGER NOT NULL DEFAULT 0, reply TEXT)""",
)
_UPGRADES = {
    2: (
        """CREATE TABLE facts (
        kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, name))""",
        "ALTER TABLE spend ADD COLUMN cache_write INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE spend ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE spend ADD COLUMN tier TEXT",
        "ALTER TABLE spend ADD COLUMN bill TEXT",
        "ALTER TABLE spend ADD COLUMN budgets TEXT NOT NULL DEFAULT ''",
        """UPDATE spend SET bill =
            (SELECT trim(value, '"') FROM meta WHERE name = 'identity') || ':' || id""",
        "CREATE UNIQUE INDEX spend_by_bill ON spend (bill)",
        """CREATE TABLE in_flight (
            bill TEXT PRIMARY KEY, model TEXT NOT NULL, label TEXT NOT NULL, tier TEXT,
            input INTEGER NOT NULL, cached INTEGER NOT NULL, output INTEGER NOT NULL,
            reasoning INTEGER NOT NULL, cache_write INTEGER NOT NULL,
            estimated INTEGER NOT NULL, budgets TEXT NOT NULL)""",
    ),
}
"""What makes each format out of the one before. `_TABLES` is the first."""
_RUN_ID = re.compile(r"\w[\w.-]{0,79}", re.ASCII)
_BUSY_SECONDS = 30
_CLAIM_TRIES, _CLAIM_PAUSE_SECONDS = 25, 0.01


def journal_path(home: Path, run_id: str) -> Path:
    if not isinstance(run_id, str) or not _RUN_ID.fullmatch(run_id):
        raise InvalidArgument(
            f"run_id {run_id!r} must be 1 to 80 letters, digits, '_', '.' or '-', "
            "and cannot start with '.' or '-'"
        )
    return project_folder(home) / f"{run_id}.sqlite"


def make_private(folder: Path) -> None:
    for level in (folder.parent.parent, folder.parent, folder):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Own a journal. The kernel drops the lock with the process, so a crash never leaves it."""
    make_private(path.parent)
    for _ in range(_CLAIM_TRIES):  # `is_claimed` holds the lock for an instant.
        lock = os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
        try:
            if _locks(lock, fcntl.LOCK_EX) and os.fstat(lock).st_nlink:  # Or it was just pruned.
                with kept_from_forks(lock):
                    yield
                return
        finally:
            os.close(lock)
        time.sleep(_CLAIM_PAUSE_SECONDS)
    raise RunInUse(f"the run {path.stem!r} is already running; wait for it, or use another run_id")


def is_claimed(path: Path) -> bool:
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
    """Safe on any thread. With no path it lives in memory."""

    def __init__(self, path: Path | None, *, owner: bool = True) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._resources = contextlib.ExitStack()
        try:
            with self._translated("open"):
                if path and owner:
                    self._claim(path)
                self._connection = sqlite3.connect(
                    # Only the owner may create it: a reader could be racing `cowo prune`.
                    f"{path.as_uri()}?mode=rw" if path else ":memory:",
                    uri=True,
                    timeout=_BUSY_SECONDS,
                    isolation_level=None,
                    check_same_thread=False,
                )
                self._resources.callback(self._connection.close)
                self.is_new = self._prepare(owner)
        except BaseException:
            self._resources.close()
            raise

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._lock, self._translated("read"):
            return self._connection.execute(query, values).fetchall()

    def write(self, statement: str, *values: Any) -> None:
        with self._lock, self._translated("write"):
            self._connection.execute(statement, values)

    def write_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._lock, self._translated("write"):
            self._connection.executemany(statement, rows)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is a part of it."""
        with self._lock, self._translated("write"):
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    def _claim(self, path: Path) -> None:
        self._resources.enter_context(claimed(path))
        if not path.exists():
            path.touch(0o600)

    def _prepare(self, owner: bool) -> bool:
        """Check the file before anything is written to it. True if it was empty."""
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
        if owner and not empty and (verdict := self.read("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise sqlite3.DatabaseError(verdict)

        # NORMAL survives any crash of Python. A power cut may cost the last moments, no more.
        self.read("PRAGMA synchronous = NORMAL")
        self.read("PRAGMA journal_mode = WAL")
        if owner and version < FORMAT_VERSION:
            upgrades = [it for to, steps in _UPGRADES.items() if to > version for it in steps]
            with self.transaction():
                for statement in (*(_TABLES if empty else ()), *upgrades):
                    self.write(statement)
                self.write(f"PRAGMA application_id = {_APPLICATION_ID}")
                self.write(f"PRAGMA user_version = {FORMAT_VERSION}")
        return empty

    @contextlib.contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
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
