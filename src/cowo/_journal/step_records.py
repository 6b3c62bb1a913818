"""The recorded results of `once=` steps. Those that end during a commit share the next one."""

import contextlib
import threading

from cowo._errors import JournalError
from cowo._journal.journal import Journal, Record


class StepRecords:
    """Safe on any thread."""

    def __init__(self, journal: Journal) -> None:
        self.running: dict[str, object] = {}
        """For each key, the task that is running its step."""
        self._journal = journal
        self._offered: set[str] = set()
        self._unsaved: dict[str, Record] = {}
        self._committing = threading.Lock()

    def find(self, key: str) -> Record | None:
        if self._journal.database.is_new and key not in self._offered:
            return None
        self.confirm(key)
        return self._journal.record(key)

    def offer(self, key: str, record: Record) -> None:
        """Commit it now, or leave it to the thread that is committing, and `confirm` it later."""
        self._unsaved[key] = record
        self._offered.add(key)
        with contextlib.suppress(JournalError):  # Each step meets it again in `confirm`.
            while self._unsaved and self._committing.acquire(blocking=False):
                try:
                    self._commit(self._unsaved.copy())
                finally:
                    self._committing.release()

    def confirm(self, key: str) -> None:
        """Return only once the record is in the journal."""
        if record := self._unsaved.get(key):
            self._commit({key: record})

    def _commit(self, records: dict[str, Record]) -> None:
        self._journal.save_all(records)
        for key in records:
            self._unsaved.pop(key, None)
