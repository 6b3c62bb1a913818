"""This module numbers identical calls, so that three votes on one prompt keep three answers."""

import threading
from collections import Counter


class Occurrences:
    """A thread-safe count of the calls that a run has made with each content."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        """The ids of the calls that this process has made, whether recorded before or new."""
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def claim(self, content: str) -> int:
        """Return the next number, from 1, for a call with this digest of its content."""
        with self._lock:
            self._counts[content] += 1
            return self._counts[content]
