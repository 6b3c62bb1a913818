"""Worktrees and merges over the git CLI. Blocking, and safe across threads and processes."""

from cowo._git._changes import Changes
from cowo._git._merge import Merge, as_rehearsed, merge
from cowo._git._names import branch_name
from cowo._git._revisions import has_commit, resolve, starting_point
from cowo._git._worktree import Worktree

__all__ = [
    "Changes",
    "Merge",
    "Worktree",
    "as_rehearsed",
    "branch_name",
    "has_commit",
    "merge",
    "resolve",
    "starting_point",
]
