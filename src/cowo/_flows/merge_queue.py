"""The merge queue's decisions: what to test together, whom to blame, and what to send back.

The `Work` protocol runs git and the check, and reaches the *authors*: the agents that wrote the
changes. The *tip* is the last commit that passed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

Change = TypeVar("Change")


@dataclass(frozen=True)
class Problem:
    """The reasons, if any, why a change cannot land."""

    conflicts: Sequence[str] = ()
    markers: Sequence[str] = ()
    """The files to which the change adds conflict markers."""
    complaint: str | None = None
    """The check's complaint about the change."""


@dataclass(eq=False)
class Candidate(Generic[Change]):
    """A change in the queue."""

    change: Change
    repairs_left: int
    problem: Problem = field(default_factory=Problem)
    landed: bool = False
    conflicted: set[str] = field(default_factory=set)
    """The files that the change has ever had a conflict in."""


@dataclass(frozen=True)
class Failure(Generic[Change]):
    """A failed check of a batch."""

    complaint: str
    suspects: Sequence[Candidate[Change]] = ()
    """The changes in the batch whose files the check's output names."""


class Work(Protocol[Change]):
    async def merge(self, tip: str, candidate: Candidate[Change]) -> str | Problem:
        """Merge the change onto `tip`. Return the commit (`tip` if it has it) or the problem."""

    async def check(
        self, commit: str, batch: Sequence[Candidate[Change]], *, to_blame: bool
    ) -> Failure[Change] | None:
        """Check the commit, which is the tip with `batch`. Raise if the tip fails too.

        With `to_blame`, a failure is held against the last of the batch, so it must be no fluke.
        """

    async def advance(self, commit: str) -> None:
        """Move the branch."""

    async def repair(
        self, tip: str, candidates: Sequence[Candidate[Change]]
    ) -> list[Candidate[Change]]:
        """Send changes back to their authors, and return those that have a new version."""


class MergeQueue(Generic[Change]):
    def __init__(self, work: Work[Change], base: str) -> None:
        self.tip = base
        self._work = work

    async def run(self, candidates: list[Candidate[Change]]) -> None:
        """Land as many as possible. The others are left with their `problem`."""
        while candidates:
            # Most suspects do fail, so they go last and by themselves, which spares bisecting.
            suspects: list[Candidate[Change]] = []
            await self._land(candidates, len(candidates), suspects)
            await self._land(suspects, 1, None)
            troubled = [entry for entry in candidates if await self._is_left_out(entry)]
            now, later = _now_and_later([entry for entry in troubled if entry.repairs_left])
            for candidate in now:
                candidate.repairs_left -= 1
            again = {*await self._work.repair(self.tip, now), *later}
            candidates = [entry for entry in troubled if entry in again]

    async def _land(
        self,
        pending: list[Candidate[Change]],
        size: int,
        set_aside: list[Candidate[Change]] | None,
    ) -> None:
        """Work through `pending` in batches, the first of `size`. Suspects go to `set_aside`."""
        total = len(pending)
        culprits = 0
        while pending:
            batch, commits = await self._merged(pending[:size])
            failure = await self._check(batch, commits, len(batch))
            if failure and failure.suspects and set_aside is not None:
                set_aside += failure.suspects
                pending = [entry for entry in pending if entry not in failure.suspects]
                continue
            good, failure = await self._bisect(batch, commits) if failure else (len(batch), None)
            if commits[good] != self.tip:
                self.tip = commits[good]
                await self._work.advance(self.tip)
            for candidate in batch[:good]:
                candidate.landed = True
                candidate.problem = Problem()
            if good == len(batch):
                pending = pending[size:]
                size *= 2
                continue
            # Later changes are merged again, as they may have conflicted only with the culprit.
            pending = pending[pending.index(batch[good]) :]
            if failure:
                pending.pop(0).problem = Problem(complaint=failure.complaint)
                culprits += 1
                if culprits > 1:  # With several culprits, a large batch is likely to fail again.
                    size = max(1, (total - len(pending)) // culprits)

    async def _merged(
        self, candidates: list[Candidate[Change]]
    ) -> tuple[list[Candidate[Change]], list[str]]:
        """Merge the candidates in order.

        Return those that merge, and the resulting commits. `commits[n]` is the tip with the first
        `n` of them.
        """
        batch = []
        commits = [self.tip]
        for candidate in candidates:
            if isinstance(merged := await self._work.merge(commits[-1], candidate), Problem):
                candidate.problem = merged
            else:
                batch.append(candidate)
                commits.append(merged)
        return batch, commits

    async def _check(
        self, batch: list[Candidate[Change]], commits: list[str], count: int, to_blame: bool = False
    ) -> Failure[Change] | None:
        """Check the first `count` of a batch."""
        if commits[count] == self.tip:
            return None
        return await self._work.check(commits[count], batch[:count], to_blame=to_blame)

    async def _bisect(
        self, batch: list[Candidate[Change]], commits: list[str]
    ) -> tuple[int, Failure[Change] | None]:
        """Return how many of a failed batch can land, and the next one's failure if it repeats."""
        good = 0
        bad = len(batch)
        while bad - good > 1:
            middle = (good + bad) // 2
            if await self._check(batch, commits, middle):
                bad = middle
            else:
                good = middle
        failure = await self._check(batch, commits, bad, to_blame=True)
        return good if failure else bad, failure

    async def _is_left_out(self, candidate: Candidate[Change]) -> bool:
        """Return True if the change has not landed, and bring its conflicts up to date.

        A change that builds on this one may have brought it in.
        """
        if candidate.landed:
            return False
        merged = await self._work.merge(self.tip, candidate)
        if merged == self.tip:
            candidate.landed = True
            candidate.problem = Problem()
        elif isinstance(merged, Problem):
            candidate.problem = replace(merged, complaint=candidate.problem.complaint)
        return not candidate.landed


def _now_and_later(
    candidates: list[Candidate[Change]],
) -> tuple[list[Candidate[Change]], list[Candidate[Change]]]:
    """Split repairs into those for now and for later, so no two mend the same conflicting file."""
    now = []
    later = []
    busy: set[str] = set()
    for candidate in candidates:
        files = candidate.problem.conflicts
        if busy.isdisjoint(files):
            now.append(candidate)
            busy.update(files)
        else:
            later.append(candidate)
    return now, later
