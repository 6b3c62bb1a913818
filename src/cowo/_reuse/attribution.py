"""This module works out who changed a file, from what the run was doing at the time. It does no
I/O.

The system does not say who wrote a file. So a change is the run's own only if work that was under
way named the file, or if the file is new, ignored by git or a *leftover*: a file that one of the
run's commands made without naming it. Any other change is in doubt.

An *opaque* command, such as `pytest`, may write files that its text does not name.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from cowo._reuse.change_log import FileChange
from cowo._reuse.folder import GIT_STATE, Found, absolute, from_the_top
from cowo._reuse.repository import ABSENT, CLOCK_SLACK
from cowo._reuse.shell import is_within


@dataclass
class Activity:
    """A stretch of time in which an agent's tools, or the user's code, may have written files."""

    id: str
    """The number of the sitting (one start of the run), a dot, and a serial number."""
    start: float
    end: float = math.inf
    agent: str | None = None
    """The key of the agent whose tools were at work, or None for the user's code."""
    names: set[str] = field(default_factory=set)
    """The absolute paths that the activity's opaque commands named."""
    targets: set[str] = field(default_factory=set)
    """The absolute paths of the files and folders that the activity is known to have written."""
    only_named: bool = False
    """True if the activity is known to have written nothing but its targets."""
    may_commit: bool = False
    """True if the activity ran a git command that changes the commit, a branch or the index."""
    cut_off: bool = False
    """True if the process died during the activity, so that `end` is an estimate."""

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
) -> FileChange:
    """Return the change that was found, with the sitting and agents that may have made it."""
    change = FileChange(
        root,
        found.path,
        found.before,
        found.after,
        at=found.at or seen_at,
        sitting=None,
        by_agent=False,
        authors=[],
        ignored=found.ignored,
    )
    if found.at is None:
        return change
    path = absolute(root, found.path)
    # A deleted file has only its folder's time, which a later change may have moved on.
    in_time = [
        activity for activity in activities if found.after == ABSENT or activity.covers(found.at)
    ]
    writers = [
        activity for activity in in_time if activity.writes(path, may_be_folder=found.may_be_folder)
    ]
    namers = writers or [
        activity
        for activity in in_time
        if path in activity.names or (activity.may_commit and found.by_git)
    ]
    able = [
        activity for activity in in_time if activity.covers(found.at) and not activity.only_named
    ]
    candidates = namers or (able if found.path != GIT_STATE else [])
    if not candidates:
        return change

    agents = sorted({activity.agent for activity in candidates if activity.agent})
    if not (namers or found.before == ABSENT or found.ignored or is_leftover):
        return change._replace(suspects=agents)
    by_agent = all(activity.agent for activity in candidates)
    change = change._replace(sitting=candidates[-1].sitting, by_agent=by_agent, unnamed=not namers)
    is_project_file = found.path != GIT_STATE and not found.path.startswith("/")
    is_certain = namers or (found.before == ABSENT and not found.ignored)
    if is_project_file and is_certain and (writers or (by_agent and len(agents) == 1)):
        return change._replace(authors=agents)
    is_ignored = found.ignored and not (is_project_file and namers)
    return change._replace(suspects=agents, ignored=is_ignored)
