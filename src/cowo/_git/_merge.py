"""Merging branches without a checkout."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cowo._errors import GitError, InvalidArgument
from cowo._git._changes import Changes
from cowo._git._command import Git, file_errors
from cowo._git._repository import Repository
from cowo._git._revisions import resolve
from cowo._public import public

_OLDEST_GIT = (2, 38)
Rehearsed = dict[tuple[Path, str], str]
"""Where a rehearsal's merges would have left each branch."""


@public
@dataclass(frozen=True)
class Merge:
    """The outcome of `merge_branches`."""

    branch: str
    commit: str
    merged: list[str]
    """The branches that `branch` now contains, including any it already did."""
    conflicts: dict[str, list[str]]
    """The branches left out, each with its conflicting files."""


def merge(
    changes: Iterable[Changes[Any] | str],
    into: str,
    cwd: str | os.PathLike[str] | None,
    rehearsed: Rehearsed | None,
) -> Merge:
    """With `rehearsed`, the result is noted there, and no branch moves."""
    items = _validated(changes)
    if cwd is None:
        cwd = next((item.repo for item in items if isinstance(item, Changes)), Path.cwd())
    repo = Repository.containing(Path(cwd))
    git = repo.git
    _require_merge_tree(git)
    if not isinstance(into, str) or not repo.is_branch_name(into):
        raise InvalidArgument(f'into must be a branch name such as "migrated", not {into!r}.')
    sources = [
        (item, resolve(repo.root, as_rehearsed(repo.root, item, rehearsed)))
        if isinstance(item, str)
        else (str(item.branch), resolve(repo.root, item.commit))
        for item in items
        if isinstance(item, str) or item.changed
    ]

    ref = f"refs/heads/{into}"
    merged: list[str] = []
    conflicts: dict[str, list[str]] = {}
    with file_errors(f"merge into {into}"), repo.lock():
        if _is_checked_out(repo, ref):
            raise GitError(
                f"{into!r} is checked out, and moving it would disturb that checkout. "
                "Merge into a new branch, then `git merge` that one."
            )
        before = (rehearsed or {}).get((repo.common_dir, into)) or git.find(ref)
        tip = before or repo.head()
        for name, commit in sources:
            if not git.is_ancestor(commit, tip):
                tree, files = _merge_trees(git, tip, commit)
                if tree is None:
                    conflicts[name] = files
                    continue
                tip = git.commit_tree(tree, [tip, commit], f"Merge {name} into {into}")
            merged.append(name)
        if rehearsed is not None:
            rehearsed[repo.common_dir, into] = tip
        else:
            git("update-ref", "--no-deref", ref, tip, before or "")
    return Merge(into, tip, list(dict.fromkeys(merged)), conflicts)


def as_rehearsed(cwd: Path, revision: str, rehearsed: Rehearsed | None) -> str:
    """So that the rest of a rehearsal can build on a branch that it only pretended to make."""
    if not rehearsed:
        return revision
    return rehearsed.get((Repository.containing(cwd).common_dir, revision), revision)


def _validated(changes: Iterable[Changes[Any] | str]) -> list[Changes[Any] | str]:
    if isinstance(changes, str) or not isinstance(changes, Iterable):
        raise InvalidArgument("merge_branches takes a list: merge_branches([changes], into=...).")
    items = list(changes)
    for item in items:
        if not isinstance(item, Changes | str):
            raise InvalidArgument(
                f"Cannot merge {item!r:.80}. "
                "Pass branch names, or results of agents that ran with worktree=True."
            )
    return items


def _require_merge_tree(git: Git) -> None:
    version = git("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise GitError(f"merge_branches needs git 2.38 or newer, and found {version}. Upgrade git.")


def _is_checked_out(repo: Repository, ref: str) -> bool:
    if f"branch {ref}" in repo.git.entries("worktree", "list", "--porcelain", "-z"):
        return True
    # During a rebase HEAD is detached, yet the branch is still in use.
    return any(
        os.fsdecode(record.read_bytes()).strip() == ref
        for git_dir in (repo.common_dir, *repo.worktrees())
        for record in git_dir.glob("rebase-*/head-name")
    )


def _merge_trees(git: Git, ours: str, theirs: str) -> tuple[str | None, list[str]]:
    """The merged tree, or None and the files that conflict."""
    options = "--write-tree", "--name-only", "--no-messages", "-z"
    done = git.run("merge-tree", *options, ours, theirs, ok=(0, 1))
    tree, *files = filter(None, os.fsdecode(done.stdout).split("\0"))
    return (tree if done.returncode == 0 else None), files
