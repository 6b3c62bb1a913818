"""Sending a change that cannot be merged back to its author, the agent that wrote it.

The tip is the last commit of the target branch that passed the check.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cowo import _git as git
from cowo._agents.arguments.context import Snapshot
from cowo._agents.follow_ups import follow_up
from cowo._concurrency.sync_calls import in_thread
from cowo._flows.merge_queue import Candidate
from cowo._journal.journal import Journal, Record
from cowo._runtime.scope import Scope
from cowo._text import digest, first_few

_FILES_NAMED = 50


@dataclass
class Change:
    """A change, and what has become of it in the queue."""

    first: git.Changes[Any]
    latest: git.Changes[Any]
    author: Snapshot | None
    repairs: list[git.Changes[Any]] = field(default_factory=list)
    """The versions that the author returned, one for each time the change was sent back."""
    objection: str | None = None
    """The reason, if any, why `latest` is not fit even to be checked."""
    unmarked: str | None = None
    """The commit of the last version before `latest` that had no conflict markers."""
    markers: list[str] | None = None
    """The files of `latest` that have conflict markers, or None until they have been searched."""
    setback: str | None = None
    """The reason, if any, why a repair came to nothing or the change was never queued."""


@dataclass(frozen=True)
class Repairer:
    repo: git.Repository
    into: str
    scope: Scope
    combine: Callable[[str, git.Changes[Any]], tuple[str, list[str]]]
    """The function that applies a change to a commit, giving the tree and conflicting files."""
    repairs_are_diffs: bool
    """True if only a change's diff lands. A repair then serves on any tip, not just its own."""

    async def repair(self, tip: str, candidate: Candidate[Change]) -> bool:
        """Have the author mend the change on `tip`. Return False if the author withdraws it."""
        change = candidate.change
        assert change.author
        with git.file_errors("prepare a repair"):
            start, prompt = await in_thread(self._brief, tip, candidate, join=True)
        name = f"repair {str(change.first.branch).rpartition('/')[2]}"
        latest, change.author = await follow_up(change.author, start, prompt, name=name)
        change.repairs.append(latest)
        if not latest.changed:
            change.setback = f"Its author withdrew it: {latest.value}"
            return False
        change.latest = latest
        change.markers = None
        return True

    def _brief(self, tip: str, candidate: Candidate[Change]) -> tuple[git.Changes[None], str]:
        """Return the change merged with `tip`, markers and all, and the prompt for its author."""
        change = candidate.change
        journal = self.scope.run.journal
        if self.repairs_are_diffs:
            key = digest("land repair tip", self.into, change.first.commit, len(change.repairs))
            record = journal.wait_for(Journal.record, key)
            if record and self.repo.git.find(record.answer):
                tip = record.answer
            journal.wait_for(Journal.save, key, Record("accepted", tip))

        latest = change.latest
        if not change.markers:
            change.unmarked = latest.commit
        tree, conflicts = self.combine(tip, latest)
        candidate.conflicted.update(conflicts)
        files = sorted({*conflicts, *(change.markers or ())})
        parents = [tip, *filter(None, [change.unmarked])]
        message = (
            f"Bring {latest.branch} up to date with {self.into}\n\nIt was at {latest.commit}.\n\n"
            f"{git.WORK_TRAILER}: {self.scope.run.id}"
        )
        place = None, self.repo.root, tip
        rest = latest.branch, None, git.recipe_of(latest)
        start: git.Changes[None]
        if files:  # This commit is on no branch for long, so git may collect it before a resume.
            commit = self.repo.repeatable_commit(tree, parents, message)
            start = git.Conflicted(*place, commit, *rest, parents=parents)
        else:
            commit = commit_once(self.repo, self.scope, tree, parents, message)
            start = git.Changes(*place, commit, *rest)

        # A check's words may differ from run to run, and a new prompt would be paid for again.
        key = digest("land repair", commit, candidate.repairs_left)
        if not (record := journal.wait_for(Journal.record, key)):
            complaint = candidate.problem.complaint
            prompt = _repair_prompt(self.into, files, latest.files, complaint, parents)
            record = Record("accepted", prompt)
            journal.wait_for(Journal.save, key, record)
        return start, record.answer


def commit_once(
    repo: git.Repository, scope: Scope, tree: str, parents: list[str], message: str
) -> str:
    """Make a commit, or return the one that the journal recorded for the same inputs.

    A new commit would have another date and hash, and so would outdate all that rests on it.
    """
    # A merge's parents determine its tree, so its key leaves the tree out.
    key = digest("land commit", parents if len(parents) > 1 else [*parents, tree], message)
    record = scope.run.journal.wait_for(Journal.record, key)
    if record and (commit := repo.git.find(record.answer)):
        return commit
    commit = repo.commit(tree, parents, message)
    scope.run.journal.wait_for(Journal.save, key, Record("accepted", commit))
    return commit


def reason_for(candidate: Candidate[Change]) -> str:
    """Return the explanation of why the change was rejected."""
    change = candidate.change
    problem = candidate.problem
    parts = [
        problem.conflicts and f"It conflicts in {_listed(problem.conflicts)}.",
        problem.markers and f"It leaves conflict markers in {_listed(problem.markers)}.",
        change.objection
        or (problem.complaint and f"The check fails with it:\n{problem.complaint}"),
        change.setback,
        not change.author and "Its author is not an agent of this run, so it was not sent back.",
    ]
    return "\n".join(part for part in parts if part and isinstance(part, str))


def _repair_prompt(
    into: str, conflicts: list[str], changed: list[str], complaint: str | None, sides: list[str]
) -> str:
    parts = [
        f"Resolve the conflicts with {into}" if conflicts else f"Make the change pass on {into}",
        f"Your change to {_listed(changed)} could not land on the branch {into}. Your folder now "
        f"has that branch ({sides[0]:.12}) with this change ({sides[-1]:.12}) on top.",
    ]
    if conflicts:
        parts.append(
            f"These files conflict: {_listed(conflicts)}. Edit them to keep the intent of both "
            "sides, and leave no conflict markers. One that has none, such as a binary or deleted "
            "file, holds one side only."
        )
    if complaint:
        parts.append(f"A check fails with your change:\n{complaint}")
    closing = (
        "Mend only this, and keep what the others changed. Do not commit. Then answer again, "
        "about this change as a whole."
    )
    return "\n\n".join([*parts, closing])


def _listed(files: Sequence[str]) -> str:
    return ", ".join(first_few(files, _FILES_NAMED))
