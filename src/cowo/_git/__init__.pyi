"""This stub lists the names that the package imports on first use."""

from ._changes import (
    Changes as Changes,
    CommandResult as CommandResult,
    Conflicted as Conflicted,
    recipe_of as recipe_of,
)
from ._command import file_errors as file_errors
from ._edits import Edit as Edit, edits_between as edits_between, part_of as part_of
from ._history import WORK_TRAILER as WORK_TRAILER
from ._landed import (
    forget_retired_branches as forget_retired_branches,
    kept_worktrees as kept_worktrees,
    landed_branches as landed_branches,
    restore_branches as restore_branches,
    retire_branches as retire_branches,
)
from ._merge import Merge as Merge, as_rehearsed as as_rehearsed, merge as merge
from ._merging import files_with_markers as files_with_markers, merge_trees as merge_trees
from ._names import branch_beside as branch_beside, branch_name as branch_name
from ._pool import WorktreePool as WorktreePool
from ._prepared import PreparedFolder as PreparedFolder
from ._preparing import Preparation as Preparation
from ._python import STARTUP as STARTUP, redirecting_subprocesses as redirecting_subprocesses
from ._recipe import (
    Worktree as Worktree,
    combined as combined,
    seen_from_elsewhere as seen_from_elsewhere,
)
from ._repository import Repository as Repository
from ._revisions import (
    has_commit as has_commit,
    resolve as resolve,
    starting_point as starting_point,
)
from ._squashing import StraightLine as StraightLine
from ._target import (
    NOBODY as NOBODY,
    BranchCommit as BranchCommit,
    Caller as Caller,
    Target as Target,
)
from ._version import describe_git as describe_git
from ._worktree import AgentWorktree as AgentWorktree
