"""Who changed which file when, and which answers that disturbs. No I/O.

A *sitting* is one start of a run, up to its end or its death. An answer is *used* in the sitting
that paid for it, and in each that reused it. What the run changes later in such a sitting follows
from the answer, and so cannot outdate it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cowo._reuse.folder import ABSENT


class Change(NamedTuple):
    root: str
    path: str
    before: str
    after: str
    at: float
    sitting: int | None
    """The sitting that made it. None if it came from outside the run."""
    by_agent: bool
    authors: list[str]
    """The keys of the agents whose work it is. What their tools leave behind is nobody's."""


class ChangeLog:
    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.used: dict[str, set[int]] = defaultdict(set)
        self.confirmed: dict[str, float] = {}
        """When an answer was last found to hold, or kept, although files had changed."""
        self.edits: dict[str, dict[tuple[str, str], int]] = {}
        """For each agent and each file it edited, the number of its last change there."""
        self.rewritten: dict[str, set[str]] = {}
        """By root, what this sitting's program may have written, even with the same content."""
        self._of_file: dict[tuple[str, str], dict[int, Change]] = defaultdict(dict)
        self._of_sitting: dict[int | None, dict[int, Change]] = defaultdict(dict)
        self._latest: dict[int | None, float] = defaultdict(float)

    def put(self, number: int, change: Change) -> None:
        """The next change, or a better account of an earlier one."""
        file = change.root, change.path
        of_file, doubted = self._of_file[file], self._of_file[file].get(number)
        self.changes[number : number + 1] = [change]
        if doubted:
            del self._of_sitting[doubted.sitting][number]
        of_file[number] = self._of_sitting[change.sitting][number] = change
        self._latest[change.sitting] = max(self._latest[change.sitting], change.at)
        for author in {*change.authors, *(doubted.authors if doubted else ())}:
            edits = self.edits.setdefault(author, {})
            if own := [number for number, it in of_file.items() if author in it.authors]:
                edits[file] = own[-1]
            else:
                del edits[file]
            if not edits:
                del self.edits[author]

    def disturbed(
        self, key: str, root: str, worked: tuple[float, float], beside: float = math.inf
    ) -> set[str]:
        """The paths that are neither as the agent found them, nor as the run went on to make them.

        What agents have changed since `beside` does not count: they ran beside this one.
        """
        since, until = (self.confirmed[key],) * 2 if key in self.confirmed else worked
        suspects = {
            change.path
            for sitting, changes in self._of_sitting.items()
            if sitting not in self.used[key] and self._latest[sitting] > since
            for change in changes.values()
            if change.root == root and change.at > since
        }

        rewritten = self.rewritten.get(root, set())

        def is_disturbed(path: str) -> bool:
            own, of_file = self.edits.get(key, {}).get((root, path), -1), self._of_file[root, path]
            changes = [it for number, it in of_file.items() if number > own and it.at > since]
            # There is no telling which version it saw of a file that changed while it worked.
            if any(change.sitting is None and change.at <= until for change in changes):
                return True
            expected = {change.before for change in changes[:1]}
            # Code that has set a file up again means it as an input, as in a loop over documents.
            is_input = path in rewritten and expected != {ABSENT}
            for change in changes:
                follows = change.sitting in self.used[key] and (change.by_agent or not is_input)
                is_sibling = change.by_agent and change.at >= beside
                if change.before in expected and (follows or is_sibling):
                    expected.add(change.after)
            return bool(changes) and changes[-1].after not in expected

        return set(
            filter(is_disturbed, suspects | {it for it in rewritten if (root, it) in self._of_file})
        )

    def versions_at(self, root: str, paths: Iterable[str], moment: float) -> dict[str, str]:
        """Of files that have changed since."""
        return {
            path: next(it.before for it in self._of_file[root, path].values() if it.at > moment)
            for path in paths
        }

    def changed_by_run(self, root: str, since: float, by_agent: bool | None = None) -> set[str]:
        return {
            change.path
            for sitting, changes in self._of_sitting.items()
            if sitting is not None and self._latest[sitting] > since
            for change in changes.values()
            if change.root == root and change.at > since and by_agent in (None, change.by_agent)
        }
