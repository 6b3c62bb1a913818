"""The branch that changes are merged into, and the merges that a run has made on it before."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cowo._errors import GitError, InvalidArgument
from cowo._git._history import MERGE_TRAILER
from cowo._git._merging import require_merge_tree
from cowo._git._repository import Repository
from cowo._text import headline

Rehearsed = dict[tuple[Path, str], str]
"""Where a rehearsal's merges would have left each branch."""


@dataclass(frozen=True)
class Caller:
    """Who merges. It is the same when the run is resumed, and is written in each merge commit."""

    run: str
    call: str
    given: set[str] = field(default_factory=set, compare=False)
    """All that the run has asked to have on the branch, since it last started."""


NOBODY = Caller("-", "-")


@dataclass(frozen=True)
class Step:
    """A commit on the branch's own line of history."""

    commit: str
    parents: list[str]
    caller: Caller | None
    change: str | None
    """The commit that the caller was given, before any repair."""


class Target:
    def __init__(self, repo: Repository, name: str, rehearsed: Rehearsed | None) -> None:
        """With `rehearsed`, the branch's moves are only noted there."""
        require_merge_tree(repo.git)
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
        """Under the repository's lock."""
        self.require_movable()
        if self._rehearsed is None:
            self.repo.git("update-ref", "-m", "cowo", "--no-deref", self._ref, commit, old or "")
        else:
            self._rehearsed[self.repo.common_dir, self.name] = commit

    def message(self, branch: str, change: str, caller: Caller) -> str:
        """For the commit that merges `change`, or a repaired version of it."""
        subject = self.repo.git.describe(change, "%s")
        return (
            f"Merge: {headline(subject, 65)}\n\nMerge {branch} into {self.name}.\n\n"
            f"{MERGE_TRAILER}: {caller.run} {caller.call} {change}"
        )

    def steps(self, tip: str, without: Iterable[str]) -> list[Step]:
        """The oldest first, leaving out what the commits `without` contain."""
        form = f"--format=%H,%P,%(trailers:key={MERGE_TRAILER},valueonly,separator=%x20)"
        options = "--first-parent", "--reverse", "--no-commit-header", form, "--stdin"
        wanted = "\n".join([tip, *(f"^{commit}" for commit in without)]).encode()
        steps = []
        for line in self.repo.git("rev-list", *options, stdin=wanted).splitlines():
            commit, parents, trailer = (part.split() for part in line.split(",", 2))
            if len(trailer) == 3 and len(parents) == 2:
                steps.append(Step(commit[0], parents, Caller(trailer[0], trailer[1]), trailer[2]))
            else:
                steps.append(Step(commit[0], parents, None, None))
        return steps

    def since_first_merge(self, caller: Caller, bases: Iterable[str]) -> list[Step]:
        """The caller's first merge and all after it. What the changes build on does not count."""
        if caller == NOBODY or not (tip := self.tip()):
            return []
        steps = self.steps(tip, bases)
        first = next((at for at, step in enumerate(steps) if step.caller == caller), len(steps))
        return steps[first:]

    def abandoned(
        self,
        steps: list[Step],
        caller: Caller,
        wanted: Collection[str],
        is_settled: Collection[Caller] = (),
    ) -> list[Step]:
        """The caller's merges of changes that it is no longer given, as after a task was edited.

        They can be taken off the branch only if all on top of them can be merged again.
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
            if not step.caller or step.caller.run != caller.run or step.caller in is_settled:
                raise GitError(
                    f"{self.name!r} holds {stale[0].change:.12}, a change that this run has since "
                    f"dropped or made anew, under the later commit {step.commit:.12}. Merge into "
                    "another branch, or take the later commits off this one."
                )
        return stale
