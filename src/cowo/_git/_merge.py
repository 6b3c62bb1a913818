"""This module merges branches without a checkout.

A *rehearsal* is a trial run that moves no branch. It records in the dict `rehearsed` the commit
that each branch would have reached.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cowo._errors import InvalidArgument
from cowo._git._changes import Changes
from cowo._git._command import file_errors
from cowo._git._merging import merge_trees
from cowo._git._repository import Repository
from cowo._git._revisions import resolve
from cowo._git._target import Caller, Rehearsed, Target
from cowo._public import public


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
    caller: Caller,
) -> Merge:
    """Merge each change into the branch `into`, leaving out those that conflict."""
    items = _validated(changes)
    results = [item for item in items if isinstance(item, Changes)]
    repo = Repository.containing(Path(cwd or (results[0].repo if results else Path.cwd())))
    git = repo.git
    target = Target(repo, into, rehearsed)
    sources = [
        (item, resolve(repo.root, as_rehearsed(repo.root, item, rehearsed)))
        if isinstance(item, str)
        else (str(item.branch), resolve(repo.root, item.commit))
        for item in items
        if isinstance(item, str) or item.changed
    ]

    merged: list[str] = []
    conflicts: dict[str, list[str]] = {}
    with file_errors(f"merge into {into}"), repo.lock():
        target.require_movable()
        before = target.tip()
        bases = [result.base for result in results] or [repo.head()]
        tip = _without_abandoned(target, caller, [commit for _, commit in sources], bases)
        for name, commit in sources:
            if not git.is_ancestor(commit, tip):
                tree, files = merge_trees(repo, tip, commit)
                if files:
                    conflicts[name] = files
                    continue
                tip = repo.commit(tree, [tip, commit], target.message(name, commit, caller))
            merged.append(name)
        target.move(tip, before)
    return Merge(into, tip, list(dict.fromkeys(merged)), conflicts)


def as_rehearsed(cwd: Path, revision: str, rehearsed: Rehearsed | None) -> str:
    """Return the commit that a rehearsal recorded for this branch, or else `revision` itself."""
    if not rehearsed:
        return revision
    return rehearsed.get((Repository.containing(cwd).common_dir, revision), revision)


def _without_abandoned(target: Target, caller: Caller, wanted: list[str], bases: list[str]) -> str:
    """Return the branch's tip, rebuilt without merges of changes that the run no longer wants.

    A resumed run can have replaced a change that it merged before, as when a task was edited.
    """
    repo = target.repo
    git = target.repo.git
    steps = target.since_first_merge(caller, bases)
    if not (stale := target.abandoned(steps, caller, wanted)):
        return target.tip() or repo.head()
    tip = stale[0].parents[0]
    for step in steps[steps.index(stale[0]) :]:
        if len(step.parents) == 1:
            continue  # `land(squash=True)` made this commit, and will make it again.
        change = step.parents[1]
        if not any(git.is_ancestor(dropped.parents[1], change) for dropped in stale):
            tree, files = merge_trees(repo, tip, change)
            if not files:  # Otherwise the call that merged it reports the conflict.
                tip = repo.commit(tree, [tip, change], git.describe(step.commit, "%B"))
    return tip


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
