"""Telling identical calls apart."""

import threading
from collections import Counter


class Occurrences:
    """Numbers calls with the same content, so that three votes keep three answers."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        """The recorded calls that have been matched with a call of this process."""
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def claim(self, content: str) -> int:
        with self._lock:
            self._counts[content] += 1
            return self._counts[content]
