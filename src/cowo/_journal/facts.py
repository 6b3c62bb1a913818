"""This module stores *facts*: the JSON values, by kind and name, that reuse keeps about a run.

They describe the run's calls and files, and are read whole on a resume. Paths are stored as they
were where the run first started, so that the project can be moved.
"""

import contextlib
import functools
import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from cowo._journal.journal import Journal
from cowo._journal.projects import names_in, project_root, relocated
from cowo._journal.writer import Writer
from cowo._masking import without_credentials_json
from cowo._text import digest_of_text, plain

T = TypeVar("T")
_Batch = dict[tuple[str, str], Any]
"""Facts by kind and name. The name is encoded as JSON, since a file's name need not be UTF-8."""


class Facts:
    """A run's facts. Every method is thread-safe, and only the constructor blocks."""

    def __init__(self, journal: Journal, writer: Writer) -> None:
        self.writer = writer
        self.root = str(project_root())
        notes = journal.notes()
        self.run_identity: str = notes["identity"]
        self._first_root: str = notes["project"]
        self._loaded: dict[str, dict[str, Any]] = defaultdict(dict)
        for kind, name, value in journal.facts():
            self._loaded[kind][json.loads(name)] = value
        self._names = names_in(self.root) if self.root != self._first_root else set()
        # A run that began in journal format 1 hashed credentials into its keys, and must go on so.
        self._masks = journal.database.is_new or bool(self.of("keys"))
        self._batch: _Batch = {("keys", json.dumps("masked")): True} if self._masks else {}
        self._is_queued = False
        self._lock = threading.RLock()

    def of(self, kind: str) -> dict[str, Any]:
        """Return the facts of this kind from earlier starts of the run, the oldest first.

        The facts are handed over, so a second call for the same kind returns none.
        """
        return self.restored(self._loaded.pop(kind, {}))

    def put(self, kind: str, values: Mapping[str, Any], *, urgent: bool = True) -> None:
        """Queue facts to be written. A value of None removes its fact.

        Urgent facts are written before anything that is queued later. Others wait for the next
        urgent fact, or for `flush`.
        """
        with self._lock:
            self._batch |= {
                (kind, json.dumps(name)): value for name, value in self.stored(values).items()
            }
            if urgent:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._batch and not self._is_queued:
                self._is_queued = True
                committed = self.writer.queue(self._write, self._batch)
                committed.add_done_callback(functools.partial(self._keep_if_lost, self._batch))

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Write all the facts that the block puts in one commit, so that no crash splits them."""
        with self._lock:
            yield

    def stored(self, data: T) -> T:
        """Return `data` with the project's paths as they were where the run first started."""
        return relocated(data, self.root, self._first_root)

    def restored(self, data: T) -> T:
        """Return stored `data` with the project's paths as they are now."""
        return relocated(data, self._first_root, self.root)

    def stored_prose(self, text: T) -> T:
        """Do as `stored` does, but only to paths that lead to an entry of the project."""
        return relocated(text, self.root, self._first_root, self._names)

    def restored_prose(self, text: T) -> T:
        """Do as `restored` does, but only to paths that lead to an entry of the project."""
        return relocated(text, self._first_root, self.root, self._names)

    def digest(self, *parts: object) -> str:
        """Return a digest that stays the same if the project moves or a credential is rotated."""
        data = self.stored(plain(parts, lambda opaque: type(opaque).__qualname__))
        text = json.dumps(data, sort_keys=True)
        if self._masks and (masked := without_credentials_json(text)) != text:
            text = json.dumps(json.loads(masked), sort_keys=True)
        return digest_of_text(text)

    def _keep_if_lost(self, batch: _Batch, committed: Future[None]) -> None:
        """Put a batch whose write failed into the next batch.

        No error is raised here. If the disk stays full, the next answer to be saved stops the run.
        """
        if committed.exception():
            with self._lock:
                if batch is self._batch:
                    self._is_queued = False
                self._batch.update(batch | self._batch)

    def _write(self, journal: Journal, batch: _Batch) -> None:
        with self._lock:
            if batch is self._batch:
                self._batch = {}
                self._is_queued = False
        rows = [(*names, value) for names, value in batch.items() if value is not None]
        journal.save_facts(rows, [names for names, value in batch.items() if value is None])
