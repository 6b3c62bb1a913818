"""Dividing files into groups that one reviewer can read."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from cowo._text import digest


class FileSection(NamedTuple):
    """A piece of one file's text, under a heading. A long file has several sections."""

    file: str
    text: str


def sections(file: str, heading: str, rows: Iterable[str], size: int) -> Iterator[FileSection]:
    """Put the rows under a heading, in sections of about `size` characters at most."""
    title = f"### {heading}"
    kept: list[str] = []
    length = 0
    for row in rows:
        for start in range(0, len(row), size):
            piece = row[start : start + size]
            if kept and length + len(piece) > size:
                yield FileSection(file, "\n".join([title, *kept]))
                title = f"### {heading}, continued"
                kept = []
                length = 0
            kept.append(f"(the same line) {piece}" if start else piece)
            length += len(piece) + 1
    yield FileSection(file, "\n".join([title, *kept]))


def packed(items: list[FileSection], size: int) -> list[list[FileSection]]:
    """Cut the list in two near its middle, again and again, until each group fits.

    A cut goes between the folders that have least in common, and a hash of the names settles ties.
    So when one file grows, the cuts seldom move, and the other groups' reviews stay in the cache.
    """
    ends = list(itertools.accumulate(len(item.text) for item in items))
    if len(items) < 2 or ends[-1] <= size:
        return [items]

    def rank(cut: int) -> tuple[float, int, str]:
        off_centre = max(abs(ends[cut - 1] / ends[-1] - 0.5), 0.2)
        before = PurePosixPath(items[cut - 1].file)
        after = PurePosixPath(items[cut].file)
        return off_centre, len({*before.parents} & {*after.parents}), digest(str(after))

    cut = min(range(1, len(items)), key=rank)
    return packed(items[:cut], size) + packed(items[cut:], size)
