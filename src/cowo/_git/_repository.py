"""This module reads and locks the user's git repository, and makes commits in it."""

import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from cowo._errors import GitError
from cowo._git._command import COWO_IDENTITY, Git
from cowo._git._staging import joined

_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}
"""This counts the fields before the path in a `git status --porcelain=2` line.

The keys mark a changed, an unmerged and an untracked file.
"""


class _CachedStatus:
    """The latest result of `git status`, and the time at which that command began."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.began = -1
        self.status: tuple[str, dict[str, bool]] = "", {}


@dataclass(frozen=True)
class Repository:
    root: Path
    """The top of the caller's checkout."""
    common_dir: Path
    """The `.git` folder that all worktrees share."""
    unfiltered: set[str] = field(default_factory=set, compare=False, repr=False)
    """The commits that are known to have no filtered files."""
    _cached_status: _CachedStatus = field(default_factory=_CachedStatus, compare=False, repr=False)

    @classmethod
    def containing(cls, cwd: Path) -> Self:
        git = Git(cwd)
        root = Path(git("rev-parse", "--show-toplevel"))
        return cls(root, (root / Git(root)("rev-parse", "--git-common-dir")).resolve())

    @property
    def git(self) -> Git:
        return Git(self.root)

    @cached_property
    def settings(self) -> dict[str, str]:
        """Return the user's git config, which is read once."""
        entries = (entry.partition("\n") for entry in self.git.entries("config", "--list", "-z"))
        return {key: value if has_value else "true" for key, has_value, value in entries}

    @cached_property
    def signs_commits(self) -> bool:
        return self.git("config", "--type=bool", "--default=false", "commit.gpgsign") == "true"

    @cached_property
    def has_branch_named_cowo(self) -> bool:
        return self.git.find("refs/heads/cowo") is not None

    def commit(self, tree: str, parents: list[str], message: str) -> str:
        """Make a commit as the user would, or in cowo's name if git does not know the user."""
        options = ["--gpg-sign" if self.signs_commits else "--no-gpg-sign"]
        options += [f"-p{parent}" for parent in parents]
        text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
        try:
            return self._committer("commit-tree", *options, tree, stdin=text)
        except GitError as error:
            if self.signs_commits:
                error.add_note("commit.gpgsign is on: unlock the key, so that it needs no prompt.")
            raise

    def repeatable_commit(self, tree: str, parents: list[str], message: str) -> str:
        """Make an unsigned commit with a fixed author and date, so equal content has one id."""
        date = f"@{self.git.describe(parents[0], '%ct')} +0000"
        git = self.git.with_env(**COWO_IDENTITY, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        options = "--no-gpg-sign", f"-m{message}", *(f"-p{parent}" for parent in parents)
        return git("commit-tree", *options, tree)

    @cached_property
    def _committer(self) -> Git:
        known = all(
            self.git.run("var", f"GIT_{role}_IDENT", ok=(0, 128)).returncode == 0
            for role in ("AUTHOR", "COMMITTER")
        )
        return self.git if known else self.git.with_env(**COWO_IDENTITY)

    def tree_with(self, start: str, entries: Sequence[str]) -> str:
        """Return the tree of `start` as changed by lines for `git update-index --index-info`."""
        with tempfile.TemporaryDirectory(prefix="cowo-index-", dir=self.common_dir) as scratch:
            git = self.git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
            git("read-tree", start)
            git("update-index", "-z", "--index-info", stdin=joined(entries))
            return git("write-tree")

    def update_refs(self, *orders: str) -> None:
        """Carry out lines for `git update-ref --stdin`, either all of them or none."""
        if orders:
            lines = "".join(f"{order}\n" for order in orders)
            self.git("update-ref", "--stdin", stdin=lines.encode())

    def commits_of(self, *refs: str) -> dict[str, str]:
        """Return the commit of each of these refs that exists."""
        lines = self.git("for-each-ref", "--format=%(refname) %(objectname)", *refs).splitlines()
        return {ref: commit for ref, commit in map(str.split, lines) if ref in refs}

    def head(self) -> str:
        if commit := self.git.find("HEAD"):
            return commit
        raise GitError(f"{self.root} has no commits to start from. Make a first commit.")

    def status(self) -> tuple[str, dict[str, bool]]:
        """Return HEAD's commit, and a dict that says whether each uncommitted path is tracked.

        Threads that ask at the same time share one run of `git status`.
        """
        asked = time.monotonic_ns()
        last = self._cached_status
        with last.lock:
            if last.began < asked:
                began = time.monotonic_ns()
                last.status = self._read_status()
                last.began = began
            return last.status

    def _read_status(self) -> tuple[str, dict[str, bool]]:
        options = "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"
        head = ""
        paths = {}
        for entry in self.git.entries("status", "--porcelain=2", "-z", *options):
            if entry.startswith("# branch.oid "):
                head = entry.split()[-1]
            elif fields := _FIELDS_BEFORE_PATH.get(entry[0]):
                paths[entry.split(" ", fields)[-1]] = entry[0] != "?"
        return head if head.isalnum() else self.head(), paths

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
        """Map the private git dir of each linked worktree to that worktree's folder."""
        folders = {}
        for git_dir in self.common_dir.glob("worktrees/*"):
            with suppress(OSError):
                link = os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
                folders[git_dir] = Path(os.path.normpath(git_dir / link)).parent
        return folders

    def git_dir_of(self, folder: Path) -> Path | None:
        """Return a worktree's git dir, without trusting its `.git`, which an agent can rewrite."""
        return next((key for key, path in self.worktrees().items() if path == folder), None)
