"""The merge queue's decisions: what to test together, whom to blame, and what to send back.

Git, the check and the authors are behind `Work`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

Change = TypeVar("Change")


@dataclass(frozen=True)
class Problem:
    """Why a change cannot land."""

    conflicts: Sequence[str] = ()
    markers: Sequence[str] = ()
    """The files to which it adds conflict markers."""
    complaint: str | None = None
    """The check's."""


@dataclass(eq=False)
class Entry(Generic[Change]):
    change: Change
    """Its latest version."""
    repairs_left: int
    problem: Problem | None = None
    landed: bool = False
    conflicted: set[str] = field(default_factory=set)
    """The files that it has ever had a conflict in."""


class Work(Protocol[Change]):
    async def merge(self, tip: str, entry: Entry[Change]) -> str | Problem:
        """A commit with both, which is `tip` if that has the change already."""

    async def check(self, commit: str, entries: Sequence[Entry[Change]]) -> str | None:
        """The check's complaint, if any. Raises if the check fails without `entries` too."""

    async def advance(self, commit: str) -> None:
        """Move the branch."""

    async def repair(self, tip: str, entries: Sequence[Entry[Change]]) -> list[Entry[Change]]:
        """Send them back to their authors, and return those that have a new version."""


class MergeQueue(Generic[Change]):
    def __init__(self, work: Work[Change], base: str) -> None:
        self.tip = base
        self._work = work

    async def run(self, entries: list[Entry[Change]]) -> None:
        """Land as many as possible. The others are left with their `problem`."""
        while entries:
            await self._land(entries)
            troubled = [entry for entry in entries if await self._is_left_out(entry)]
            now, later = _by_turns([entry for entry in troubled if entry.repairs_left])
            for entry in now:
                entry.repairs_left -= 1
            again = {*await self._work.repair(self.tip, now), *later}
            entries = [entry for entry in troubled if entry in again]

    async def _land(self, pending: list[Entry[Change]]) -> None:
        size, total, failures = len(pending), len(pending), 0
        while pending:
            batch, commits = await self._merged(pending[:size])
            good = await self._longest_passing(batch, commits)
            if commits[good] != self.tip:
                self.tip = commits[good]
                await self._work.advance(self.tip)
            for entry in batch[:good]:
                entry.landed, entry.problem = True, None
            if good == len(batch):
                pending, size = pending[size:], size * 2
                continue
            # Those behind it are merged again, as they may have conflicted with it alone.
            pending = pending[pending.index(batch[good]) + 1 :]
            if (failures := failures + 1) > 1:  # Then a large batch is bound to fail again.
                size = max(1, (total - len(pending)) // failures)

    async def _merged(self, entries: list[Entry[Change]]) -> tuple[list[Entry[Change]], list[str]]:
        """Those that merge, and the commits with none, the first, the first two, ... of them."""
        batch, commits = [], [self.tip]
        for entry in entries:
            if isinstance(merged := await self._work.merge(commits[-1], entry), Problem):
                entry.problem = merged
            else:
                batch.append(entry)
                commits.append(merged)
        return batch, commits

    async def _longest_passing(self, batch: list[Entry[Change]], commits: list[str]) -> int:
        """How many can land. The one after them gets the check's complaint."""

        async def complaint_at(count: int) -> str | None:
            if commits[count] == self.tip:
                return None
            return await self._work.check(commits[count], batch[:count])

        good, bad = 0, len(batch)
        if (complaint := await complaint_at(bad)) is None:
            return bad
        while bad - good > 1:
            if (found := await complaint_at(middle := (good + bad) // 2)) is None:
                good = middle
            else:
                bad, complaint = middle, found
        batch[good].problem = Problem(complaint=complaint)
        return good

    async def _is_left_out(self, entry: Entry[Change]) -> bool:
        """One that builds on it may have brought it in. If not, note its conflicts as they are."""
        if entry.landed:
            return False
        merged = await self._work.merge(self.tip, entry)
        if merged == self.tip:
            entry.landed, entry.problem = True, None
        elif isinstance(merged, Problem):
            complaint = entry.problem and entry.problem.complaint
            entry.problem = Problem(merged.conflicts, merged.markers, complaint or None)
        return not entry.landed


def _by_turns(entries: list[Entry[Change]]) -> tuple[list[Entry[Change]], list[Entry[Change]]]:
    """Two that mend the same file at once would conflict again, so the second one waits."""
    now, later, busy = [], [], set[str]()
    for entry in entries:
        files = entry.problem.conflicts if entry.problem else ()
        if busy.isdisjoint(files):
            now.append(entry)
            busy.update(files)
        else:
            later.append(entry)
    return now, later
