"""`cowo.merge_branches`."""

import os
from collections.abc import Iterable
from typing import Any

from cowo._agents.worktrees.run_worktrees import worktrees_of
from cowo._git import NOBODY, Changes, Merge, merge
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import enclosing_scope


def merge_branches(
    changes: Iterable[Changes[Any] | str], *, into: str, cwd: str | os.PathLike[str] | None = None
) -> Merge:
    """Merge each in order onto the branch `into`, leaving your checkout as it is.

    One that conflicts is left out and reported; one with no changes is passed over. In a
    rehearsal, no branch is made or moved.

    Args:
        changes: Results of worktree agents, each merged at its own `commit`, or branch names.
        into: A branch that is not checked out. It is created from HEAD if missing.
        cwd: The repository. By default that of the first result, or else the current folder.
    """
    runtime = current_runtime()
    rehearsed = runtime.rehearsed_branches if runtime.rehearsal else None
    scope = enclosing_scope()
    caller = worktrees_of(scope.run).new_caller(scope, str(into)) if scope else NOBODY
    return merge(changes, into, cwd, rehearsed, caller)
