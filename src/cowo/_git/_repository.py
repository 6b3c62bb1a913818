"""The caller's repository, and its records of worktrees."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cowo._errors import GitError
from cowo._git._command import Git


@dataclass(frozen=True)
class Repository:
    root: Path
    """The top of the caller's checkout."""
    common_dir: Path
    """The `.git` folder that all worktrees share."""

    @classmethod
    def containing(cls, cwd: Path) -> Self:
        git = Git(cwd)
        root = Path(git("rev-parse", "--show-toplevel"))
        return cls(root, (root / Git(root)("rev-parse", "--git-common-dir")).resolve())

    @property
    def git(self) -> Git:
        return Git(self.root)

    def head(self) -> str:
        if commit := self.git.find("HEAD"):
            return commit
        raise GitError(f"{self.root} has no commits to start from. Make a first commit.")

    def is_branch_name(self, branch: str) -> bool:
        if branch == "HEAD" or branch.startswith("-") or not branch.isprintable():
            return False
        return self.git.run("check-ref-format", f"refs/heads/{branch}", ok=(0, 1)).returncode == 0

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other threads and processes: git fails on a half-registered worktree."""
        with (self.common_dir / "cowo-lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may share the descriptor.

    def worktrees(self) -> dict[Path, Path]:
        """The folder of each linked worktree, by its private git dir."""
        folders = {}
        for git_dir in self.common_dir.glob("worktrees/*"):
            with suppress(OSError):
                link = os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
                folders[git_dir] = Path(os.path.normpath(git_dir / link)).parent
        return folders

    def git_dir_of(self, folder: Path) -> Path | None:
        """From the repository's own records, as an agent can rewrite the folder's `.git`."""
        return next((key for key, path in self.worktrees().items() if path == folder), None)
