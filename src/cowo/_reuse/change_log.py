"""This module logs the changes to a run's files, and says which of them outdate an answer.

A *sitting* is one start of a run. An answer is *used* in the sitting that paid for it, and in each
sitting that reused it. The changes that the run goes on to make in such a sitting follow from the
answer, and so cannot outdate it. Any other change *disturbs* the answer. Nothing here does I/O.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cowo._reuse.repository import ABSENT


class FileChange(NamedTuple):
    """One step of a file from the version `before` to the version `after`."""

    root: str
    path: str
    before: str
    after: str
    at: float
    sitting: int | None
    """The sitting that is known to have made the change, or else None."""
    by_agent: bool
    authors: Sequence[str]
    """The keys of the agents that are known to have made the change."""
    suspects: Sequence[str] = ()
    """The keys of the agents that may have made the change, if no author is known."""
    unnamed: bool = False
    """True if the change counts as the run's own although no patch or command named the file."""
    ignored: bool = False
    """True if the file is of the kind that tools leave behind, such as one that git ignores."""

    @property
    def is_by_product(self) -> bool:
        """Return True if the run rewrote a file that it did not name, such as `.coverage`."""
        return self.unnamed and self.before != ABSENT


class Viewpoint(NamedTuple):
    """The answer for which changes are being judged, and the times at which its agent worked."""

    key: str
    root: str
    began: float
    until: float
    named: Collection[str] = ()
    """The paths that the agent's commands named, in the form of `FileChange.path`."""
    beside: float = math.inf
    """The time from which other agents count as its siblings, whose edits do not disturb it."""


class ChangeLog:
    def __init__(self) -> None:
        self.changes: list[FileChange] = []
        self.used: dict[str, set[int]] = defaultdict(set)
        """The sittings in which each answer was used, by the answer's key."""
        self.confirmed: dict[str, float] = {}
        """The last time at which each answer was accepted although files had changed, by key."""
        self.rewritten: dict[str, set[str]] = {}
        """The files written since this program started, even with the same content, by root."""
        self._of_agent: dict[str, dict[int, FileChange]] = defaultdict(dict)
        self._of_file: dict[tuple[str, str], dict[int, FileChange]] = defaultdict(dict)
        self._of_sitting: dict[int | None, dict[int, FileChange]] = defaultdict(dict)
        self._latest: dict[int | None, float] = defaultdict(float)

    def put(self, number: int, change: FileChange) -> None:
        """Add the next change, or replace an earlier one whose cause is now better known."""
        for earlier in self.changes[number : number + 1]:
            del self._of_sitting[earlier.sitting][number]
            for agent in (*earlier.authors, *earlier.suspects):
                del self._of_agent[agent][number]
        self.changes[number : number + 1] = [change]
        self._of_file[change.root, change.path][number] = change
        self._of_sitting[change.sitting][number] = change
        for agent in (*change.authors, *change.suspects):
            self._of_agent[agent][number] = change
        self._latest[change.sitting] = max(self._latest[change.sitting], change.at)

    def changes_by(self, key: str) -> list[FileChange]:
        """Return the changes that the agent made, and those to unignored files that it may have."""
        changes = list(self._of_agent.get(key, {}).values())
        return [change for change in changes if key in change.authors or not change.ignored]

    def suspected_of(self, key: str) -> list[FileChange]:
        """Return the changes, to ignored files too, that the agent may have made unnamed."""
        return [change for change in self._of_agent.get(key, {}).values() if key in change.suspects]

    def edits_of(self, key: str) -> set[str]:
        """Return the paths that the agent is known to have changed."""
        return {change.path for change in self.changes_by(key) if key in change.authors}

    def is_leftover(self, root: str, path: str) -> bool:
        """Return True if the run has written this file, but never by naming it."""
        own = [
            change
            for change in self._of_file.get((root, path), {}).values()
            if change.sitting is not None
        ]
        return bool(own) and all(change.unnamed for change in own)

    def judged_since(self, view: Viewpoint) -> float:
        """Return the time after which a change can outdate the answer."""
        return self.confirmed.get(view.key, view.began)

    def disturbed(self, view: Viewpoint) -> set[str]:
        """Return the paths that are neither as the agent found them nor as the run left them."""
        since = self.judged_since(view)
        paths = {
            change.path
            for sitting, changes in self._of_sitting.items()
            if sitting not in self.used[view.key] and self._latest[sitting] > since
            for change in changes.values()
            if change.root == view.root and change.at > since
        }
        paths.update(view.named, self.rewritten.get(view.root, ()))
        return {
            path
            for path in paths
            if (view.root, path) in self._of_file and self._is_disturbed(view, path)
        }

    def is_expected(self, view: Viewpoint, change: FileChange, *, is_named: bool) -> bool:
        """Return True if the run went on to make the change after the answer, or beside it."""
        # A seeming by-product may be the user's edit, which matters if the agent read that file.
        if change.is_by_product and is_named and view.key not in change.suspects:
            return False
        is_sibling = change.by_agent and change.at >= view.beside
        return change.sitting in self.used[view.key] or is_sibling

    def versions_at(self, root: str, paths: Iterable[str], moment: float) -> dict[str, str]:
        """Return the versions that these files had at `moment`. Each must have changed since."""
        return {path: self._changes_since(root, path, moment)[0].before for path in paths}

    def changed_in(self, sitting: int, root: str) -> set[str]:
        changes = self._of_sitting[sitting].values()
        return {change.path for change in changes if change.root == root}

    def changed_by_run(self, root: str, since: float, by_agent: bool | None = None) -> set[str]:
        """Return the paths that the run changed after `since`.

        `by_agent` selects the changes of its agents (True), or those of the user's code (False).
        """
        return {
            change.path
            for sitting, changes in self._of_sitting.items()
            if sitting is not None and self._latest[sitting] > since
            for change in changes.values()
            if change.root == root and change.at > since and by_agent in (None, change.by_agent)
        }

    def _changes_since(self, root: str, path: str, moment: float) -> list[FileChange]:
        return [change for change in self._of_file[root, path].values() if change.at > moment]

    def _is_disturbed(self, view: Viewpoint, path: str) -> bool:
        changes = self._changes_since(view.root, path, self.judged_since(view))
        # A file outside the project that the agent wrote itself is a scratch file, and no input.
        if not changes or (path.startswith("/") and view.key in changes[0].suspects):
            return False
        # There is no telling which version the agent saw of a file that changed while it worked.
        until = self.confirmed.get(view.key, view.until)
        if any(change.sitting is None and change.at <= until for change in changes):
            return True

        last_edit = max(
            (place for place, change in enumerate(changes) if view.key in change.authors),
            default=None,
        )
        expected = {changes[0].before if last_edit is None else changes[last_edit].after}
        # If the user's code has written the file again, as a loop over documents would, the file is
        # an input. The code's changes to it are then not excused as following from the answer.
        is_input = path in self.rewritten.get(view.root, ()) and expected != {ABSENT}
        for change in changes[0 if last_edit is None else last_edit + 1 :]:
            follows = self.is_expected(view, change, is_named=path in view.named)
            if follows and change.before in expected and (change.by_agent or not is_input):
                expected.add(change.after)
        return changes[-1].after not in expected
