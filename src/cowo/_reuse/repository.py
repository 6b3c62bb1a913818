"""This module asks git which files of a watched folder may have changed. Its calls block.

A file's *version* is its id as a git blob.
"""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cowo._errors import GitError
from cowo._folders import is_checkout
from cowo._text import digest

if TYPE_CHECKING:
    from cowo._git._command import Git

ABSENT = ""
"""The version of a file that does not exist."""
CLOCK_SLACK = 0.02
"""The seconds by which a file's timestamp may lag behind the clock."""

_COWOS_BRANCHES = " refs/heads/cowo", " refs/cowo/"
_STATUS = "status --porcelain=v2 -z -uall --branch --no-ahead-behind --no-renames"
_STATUS_OPTIONS = "--ignore-submodules=all", "--ignored=matching"


@dataclass
class Status:
    """The paths that may have changed. Every other tracked file is as the commit has it."""

    tracked: dict[str, str] = field(default_factory=dict)
    """The version that each of the tracked paths had in the earlier commit."""
    uncommitted: set[str] = field(default_factory=set)
    """The tracked paths that differ from the present commit."""
    untracked: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)
    not_listed: list[str] = field(default_factory=list)
    """The folders whose files git does not list, such as repositories inside this one."""
    state: str = ABSENT
    """The commit, a space, and a digest of the branches and of what is staged."""


class WatchedRepository:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._last_branches: tuple[float, list[str]] = -math.inf, []

    @functools.cached_property
    def git(self) -> "Git":
        """Return a runner for git that has all filters turned off.

        An agent may have edited a filter's program, and git runs outside the sandbox here.
        """
        from cowo._git._command import Git

        query = "config", "-z", "--name-only", "--get-regexp", r"^filter\."
        names = os.fsdecode(Git(self._root).run(*query, ok=(0, 1)).stdout).split("\0")[:-1]
        return Git(self._root, config={**dict.fromkeys(names, ""), "protocol.allow": "never"})

    @functools.cached_property
    def passed_over(self) -> set[str]:
        """Return the tracked files that are marked skip-worktree or assume-unchanged."""
        with contextlib.suppress(GitError):
            entries = self.git.entries("ls-files", "-z", "-v") if is_checkout(self._root) else []
            return {entry[2:] for entry in entries if entry[0] != "H"}
        return set()

    def prepare(self) -> None:
        """Run ahead of time the queries that the first look for changes will need."""
        if is_checkout(self._root):
            with contextlib.suppress(GitError):
                self._branches(), self.passed_over

    def status(self, earlier_state: str) -> Status:
        """Return what may have changed, in the commits since `earlier_state` too.

        This method raises `GitError` if git fails.
        """
        if not is_checkout(self._root):
            return Status(not_listed=["."])
        status = Status(not_listed=self._submodules())
        head = ""
        staged = []
        for entry in self.git.entries(*_STATUS.split(), *_STATUS_OPTIONS):
            if entry.startswith("# branch.oid "):
                head = entry.split()[2]
            elif entry[0] == "!":
                status.ignored.add(entry[2:].rstrip("/"))
            elif entry[0] == "?" and entry.endswith("/"):
                status.not_listed.append(entry[2:-1])
            elif entry[0] == "?":
                status.untracked.append(entry[2:])
            elif entry[0] in "1u":
                *fields, path = entry.split(" ", 8 if entry[0] == "1" else 10)
                status.tracked[path] = _blob(fields[6])
                staged += [path, fields[7]] if fields[1][0] != "." else []
        status.uncommitted = set(status.tracked)
        status.state = f"{head} {digest(staged, self._branches())}"

        earlier = earlier_state.partition(" ")[0]
        if earlier != head and earlier.isalnum() and head.isalnum():
            moved = self.git.entries(
                "diff-tree", "-r", "-z", "--ignore-submodules", earlier, head, "--"
            )
            for about, path in zip(moved[::2], moved[1::2], strict=True):
                status.tracked[path] = _blob(about.split()[2])
        return status

    def moved_at(self) -> float | None:
        """Return when the commit, a branch or the index last changed."""
        names = "HEAD", "index", "packed-refs", "reftable"
        parts = [*(self._root / ".git" / name for name in names), *self._folders_of_refs()]
        return max((part.stat().st_mtime for part in parts if part.exists()), default=None)

    def own_files(self) -> Iterator[Path]:
        """Yield the paths in `.git` whose times show any change that git makes.

        This method raises `OSError` in a linked worktree, where `.git` is a file.
        """
        if is_checkout(self._root):
            yield from (self._root / ".git").iterdir()
            yield from (self._root / ".git/info").glob("*")
            yield from self._folders_of_refs()

    def _branches(self) -> list[str]:
        listed_at, branches = self._last_branches
        if (self.moved_at() or math.inf) >= listed_at - CLOCK_SLACK:
            listed_at = time.time()
            lines = self.git("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)")
            branches = [line for line in lines.splitlines() if not line.startswith(_COWOS_BRANCHES)]
            self._last_branches = listed_at, branches
        return branches

    def _folders_of_refs(self) -> Iterator[Path]:
        git_dir = self._root / ".git"
        for folder, _, _ in os.walk(git_dir / "refs"):
            if "/cowo" not in folder.removeprefix(str(git_dir)):
                yield Path(folder)

    def _submodules(self) -> list[str]:
        listed = self._root / ".gitmodules"
        text = listed.read_text(errors="replace") if listed.is_file() else ""
        return re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", text)


def _blob(object_id: str) -> str:
    return object_id if object_id.strip("0") else ABSENT
