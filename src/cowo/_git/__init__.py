"""Worktrees and merges over the git CLI. Blocking, and safe across threads and processes."""

from cowo._git._changes import Changes, Conflicted, recipe_of
from cowo._git._command import file_errors
from cowo._git._history import WORK_TRAILER
from cowo._git._landed import landed_branches
from cowo._git._merge import Merge, as_rehearsed, merge
from cowo._git._merging import files_with_markers, merge_trees
from cowo._git._names import branch_name
from cowo._git._pool import Pool
from cowo._git._prepared import PreparedFolder
from cowo._git._preparing import Preparation
from cowo._git._python import STARTUP, redirecting_subprocesses
from cowo._git._recipe import Worktree, combined, seen_from_elsewhere
from cowo._git._repository import Repository
from cowo._git._revisions import has_commit, resolve, starting_point
from cowo._git._target import NOBODY, Caller, Target
from cowo._git._worktree import AgentWorktree

__all__ = [
    "NOBODY",
    "STARTUP",
    "WORK_TRAILER",
    "AgentWorktree",
    "Caller",
    "Changes",
    "Conflicted",
    "Merge",
    "Pool",
    "Preparation",
    "PreparedFolder",
    "Repository",
    "Target",
    "Worktree",
    "as_rehearsed",
    "branch_name",
    "combined",
    "file_errors",
    "files_with_markers",
    "has_commit",
    "landed_branches",
    "merge",
    "merge_trees",
    "recipe_of",
    "redirecting_subprocesses",
    "resolve",
    "seen_from_elsewhere",
    "starting_point",
]
