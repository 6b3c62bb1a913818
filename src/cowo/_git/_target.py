"""This module manages the branch that changes are merged into, and reads its history.

Each commit that cowo adds has a trailer naming the run, the call and the change. A resumed run uses
those to find its earlier work. A *step* is a commit on the branch's first-parent history. A
*rehearsal* is a trial run that only records where branches would move. A *repair* is an agent's fix
to a change that conflicted or failed its check.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cowo._errors import GitError, InvalidArgument
from cowo._git._history import MERGE_TRAILER
from cowo._git._repository import Repository
from cowo._git._version import FOR_MERGES, require_git
from cowo._text import headline

Rehearsed = dict[tuple[Path, str], str]
"""This maps a repository and a branch name to the commit that a rehearsal would leave it at."""
_REFLOG_MESSAGE = "cowo"
_REVERT = "This reverts commit "


@dataclass(frozen=True)
class Caller:
    """The run and the call within it that ask for a merge. Both stay the same on a resume."""

    run: str
    call: str
    given: set[str] = field(default_factory=set, compare=False)
    """The commits that this call has asked to merge since the run last started."""

    def signed(self, message: str, change: str) -> str:
        """Return the message with a trailer that names this caller and the change."""
        return f"{message.strip()}\n\n{MERGE_TRAILER}: {self.run} {self.call} {change}"


NOBODY = Caller("-", "-")


@dataclass(frozen=True)
class BranchCommit:
    """A commit on the branch's first-parent history."""

    commit: str
    parents: list[str]
    caller: Caller | None
    change: str | None
    """The commit that the caller was given, before any repair."""

    def is_by(self, run: str) -> bool:
        return self.caller is not None and self.caller.run == run


class Target:
    def __init__(self, repo: Repository, name: str, rehearsed: Rehearsed | None) -> None:
        """Refer to the branch `name`. If `rehearsed` is given, moves are only recorded there."""
        require_git("Merging", FOR_MERGES)
        if not isinstance(name, str) or not repo.is_branch_name(name):
            raise InvalidArgument(f'into must be a branch name such as "migrated", not {name!r}.')
        self.repo = repo
        self.name = name
        self._ref = f"refs/heads/{name}"
        self._rehearsed = rehearsed

    def tip(self) -> str | None:
        return (self._rehearsed or {}).get((self.repo.common_dir, self.name)) or self.repo.git.find(
            self._ref
        )

    def require_movable(self) -> None:
        git = self.repo.git
        # During a rebase HEAD is detached, yet the branch is still in use.
        rebasing = (
            os.fsdecode(record.read_bytes()).strip()
            for git_dir in (self.repo.common_dir, *self.repo.worktrees())
            for record in git_dir.glob("rebase-*/head-name")
        )
        listed = git.entries("worktree", "list", "--porcelain", "-z")
        if f"branch {self._ref}" in listed or self._ref in rebasing:
            raise GitError(
                f"{self.name!r} is checked out, and moving it would disturb that checkout. "
                "Merge into a new branch, then `git merge` that one."
            )
        for other in git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split():
            if f"{other}/".startswith(f"{self.name}/") != f"{self.name}/".startswith(f"{other}/"):
                raise GitError(f"Git allows no branch {self.name!r} beside your branch {other!r}.")

    def move(self, commit: str, old: str | None) -> None:
        """Move the branch from `old` to `commit`. The caller must hold the repository's lock."""
        self.require_movable()
        if self._rehearsed is None:
            options = "-m", _REFLOG_MESSAGE, "--create-reflog", "--no-deref"
            self.repo.git("update-ref", *options, self._ref, commit, old or "")
        else:
            self._rehearsed[self.repo.common_dir, self.name] = commit

    def message(self, branch: str, change: str, caller: Caller) -> str:
        """Return the message for the commit that merges `change`, or a repaired version of it."""
        subject = self.repo.git.describe(change, "%s")
        text = f"Merge: {headline(subject, 65)}\n\nMerge {branch} into {self.name}."
        return caller.signed(text, change)

    def steps(self, tip: str, without: Iterable[str]) -> list[BranchCommit]:
        """Return the steps up to `tip`, oldest first, except those that `without` contain."""
        form = f"--format=%H,%P,%(trailers:key={MERGE_TRAILER},valueonly,separator=%x20)"
        options = "--first-parent", "--reverse", "--no-commit-header", form, "--stdin"
        wanted = "\n".join([tip, *(f"^{commit}" for commit in without)]).encode()
        steps = []
        for line in self.repo.git("rev-list", *options, stdin=wanted).splitlines():
            commit, parents, trailer = (part.split() for part in line.split(",", 2))
            if len(trailer) == 3 and parents:
                steps.append(
                    BranchCommit(commit[0], parents, Caller(trailer[0], trailer[1]), trailer[2])
                )
            else:
                steps.append(BranchCommit(commit[0], parents, None, None))
        return steps

    def since_first_merge(self, caller: Caller, bases: Iterable[str]) -> list[BranchCommit]:
        """Return the caller's first merge and all later steps, except those in `bases`."""
        if caller == NOBODY or not (tip := self.tip()):
            return []
        steps = self.steps(tip, bases)
        first = next((at for at, step in enumerate(steps) if step.caller == caller), len(steps))
        return steps[first:]

    def replaceable(self, run: str, settled: Collection[Caller] = ()) -> list[BranchCommit]:
        """Return the run's steps that it may redo: those not in HEAD nor from a `settled` call.

        There are none once the user has changed the branch, as that could undo the user's work. Nor
        are there any if the run has made merge commits, whose work it may not be given again.
        """
        if not (tip := self.tip()) or self.is_changed_by_user(run):
            return []
        own = [step for step in self.steps(tip, ["HEAD"]) if step.is_by(run)]
        if any(len(step.parents) > 1 for step in own):
            return []
        return [step for step in own if step.caller not in settled]

    def start_before(self, replaceable: list[BranchCommit]) -> str:
        """Return the commit to build on when redoing those steps, or HEAD if that is ahead."""
        head = self.repo.head()
        start = replaceable[0].parents[0] if replaceable else self.tip() or head
        return head if self.repo.git.is_ancestor(start, head) else start

    def holds_only_others_work(self, run: str) -> bool:
        """Return True if the branch has commits that HEAD lacks, and the run never added to it."""
        steps = self.steps(tip, ["HEAD"]) if (tip := self.tip()) else []
        is_own = any(step.is_by(run) for step in steps) or self.is_changed_by_user(run)
        return bool(steps) and not is_own

    def is_changed_by_user(self, run: str) -> bool:
        """Return True if the user has moved the branch since the run first added to it."""
        tips = (before for before, _ in self.moves_by_user())
        return any(step.is_by(run) for tip in tips for step in self.steps(tip, ["HEAD"]))

    def taken_off(self) -> list[BranchCommit]:
        """Return the steps of any run that the user has dropped from the branch or reverted."""
        if not (tip := self.tip()):
            return []
        present = self.steps(tip, ["HEAD"])
        dropped = []
        for before, after in self.moves_by_user():
            # A rebase makes the steps that it keeps anew, so they are known by their changes.
            kept = {step.change for step in [*present, *self.steps(after, [before])]}
            dropped += [
                step for step in self.steps(before, [after, tip]) if step.change not in kept
            ]
        reverts = self.repo.git("rev-list", f"--grep={_REVERT}", "--format=%B", tip, "^HEAD", "--")
        undone = re.findall(rf"{_REVERT}(\w+)", reverts)
        reverted = [step for step in present if step.commit in undone]
        return [step for step in [*dropped, *reverted] if step.change]

    def moves_by_user(self) -> list[tuple[str, str]]:
        """Return the tip before and after each of the user's moves since cowo's first move."""
        if not self.repo.git.find(self._ref):
            return []
        options = "--walk-reflogs", "--no-show-signature", "--format=%H %gs"
        lines = self.repo.git("log", *options, self._ref, "--").splitlines()
        moves = [(line.partition(" ")[0], line.partition(" ")[2]) for line in reversed(lines)]
        since = itertools.dropwhile(lambda move: move[1] != _REFLOG_MESSAGE, moves)
        return [
            (before, after)
            for (before, _), (after, message) in itertools.pairwise(since)
            if message != _REFLOG_MESSAGE
        ]

    def abandoned(
        self,
        steps: list[BranchCommit],
        caller: Caller,
        wanted: Collection[str],
        is_settled: Collection[Caller] = (),
    ) -> list[BranchCommit]:
        """Return the caller's merges of changes that it no longer wants, as after a task's edit.

        Raise `GitError` if `steps` has a commit that cannot be made again once those are removed.
        """
        git = self.repo.git
        if caller != NOBODY:  # Calls in a loop may get their changes in another order this time.
            caller.given.update(wanted)
            wanted = caller.given.copy()
        stale = [
            step
            for step in steps
            if step.caller == caller
            and step.change not in wanted
            and not any(git.is_ancestor(str(step.change), commit) for commit in wanted)
        ]
        for step in steps if stale else ():
            if not step.is_by(caller.run) or step.caller in is_settled:
                raise GitError(
                    f"{self.name!r} holds {stale[0].change:.12}, a change that this run has since "
                    f"dropped or made anew, under the later commit {step.commit:.12}. Merge into "
                    "another branch, or take the later commits off this one."
                )
        return stale
