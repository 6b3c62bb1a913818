"""A cache of facts about a project's journals, so that listing runs opens only a few of them."""

import contextlib
import functools
import heapq
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

_FILE = "index.json"
_SUFFIX = ".sqlite"
_CLOCK_SLACK_SECONDS = 2
"""A file's time can lag behind the clock, by this much on the coarsest file systems."""


class Index:
    """A fact holds while its journal's files keep their times and sizes. Losing it is harmless."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps = _stamps_in(folder)
        self._facts: dict[str, dict[str, Any]] = {}
        self._has_grown = False
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stored = json.loads((folder / _FILE).read_bytes()).items()
            self._facts = {
                id: of for id, of in stored if of.get("stamp") == self._stamps.get(id, 0)
            }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_grown:
            with contextlib.suppress(OSError):
                with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
                    file.write(json.dumps(self._facts))
                Path(file.name).replace(self._folder / _FILE)

    def fact(self, run_id: str, name: str, read: Callable[[], Any]) -> Any:
        """`read` gives it as JSON data, if it is not known."""
        facts = self._facts.setdefault(run_id, {"stamp": self._stamps[run_id]})
        if name not in facts:
            facts[name], self._has_grown = read(), True
        return facts[name]

    def newest_first(self, started_at: Callable[[Path], float]) -> Iterator[Path]:
        """No run started after its files last changed, so old files need not be opened."""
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
    """By run: when its journal or write-ahead log last changed, and their size together."""
    stamps: dict[str, list[int]] = {}
    names = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208 (much faster)
    for name in names:
        if name.endswith(_SUFFIX):
            stamp = stamps[name.removesuffix(_SUFFIX)] = [0, 0]
            for file in names & {name, f"{name}-wal"}:
                with contextlib.suppress(FileNotFoundError):  # Its run has just ended.
                    found = os.stat(f"{folder}/{file}")  # noqa: PTH116
                    stamp[:] = max(stamp[0], found.st_mtime_ns), stamp[1] + found.st_size
    return stamps
