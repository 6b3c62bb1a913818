"""This module applies changes to a linear history, like a cherry-pick without a checkout."""

from collections.abc import Sequence
from typing import Any

from cowo._git._changes import Changes
from cowo._git._merging import merge_trees
from cowo._git._target import Target


class StraightLine:
    """A branch with one commit for each change.

    Such a commit is no descendant of the change that it was made from, so git cannot tell which
    changes the branch holds. This class keeps track of that.
    """

    def __init__(self, target: Target, bases: Sequence[str]) -> None:
        """`bases` are the commits that the changes started from."""
        self._target = target
        self._repo = target.repo
        self._before_all = self._repo.git("merge-base", "--octopus", *sorted(set(bases)))
        # This maps each commit to its parent and to the agents' commits that it brought in.
        self._brought: dict[str, tuple[str | None, list[str]]] = {}
        self._commits: dict[str, list[str]] = {}

    def holds(self, tip: str) -> set[str]:
        """Return the agents' commits whose work `tip` contains."""
        if tip not in self._brought:
            steps = self._target.steps(tip, [self._before_all])
            self._brought[tip] = None, [step.change for step in steps if step.change]
        held: set[str] = set()
        commit: str | None = tip
        while commit:
            commit, brought = self._brought[commit]
            held.update(brought)
        return held

    def apply(self, tip: str, changes: Changes[Any]) -> tuple[str, list[str]]:
        """Return the tree of `tip` with `changes` applied, and the files that conflict."""
        # Git finds the common ancestor by itself, so the files of `tip` are given these parents.
        # If the change builds on one that the branch holds, only its new part is then applied.
        landed = sorted(self.holds(tip).intersection(self._commits_of(changes)))
        ours = self._repo.repeatable_commit(f"{tip}^{{tree}}", [changes.base, *landed], tip)
        return merge_trees(self._repo, ours, changes.commit)

    def extend(self, tip: str, commit: str, versions: Sequence[Changes[Any]]) -> None:
        """Record that `commit` adds a change to `tip`, given its first and latest `versions`."""
        brought = [own for changes in versions for own in self._commits_of(changes)]
        self._brought[commit] = tip, brought

    def _commits_of(self, changes: Changes[Any]) -> list[str]:
        if changes.commit not in self._commits:
            listed = self._repo.git("rev-list", changes.commit, f"^{changes.base}", "--")
            self._commits[changes.commit] = listed.split()
        return self._commits[changes.commit]
