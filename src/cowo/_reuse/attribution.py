"""Whose work a change is, from when it was made and from what was running then. No I/O."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cowo._reuse.change_log import Change
from cowo._reuse.folder import ABSENT, CLOCK_SLACK, GIT_STATE, Found
from cowo._reuse.shell import is_within

# Word of a command can be late on a busy machine. If it names the file, that settles it.
_NAMING_SLACK = 2.0


@dataclass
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
    only_named: bool = False
    """Whether it has ended, and its tools are known to write nothing but those."""
    may_commit: bool = True
    """A sandbox keeps `.git` read-only."""
    cut_off: bool = False
    """Whether its process died first, so that `end` is an estimate."""

    def covers(self, at: float, slack: float = CLOCK_SLACK) -> bool:
        return self.start - slack <= at <= self.end

    def may_write(self, path: str) -> bool:
        if path.endswith(f"/{GIT_STATE}") and not self.may_commit:
            return False
        return not self.only_named or any(
            is_within(path, name) or is_within(name, path) for name in self.names
        )


class Findings(NamedTuple):
    """What one scan found. Its changes are attributed anew until all that ran then is known."""

    root: str
    at: float
    found: dict[int, Found]
    """By their numbers in the log."""
    activities: list[Activity]

    def attributed(
        self, later: Iterable[Activity], unchanged: Collection[str]
    ) -> dict[int, Change]:
        """`later` are those that have ended since, and `unchanged` the paths still as found.

        A command that wrote a file, and left it as this scan found it, was heard of late.
        """
        late = [it for it in later if it.only_named and it.start < self._late_until]
        changes = {}
        for number, found in list(self.found.items()):
            full = f"{self.root.rstrip('/')}/{found.path}"
            writers = [it for it in late if found.path in unchanged and full in it.names]
            changes[number] = self._attributed(found, full, [*self.activities, *writers])
            if writers:
                del self.found[number]
        return changes

    def suspects(self, activity: Activity) -> bool:
        return any(found.at and activity.covers(found.at) for found in self.found.values())

    def is_final(self, now: float, activities: Iterable[Activity]) -> bool:
        unended = (it for it in activities if it.end >= now)
        return now > self._late_until and not any(it.start < self._late_until for it in unended)

    @property
    def _late_until(self) -> float:
        return self.at + _NAMING_SLACK

    def _attributed(self, found: Found, full: str, activities: list[Activity]) -> Change:
        gone = found.after == ABSENT  # Then only its folder has a time, which may be a later one.
        at, able = found.at or self.at, [it for it in activities if found.at and it.may_write(full)]
        naming = [it for it in able if full in it.names and (gone or it.covers(at, _NAMING_SLACK))]
        suspects = naming or [it for it in able if it.covers(at)]
        agents = sorted({it.agent for it in suspects if it.agent})
        is_work = found.path != GIT_STATE and found.path[0] != "/" and (naming or not found.ignored)
        # Of a step and an agent that ran at once, the step is the likelier to have written unasked.
        by_agent = bool(agents) and all(it.agent for it in suspects)
        return Change(
            *(self.root, found.path, found.before, found.after, at),
            sitting=int(suspects[-1].id.partition(".")[0]) if suspects else None,
            by_agent=by_agent,
            authors=agents if is_work and by_agent else [],
        )
