"""An agent's worktree, over the life of its conversation."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from cowo import _git as git
from cowo._agents.options import Options
from cowo._backend import Json
from cowo._concurrency.bridges import start_thread, wait_shielded
from cowo._errors import InvalidArgument
from cowo._journal.database import make_private
from cowo._journal.journal import Journal
from cowo._runtime.run import Run
from cowo._text import digest

T = TypeVar("T")


class Workspace:
    def __init__(self, options: Options) -> None:
        source = options.worktree
        if not isinstance(source, bool | str | git.Changes):
            raise InvalidArgument(
                "worktree: outside a graph, pass a task's result, not the task; inside one, "
                f"that task must have a worktree itself (got {type(source).__name__})"
            )
        self.latest: git.Changes[Any] | None = source if isinstance(source, git.Changes) else None
        self._revision = source if isinstance(source, str) else None
        self._uncommitted = options.uncommitted
        self._cwd = options.cwd
        if self.latest and not self._cwd.is_relative_to(self.latest.repo):
            self._cwd = self.latest.repo
        self._worktree: git.Worktree | None = None
        # Not HEAD's commit: a run that merges its results would never match its own journal.
        self.identity = self.latest.commit if self.latest else self._revision or "HEAD"

    async def open(self, run: Run, label: str, key: str) -> tuple[Path, bool]:
        """The folder to work in, and whether it holds an earlier try's work."""
        if self._worktree:
            # For a resume to find it.
            await run.journal.call(Journal.branch_for, key, self._worktree.branch)
            return self._worktree.cwd, False
        existed = await _off_loop(self._open, run, label, key)
        assert self._worktree
        return self._worktree.cwd, existed

    async def commit(self, message: str) -> Json:
        """Save the work, and describe it for the journal."""
        assert self._worktree
        self.latest = changes = await _off_loop(self._worktree.commit, message)
        return {
            "repo": str(changes.repo),
            "base": changes.base,
            "commit": changes.commit,
            "branch": changes.branch,
        }

    async def replay(self, saved: Json) -> bool:
        """Go on from recorded work. False if git no longer has it."""
        repo = Path(saved["repo"])
        if not await _off_loop(git.has_commit, repo, saved["commit"]):
            return False
        await self.close()
        kept = Path(saved["kept"]) if saved.get("kept") else None
        self.latest = git.Changes(None, repo, saved["base"], saved["commit"], saved["branch"], kept)
        return True

    async def close(self) -> Path | None:
        """Remove the folder, or return it if it holds something that git did not save."""
        worktree, self._worktree = self._worktree, None
        kept = await _off_loop(worktree.close) if worktree else None
        if kept and self.latest:
            self.latest = dataclasses.replace(self.latest, kept=kept)
        return kept

    @property
    def is_open(self) -> bool:
        return self._worktree is not None

    def result(self, value: T) -> git.Changes[T]:
        assert self.latest
        return dataclasses.replace(self.latest, value=value)

    def _open(self, run: Run, label: str, key: str) -> bool:
        # A rehearsal may share a real run's id, but its home is its own.
        owner = (
            f"rehearsal-{digest([str(run.folder), run.id])[:12]}"
            if run.runtime.rehearsal
            else run.id
        )
        proposal = git.branch_name(owner, label, key)
        if git.Worktree.exists(self._cwd, "cowo"):  # Git allows no branch below another.
            proposal = proposal.replace("/", "-", 1)
        # The label is no part of the key, so the journal remembers the branch it first gave.
        branch = run.journal.wait_for(Journal.branch_for, key, proposal)
        existed = git.Worktree.exists(self._cwd, branch)
        base = None
        if self.latest:
            # Measured from the first base, so that the result holds the earlier work too.
            start, base = self.latest.commit, self.latest.base
        elif self._revision:
            rehearsed = run.runtime.rehearsed_branches
            start = git.resolve(self._cwd, git.as_rehearsed(self._cwd, self._revision, rehearsed))
        else:
            start = git.starting_point(self._cwd, "ignore" if existed else self._uncommitted)
        make_private(run.folder)
        folder = run.folder / "worktrees" / digest(branch)[:16]
        self._worktree = git.Worktree.open(
            self._cwd, folder=folder, branch=branch, start=start, base=base
        )
        return existed


async def _off_loop(function: Callable[..., T], *args: Any) -> T:
    return await wait_shielded(start_thread(function, *args))
