"""A cache of facts about a project's journals, so that listing runs opens only a few of them.

A journal is the SQLite file that records one run. Its *stamp* is its modification time and size.
"""

import contextlib
import functools
import heapq
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from cowo._folders import write_whole

_FILE = "index.json"
_SUFFIX = ".sqlite"
_CLOCK_SLACK_SECONDS = 2
"""The most that a file's modification time lags behind the clock, on the coarsest file systems."""


class Index:
    """The cached facts, saved on exit. A journal's facts are valid until its stamp changes.

    The index can always be rebuilt, so failures to read or write it are ignored.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps = _stamps_in(folder)
        self._facts: dict[str, dict[str, Any]] = {}
        self._has_grown = False
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stored = json.loads((folder / _FILE).read_bytes()).items()
            self._facts = {
                id: facts for id, facts in stored if facts.get("stamp") == self._stamps.get(id, 0)
            }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_grown:
            with contextlib.suppress(OSError):
                write_whole(self._folder / _FILE, json.dumps(self._facts))

    def fact(self, run_id: str, name: str, read: Callable[[], Any]) -> Any:
        """Return a cached fact about a run. If it is missing, cache the JSON data from `read`."""
        facts = self._facts.setdefault(run_id, {"stamp": self._stamps[run_id]})
        if name not in facts:
            facts[name] = read()
            self._has_grown = True
        return facts[name]

    def newest_first(self, started_at: Callable[[Path], float]) -> Iterator[Path]:
        """Yield the journals' paths, beginning with the run that started last.

        A run cannot have started after its files last changed. That upper bound stands in for the
        start time until the journal reaches the top of the heap, so old journals stay unopened.
        """
        heap = []
        for id, stamp in self._stamps.items():
            known = self._facts.get(id, {}).get("started_at")
            latest = stamp[0] / 1e9 + _CLOCK_SLACK_SECONDS
            heap.append((-latest, id, False) if known is None else (-known, id, True))
        heapq.heapify(heap)
        while heap:
            _, id, is_exact = heapq.heappop(heap)
            path = self._folder / f"{id}{_SUFFIX}"
            if is_exact:
                yield path
            else:
                exact = self.fact(id, "started_at", functools.partial(started_at, path))
                heapq.heappush(heap, (-exact, id, True))


def forget(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)


def _stamps_in(folder: Path) -> dict[str, list[int]]:
    """Return each run's stamp, which covers both its journal and its write-ahead log."""
    stamps: dict[str, list[int]] = {}
    names = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208 (much faster)
    for name in names:
        if name.endswith(_SUFFIX):
            stamp = [0, 0]
            stamps[name.removesuffix(_SUFFIX)] = stamp
            for file in names & {name, f"{name}-wal"}:
                # SQLite deletes the write-ahead log when a run ends, which may have just happened.
                with contextlib.suppress(FileNotFoundError):
                    found = os.stat(f"{folder}/{file}")  # noqa: PTH116
                    stamp[:] = max(stamp[0], found.st_mtime_ns), stamp[1] + found.st_size
    return stamps
