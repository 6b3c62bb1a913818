"""Telling identical calls apart."""

import asyncio
import threading
import weakref
from collections import Counter
from typing import Any


class Occurrences:
    """Numbers calls with the same content, so that three votes keep three answers."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._failed: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def claim(self, content: str) -> tuple[int, bool]:
        """The call's number, and whether it repeats a call that has just failed."""
        with self._lock:
            if content in (failed := self._failed.get(asyncio.current_task(), {})):
                return failed.pop(content), True
            self._counts[content] += 1
            return self._counts[content], False

    def failed(self, content: str, number: int) -> None:
        """A caller's own retry takes the same number, so that a resumed first try finds it."""
        with self._lock:
            self._failed.setdefault(asyncio.current_task(), {})[content] = number
