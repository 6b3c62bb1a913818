"""This module chooses the commit that a worktree starts from."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from cowo._errors import GitError
from cowo._git._command import Git, file_errors
from cowo._git._repository import Repository
from cowo._git._staging import spare_index
from cowo._text import first_few

_FILES_SHOWN = 5

logger = logging.getLogger("cowo")


def starting_point(
    repo: Repository,
    uncommitted: Literal["refuse", "include", "ignore"],
    is_brought: Callable[[str, bool], bool] = lambda path, is_tracked: False,
) -> str:
    """Return HEAD's commit or, with "include", a snapshot of the uncommitted changes on top of it.

    `is_brought` picks out the paths that are copied or linked into the worktree. Those are neither
    refused nor put in the snapshot.
    """
    head, status = (repo.head(), {}) if uncommitted == "ignore" else repo.status()
    if not (paths := [path for path in status if not is_brought(path, status[path])]):
        return head
    if uncommitted == "refuse":
        raise GitError(
            f"{repo.root} has uncommitted changes that a worktree would not see: {_listed(paths)}. "
            'Commit them, pass uncommitted="include" to start from a snapshot of them, '
            'or pass uncommitted="ignore" to start from HEAD.'
        )
    if nested := [path for path in paths if os.path.lexists(repo.root / path / ".git")]:
        logger.warning("Nested repositories are left out of the snapshot: %s", _listed(nested))
    with file_errors(f"take a snapshot of {repo.root}"):
        return _snapshot(repo, head, status.keys() - paths)


def resolve(cwd: Path, revision: str) -> str:
    """Return the commit id of a branch, tag or commit."""
    if commit := Git(cwd).find(revision):
        return commit
    raise GitError(
        f"{revision!r} is not a branch or commit in {cwd}. `git branch --all` lists the branches."
    )


def has_commit(cwd: Path, commit: str) -> bool:
    """Return True if the commit exists, and False if it or the whole repository is gone."""
    try:
        return Git(cwd).find(commit) is not None
    except GitError:
        return False


def _snapshot(repo: Repository, head: str, left_out: set[str]) -> str:
    with spare_index(repo.git, Path(repo.git("rev-parse", "--absolute-git-dir"))) as index:
        index.stage_everything(not_new=left_out, already_staged=left_out)
        tree = index.write_tree()
    git = repo.git
    message = "Snapshot of uncommitted changes"
    if tree == git.tree(head):
        return head
    snapshot = repo.repeatable_commit(tree, [head], message)
    if not repo.signs_commits:
        return snapshot
    ref = f"refs/cowo/signed/{snapshot}"  # Signing again would give another id, so keep this one.
    with repo.lock():
        if not (signed := git.find(ref)):
            signed = repo.commit(tree, [head], message)
            git("update-ref", ref, signed)
    return signed


def _listed(paths: list[str]) -> str:
    return ", ".join(first_few(list(map(repr, paths)), _FILES_SHOWN))
