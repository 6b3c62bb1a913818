"""What a run knows about its calls and files, by kind and name. It is read whole on a resume.

Paths are stored as they were where the run first started, so that the project can move.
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
"""By kind and name. The name is JSON too, since a file's need not be UTF-8."""


class Facts:
    """Safe on any thread. Only making one waits for the disk."""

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
        # The keys of a run that began in format 1 hold credentials as they were.
        self._masks = journal.database.is_new or bool(self.of("keys"))
        self._batch: _Batch = {("keys", json.dumps("masked")): True} if self._masks else {}
        self._is_queued = False
        self._lock = threading.RLock()

    def of(self, kind: str) -> dict[str, Any]:
        """Hand over those that earlier starts of the run recorded, the oldest first."""
        return self.restored(self._loaded.pop(kind, {}))

    def put(self, kind: str, values: Mapping[str, Any], *, urgent: bool = True) -> None:
        """Queue them ahead of any later write or, if not `urgent`, of any later fact.

        None removes one.
        """
        with self._lock:
            self._batch |= {
                (kind, json.dumps(name)): it for name, it in self.stored(values).items()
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
        """No crash parts the facts that are put in the block."""
        with self._lock:
            yield

    def stored(self, data: T) -> T:
        return relocated(data, self.root, self._first_root)

    def restored(self, data: T) -> T:
        return relocated(data, self._first_root, self.root)

    def stored_prose(self, text: T) -> T:
        return relocated(text, self.root, self._first_root, self._names)

    def restored_prose(self, text: T) -> T:
        return relocated(text, self._first_root, self.root, self._names)

    def digest(self, *parts: object) -> str:
        """The same wherever the project has been moved, and after a credential is rotated."""
        data = self.stored(plain(parts, lambda opaque: type(opaque).__qualname__))
        text = json.dumps(data, sort_keys=True)
        if self._masks and (masked := without_credentials_json(text)) != text:
            text = json.dumps(json.loads(masked), sort_keys=True)
        return digest_of_text(text)

    def _keep_if_lost(self, batch: _Batch, committed: Future[None]) -> None:
        """They go with the next ones. If the disk stays full, saving an answer stops the run."""
        if committed.exception():
            with self._lock:
                if batch is self._batch:
                    self._is_queued = False
                self._batch.update(batch | self._batch)

    def _write(self, journal: Journal, batch: _Batch) -> None:
        with self._lock:
            if batch is self._batch:
                self._batch, self._is_queued = {}, False
        rows = [(*names, value) for names, value in batch.items() if value is not None]
        journal.save_facts(rows, [names for names, value in batch.items() if value is None])
