"""This module reads the git branch that a migration builds, and tracks where agents start.

The *working folder* is the folder that the user ran the migration in. Every method blocks on git.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from cowo import _git as git
from cowo._agents.worktrees.run_worktrees import worktrees_of
from cowo._errors import GitError
from cowo._journal.journal import Journal, Record
from cowo._runtime.run import Run
from cowo._text import digest, first_few

_FILES_NAMED = 5


class MigrationBranch:
    def __init__(self, name: str, cwd: Path, run: Run) -> None:
        shared = worktrees_of(run)
        self.repo, subfolder = shared.pool.locate(cwd)
        self.prefix = "" if subfolder == "." else f"{subfolder}/"
        """The working folder's path from the top of the repository, with a final slash, or ""."""
        self._subfolder = subfolder
        self._run = run
        self._signature = shared.signature()
        self._target = git.Target(self.repo, name, None)
        self._target.require_movable()
        self.start_ref = f"refs/cowo/start/{self._signature}"
        """The ref that agents start from.

        The keys of their saved results hold this name and not a commit. So finished work stays
        valid when the base moves on, while an agent that runs again starts from the new base.
        """
        self.tip = self._target.start_before(self._target.replaceable(self._signature))
        """The commit that the migration has reached."""

    def refuse_others_work(self) -> None:
        if self._target.holds_only_others_work(self._signature):
            raise GitError(
                f"The branch {self._target.name!r} already holds other work. Pass --continue to "
                "build on it, choose another branch with --into, or delete it."
            )

    def first_base(self, own_input: Path | None, recipe: git.Worktree) -> str:
        """Return the commit on which the run first began, even after a resume.

        At that first start, only the file `own_input` and what `recipe` copies or links may be
        uncommitted.
        """
        key = digest("migration base", self._target.name)
        record = self._run.journal.wait_for(Journal.record, key)
        if record and (commit := self.repo.git.find(record.answer)):
            return commit
        allowed = own_input and os.path.relpath(own_input.resolve(), self.repo.root)
        is_copied = git.Preparation(self.repo, self._subfolder, recipe, None).brought()
        _, uncommitted = self.repo.status()
        unseen = [
            path
            for path, is_tracked in uncommitted.items()
            if path != allowed and not is_copied(path, is_tracked)
        ]
        if unseen:
            raise GitError(
                "Agents would not see your uncommitted changes, so commit or stash them first: "
                + ", ".join(first_few(unseen, _FILES_NAMED))
            )
        self._run.journal.wait_for(Journal.save, key, Record("accepted", self.tip))
        return self.tip

    def advance(self, commit: str) -> None:
        """Make later agents start from `commit`."""
        self.repo.git("update-ref", self.start_ref, commit)
        self.tip = commit

    def close(self) -> None:
        self.repo.git("update-ref", "-d", self.start_ref)

    def local(self, paths: Iterable[str]) -> list[str]:
        """Turn paths from the top of the repository into paths from the working folder."""
        return [os.path.relpath(f"/{path}", f"/{self.prefix}") for path in paths]

    def sizes(self, commit: str) -> dict[str, int]:
        """Return the size of each file under the working folder, by its path from there."""
        rows = (row.split("\t", 1) for row in self.repo.git.entries("ls-tree", "-rlz", commit))
        return {
            path.removeprefix(self.prefix): int(size)
            for details, path in rows
            if path.startswith(self.prefix) and (size := details.split()[-1]).isdecimal()
        }

    def has_had(self, file: str) -> bool:
        """Return True if the branch has or once had the file. A finding may name a deleted one."""
        path = f":(literal){self.prefix}{file}"
        return bool(self.repo.git("rev-list", "--max-count=1", self.tip, "--", path))

    def files_changed(self) -> list[str]:
        """Return the files that this run's commits on the branch edit."""
        steps = self._target.steps(self.tip, ["HEAD"])
        return self._files_of([step for step in steps if step.is_by(self._signature)])

    def files_done(self, goal_line: str) -> list[str]:
        """Return the files edited by other runs' commits whose message has `goal_line`."""
        undone = self._target.taken_off()
        steps = [step for step in self._target.steps(self.tip, ["HEAD"]) if step not in undone]
        return self._files_of(self._by_others(steps), goal_line)

    def files_taken_off(self, goal_line: str, *, by_this_run_too: bool) -> list[str]:
        """Return the files edited by commits with `goal_line` that the user has undone."""
        steps = self._target.taken_off()
        return self._files_of(steps if by_this_run_too else self._by_others(steps), goal_line)

    def _by_others(self, steps: list[git.BranchCommit]) -> list[git.BranchCommit]:
        return [step for step in steps if not step.is_by(self._signature)]

    def _files_of(self, steps: list[git.BranchCommit], line: str = "") -> list[str]:
        commits = [
            step.commit
            for step in steps
            if not line or line in self.repo.git.describe(step.commit, "%B")
        ]
        options = "--stdin", "-r", "-z", "--name-only", "--no-commit-id"
        listed = "".join(f"{commit}\n" for commit in commits).encode()
        return self.local(self.repo.git("diff-tree", *options, stdin=listed).split("\0")[:-1])
