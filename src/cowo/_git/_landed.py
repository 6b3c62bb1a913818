"""This module clears away the branches and worktrees of agents whose work is safe elsewhere.

To *retire* a branch is to move it out of `refs/heads`, so that `git branch` no longer lists it.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cowo._folders import remove
from cowo._git._changes import Changes
from cowo._git._names import branch_prefix
from cowo._git._pool import is_in_use
from cowo._git._repository import Repository
from cowo._git._worktree import BASE_REFS, KEPT_MARKER

_RETIRED_REFS = "refs/cowo/retired/"
"""Retired branches live here, so that git keeps their commits while a run can be resumed."""


def landed_branches(repo: Repository, *, delete: bool = False) -> list[str]:
    """Return the agents' branches that one of the user's branches contains.

    A branch that a worktree has checked out is left out. With `delete`, the returned branches are
    deleted.
    """
    git = repo.git
    with repo.lock():
        agents = _agents_branches(repo)
        branches = _branches(repo)
        idle = {
            name: commit for name, (commit, busy) in branches.items() if name in agents and not busy
        }
        wanted = [
            *idle.values(),
            *(f"^{commit}" for name, (commit, _) in branches.items() if name not in agents),
        ]
        unmerged = set(git("rev-list", "--stdin", stdin="\n".join(wanted).encode()).split())
        landed = [name for name, commit in idle.items() if commit not in unmerged]
        if delete:
            heads = [f"delete refs/heads/{name} {idle[name]}" for name in landed]
            repo.update_refs(*heads, *(f"delete {BASE_REFS}{name}" for name in landed))
    return landed


def retire_branches(repo: Repository, done: Iterable[Changes[Any]]) -> None:
    """Retire the branches of these changes, except those that have moved or are in use."""
    with repo.lock():
        agents = _agents_branches(repo)
        branches = _branches(repo)
        orders = []
        for name, changes in {str(changes.branch): changes for changes in done}.items():
            commit, busy = branches.get(name, (None, False))
            kept = repo.git_dir_of(changes.kept) if changes.kept else None
            if name not in agents or commit != changes.commit or (busy and not kept):
                continue
            orders += [f"update {_RETIRED_REFS}{name} {commit}", f"delete refs/heads/{name}"]
            if kept:
                repo.git.with_env(GIT_DIR=str(kept))("update-ref", "--no-deref", "HEAD", commit)
            else:
                orders.append(f"delete {BASE_REFS}{name}")
        repo.update_refs(*orders)


def restore_branches(repo: Repository, wanted: Iterable[Changes[Any]]) -> None:
    """Create the branch of each of these changes, if it was retired or never existed."""
    with repo.lock():
        branches = _branches(repo)
        orders = []
        for name, changes in {str(changes.branch): changes for changes in wanted}.items():
            if name not in branches:
                orders.append(f"create refs/heads/{name} {changes.commit}")
                orders.append(f"update {BASE_REFS}{name} {changes.base}")
        repo.update_refs(*orders)


def forget_retired_branches(repo: Repository, run_ids: Iterable[str]) -> None:
    """Delete the retired branches of deleted runs, so that git can collect their commits."""
    prefixes = [branch_prefix(run_id) for run_id in run_ids]
    prefixes += [prefix.replace("/", "-", 1) for prefix in prefixes]
    if patterns := [_RETIRED_REFS + prefix for prefix in prefixes]:
        orders = repo.git("for-each-ref", "--format=delete %(refname)", *patterns)
        repo.update_refs(*orders.splitlines())


def kept_worktrees(repo: Repository, *, delete: bool = False) -> list[Path]:
    """Return, and optionally delete, finished worktrees kept for files that git did not save."""
    folders = []
    with repo.lock():
        for marker in sorted(repo.common_dir.glob(f"cowo/*/{KEPT_MARKER}")):
            folder = Path(os.fsdecode(marker.with_name("folder").read_bytes()))
            if is_in_use(folder):
                continue
            folders.append(folder)
            if delete:
                link = Path(os.fsdecode(marker.read_bytes()))
                for path in filter(None, [link, repo.git_dir_of(folder), folder, marker.parent]):
                    remove(path)
    return folders


def _agents_branches(repo: Repository) -> set[str]:
    return set(repo.git("for-each-ref", "--format=%(refname:lstrip=3)", BASE_REFS).split())


def _branches(repo: Repository) -> dict[str, tuple[str, bool]]:
    """Return each branch's commit, and whether a worktree has the branch checked out."""
    form = "--format=%(objectname) %(refname:lstrip=2) %(if)%(worktreepath)%(then)busy%(end)"
    rows = map(str.split, repo.git("for-each-ref", form, "refs/heads").splitlines())
    return {name: (commit, bool(busy)) for commit, name, *busy in rows}
