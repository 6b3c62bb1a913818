"""Who changed which file when, and which answers that disturbs. No I/O.

A *sitting* is one start of a run, up to its end or its death. An answer is *used* in the sitting
that paid for it, and in each that reused it. What the run changes later in such a sitting follows
from the answer, and so cannot outdate it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from cowo._reuse.folder import ABSENT, CLOCK_SLACK, GIT_STATE, Found

# Word of a command can be late on a busy machine. If it names the file, that settles it.
_NAMING_SLACK = 2.0


@dataclass(slots=True)
class Activity:
    """A time in which the run may have changed files."""

    id: str
    """Its sitting, a dot and a number."""
    start: float
    end: float = math.inf
    agent: str | None = None
    """The key of the agent whose tools were at work. None for the program's own code."""
    names: list[str] = field(default_factory=list)
    """The absolute paths that those tools named."""
    cut_off: bool = False
    """Whether its process died first, so that `end` is an estimate."""

    def covers(self, at: float, slack: float = CLOCK_SLACK) -> bool:
        return self.start - slack <= at <= self.end


@dataclass(frozen=True, slots=True)
class Change:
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


def attributed(root: str, found: Found, activities: Iterable[Activity], now: float) -> Change:
    gone = found.after == ABSENT  # Then only its folder has a time, which may be a later one.
    at, full = found.at or now, f"{root.rstrip('/')}/{found.path}"
    activities = list(activities) if found.at else []
    naming = [
        it for it in activities if full in it.names and (gone or it.covers(at, _NAMING_SLACK))
    ]
    suspects = naming or [it for it in activities if it.covers(at)]
    agents = sorted({it.agent for it in suspects if it.agent})
    is_work = found.path != GIT_STATE and found.path[0] != "/" and (naming or not found.ignored)
    # Of a step and an agent that ran at once, the step is the likelier to have written unasked.
    by_agent = bool(agents) and all(it.agent for it in suspects)
    return Change(
        *(root, found.path, found.before, found.after, at),
        sitting=int(suspects[-1].id.partition(".")[0]) if suspects else None,
        by_agent=by_agent,
        authors=agents if is_work and by_agent else [],
    )


class ChangeLog:
    def __init__(self) -> None:
        self.count = 0
        self.used: dict[str, set[int]] = defaultdict(set)
        self.confirmed: dict[str, float] = {}
        """When an answer was last found to hold, or kept, although files had changed."""
        self.edits: dict[str, dict[tuple[str, str], int]] = {}
        """For each agent and each file it edited, how many changes the file had by then."""
        self.rewritten: dict[str, set[str]] = {}
        """By root, what this sitting's program may have written, even with the same content."""
        self._of_file: dict[tuple[str, str], list[Change]] = defaultdict(list)
        self._of_sitting: dict[int | None, list[Change]] = defaultdict(list)
        self._latest: dict[int | None, float] = defaultdict(float)

    def add(self, change: Change) -> None:
        file = change.root, change.path
        self.count += 1
        self._of_file[file].append(change)
        self._of_sitting[change.sitting].append(change)
        self._latest[change.sitting] = max(self._latest[change.sitting], change.at)
        for author in change.authors:
            self.edits.setdefault(author, {})[file] = len(self._of_file[file])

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
            for change in changes
            if change.root == root and change.at > since
        }

        rewritten = self.rewritten.get(root, set())

        def is_disturbed(path: str) -> bool:
            changes = self._of_file[root, path][self.edits.get(key, {}).get((root, path), 0) :]
            changes = [change for change in changes if change.at > since]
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

    def changed_by_run(self, root: str, since: float, by_agent: bool | None = None) -> set[str]:
        return {
            change.path
            for sitting, changes in self._of_sitting.items()
            if sitting is not None and self._latest[sitting] > since
            for change in changes
            if change.root == root and change.at > since and by_agent in (None, change.by_agent)
        }
