"""Whose work a change is, from when it was made and from what the run was doing then. No I/O.

The system does not say who wrote a file. So a change is the run's own only if work that was under
way named the file, or if the file is new or a leftover. Any other change is in doubt.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from cowo._reuse.change_log import Change
from cowo._reuse.folder import GIT_STATE, Found, absolute, from_the_top
from cowo._reuse.repository import ABSENT, CLOCK_SLACK
from cowo._reuse.shell import is_within


@dataclass
class Activity:
    """A stretch of time in which an agent's tools, or the program's code, may have written."""

    id: str
    """Its sitting, a dot and a number."""
    start: float
    end: float = math.inf
    agent: str | None = None
    """The key of the agent whose tools were at work. None stands for the program's own code."""
    names: set[str] = field(default_factory=set)
    """The absolute paths that its opaque commands named."""
    targets: set[str] = field(default_factory=set)
    """The absolute paths of the files and folders that it is known to have written."""
    only_named: bool = False
    """Whether it has ended, and is known to have written nothing but its targets."""
    may_commit: bool = False
    """Whether it had git change the commit, a branch or the index."""
    cut_off: bool = False
    """Whether its process died first, so that `end` is an estimate."""

    @property
    def sitting(self) -> int:
        return int(self.id.partition(".")[0])

    def covers(self, at: float) -> bool:
        return self.start - CLOCK_SLACK <= at <= self.end

    def writes(self, path: str, *, may_be_folder: bool) -> bool:
        """Return True if a target is this path, a folder above it, or a file inside it."""
        if not self.targets.isdisjoint(from_the_top(path)):
            return True
        # There may be thousands of targets, so they are searched only where that can succeed.
        return may_be_folder and any(is_within(target, path) for target in self.targets)


def attribute(
    found: Found, root: str, seen_at: float, activities: Iterable[Activity], *, is_leftover: bool
) -> Change:
    """Return the change with its cause. `is_leftover` says that the run made the file unnamed."""
    change = Change(
        *(root, found.path, found.before, found.after, found.at or seen_at),
        sitting=None,
        by_agent=False,
        authors=[],
        ignored=found.ignored,
    )
    if found.at is None:
        return change
    path = absolute(root, found.path)
    # A file that is gone has only the time of its folder, which may be a later one.
    in_time = [each for each in activities if found.after == ABSENT or each.covers(found.at)]
    writers = [each for each in in_time if each.writes(path, may_be_folder=found.may_be_folder)]
    namers = writers or [
        each for each in in_time if path in each.names or (each.may_commit and found.by_git)
    ]
    able = [each for each in in_time if each.covers(found.at) and not each.only_named]
    candidates = namers or (able if found.path != GIT_STATE else [])
    if not candidates:
        return change

    agents = sorted({each.agent for each in candidates if each.agent})
    if not (namers or found.before == ABSENT or found.ignored or is_leftover):
        return change._replace(suspects=agents)
    by_agent = all(each.agent for each in candidates)
    change = change._replace(sitting=candidates[-1].sitting, by_agent=by_agent, unnamed=not namers)
    is_work = found.path != GIT_STATE and not found.path.startswith("/")
    is_certain = namers or (found.before == ABSENT and not found.ignored)
    if is_work and is_certain and (writers or (by_agent and len(agents) == 1)):
        return change._replace(authors=agents)
    return change._replace(suspects=agents, ignored=found.ignored and not (is_work and namers))
