"""This module records when a run's own work may have changed files, even if the run is killed.

An *activity* is a stretch of time in which an agent's tools, or the user's Python code, may have
written files. Its *targets* are the files that it is known to write. A *scan* looks for changed
files, which are then matched with the activities by their times. A *sitting* is one start of a run.
An *opaque* command, such as `pytest`, may write files that its text does not name.
"""

import asyncio
import contextlib
import itertools
import math
import threading
import time
from collections.abc import Iterable, Iterator

from cowo._journal.facts import Facts
from cowo._reuse.attribution import Activity
from cowo._reuse.repository import CLOCK_SLACK
from cowo._reuse.shell import Reach

LEASE = 0.3
"""The seconds for which work that a crash cut off is taken to have gone on after its last save."""
_AFTER_ANSWER_SECONDS = 0.01


class Activities:
    """The activities of all of a run's sittings. Every method is thread-safe, and none blocks."""

    def __init__(self, facts: Facts) -> None:
        self.lock = threading.RLock()
        sittings = facts.of("sitting")
        self.sitting: int = sittings.get("latest", 0) + 1
        self.finished_sitting: int = sittings.get("finished", 0)
        """The last sitting in which the program ran to its end."""
        facts.put("sitting", {"latest": self.sitting}, urgent=False)
        self._facts = facts
        self._is_watching = False
        """True once a folder is watched. Until then no change is found, so nothing is saved."""
        self._recent: dict[str, Activity] = {}
        """The activities, by id, that may explain a change which a later scan finds."""
        self._past: list[Activity] = []
        self._retired_until = -math.inf
        self._numbers = itertools.count()
        self._code = Activity("", -math.inf, -math.inf)
        self._writes = Activity("", -math.inf, -math.inf)
        """The latest activity for files that Python wrote while no block was marked as its code."""
        self._code_owners: set[object] = set()
        """One token for each block of the user's code that is running."""
        self._active_at = -math.inf
        """The latest time at which an activity that has ended may have written a file."""
        now = time.time()
        for stored in facts.of("activity").values():
            if stored["end"] > now:  # The lease of an earlier sitting cannot outlast this start.
                stored["end"] = now
                facts.put("activity", {stored["id"]: stored}, urgent=False)
            paths = {name: set(stored.get(name, ())) for name in ("names", "targets")}
            self._recent[stored["id"]] = Activity(**stored | paths)

    def begin(self, agent: str | None, lease: float = LEASE) -> Activity:
        """Start an activity for the agent with this key or, given None, for the user's code."""
        with self.lock:
            number = next(self._numbers)
            activity = Activity(f"{self.sitting}.{number}", time.time(), agent=agent)
            self._recent[activity.id] = activity
            self._save(activity, lease)
            return activity

    def extend(self, activity: Activity, reach: Reach, start: float = math.inf) -> None:
        """Add a command or a patch, which may have begun as early as `start`, to the activity."""
        with self.lock:
            activity.start = min(activity.start, start)
            activity.targets |= reach.targets
            activity.may_commit |= reach.moves_git
            if reach.is_opaque:
                activity.names |= reach.paths
            # The user's code may open thousands of files, so its activity is saved by `renew`.
            if activity.agent:
                self._save(activity)

    def end(self, activity: Activity, *, only_named: bool = False) -> bool:
        """End the activity, and return True if it may have written anything.

        `only_named` says that the activity wrote nothing but its targets.
        """
        with self.lock:
            activity.end = time.time()
            activity.only_named = only_named
            if self._is_watching and (activity.targets or not only_named):
                self._active_at = max(self._active_at, activity.end)
                self._save(activity, urgent=bool(activity.agent))
                return True
            if self._recent.pop(activity.id, None) and self._is_watching:
                self._facts.put("activity", {activity.id: None}, urgent=False)
            return False

    def begin_code(self, owner: object, lease: float = LEASE) -> None:
        """Note that the user's code is running. Blocks that overlap share one activity."""
        with self.lock:
            if not self._code_owners:
                code = self._code
                is_plain = not (code.names or code.targets)
                if is_plain and code.id in self._recent and code.end > time.time() - CLOCK_SLACK:
                    code.end = math.inf
                    self._save(code, lease)
                else:
                    self._code = self.begin(None, lease=lease)
            self._code_owners.add(owner)

    def end_code(self, owner: object) -> None:
        with self.lock:
            if owner in self._code_owners:
                self._code_owners.remove(owner)
                if not self._code_owners:
                    self.end(self._code)

    @contextlib.contextmanager
    def running_code(self, names: Iterable[str] = ()) -> Iterator[None]:
        """Mark a block as the user's code, which is expected to rewrite the files in `names`."""
        owner = object()
        with self.lock:
            self.begin_code(owner)
            self._code.names.update(names)
        try:
            yield
        finally:
            self.end_code(owner)

    def answer_returned(self) -> None:
        """Count what an agent's caller does next, until it awaits again, as the user's code."""
        owner = object()
        self.begin_code(owner, lease=3 * _AFTER_ANSWER_SECONDS)
        asyncio.get_running_loop().call_later(_AFTER_ANSWER_SECONDS, self.end_code, owner)

    def code_reached(self, reach: Reach) -> None:
        """Note a file that the user's code opens for writing, or a command that it starts."""
        with self.lock:
            if self._code_owners:
                self.extend(self._code, reach)
            elif not reach.is_opaque:
                # A loop may write thousands of files, so close writes share an activity.
                if time.time() > self._writes.start + LEASE:
                    self._writes = self.begin(None)
                    self._writes.only_named = True
                    self._writes.end = self._writes.start + 2 * LEASE  # The write follows the open.
                self.extend(self._writes, reach)
                self._active_at = max(self._active_at, self._writes.end)
                self._save(self._writes, 2 * LEASE, urgent=False)

    def renew(self) -> None:
        """Save that the running activities still run. Call this more often than every `LEASE`."""
        with self.lock:
            for activity in self._running():
                self._save(activity)
        self._facts.flush()

    def _running(self) -> list[Activity]:
        return [activity for activity in self._recent.values() if activity.end == math.inf]

    def _since(self, moment: float) -> list[Activity]:
        """Return the activities that had not ended before `moment`."""
        past = self._past if moment <= self._retired_until else ()
        return [activity for activity in (*past, *self._recent.values()) if activity.end >= moment]

    def _retire_before(self, moment: float) -> None:
        """Set aside the activities that ended before `moment`.

        No scan needs them any more, but a later look into an ignored folder may.
        """
        ended = [activity for activity in self._recent.values() if activity.end < moment]
        for activity in ended:
            self._retired_until = max(self._retired_until, activity.end)
            self._past.append(self._recent.pop(activity.id))
            if activity.names:
                activity.names = set()
                self._save(activity, urgent=False)

    def _save(self, activity: Activity, lease: float = LEASE, *, urgent: bool = True) -> None:
        if self._is_watching:
            end = min(activity.end, time.time() + lease)
            paths = {"names": list(activity.names), "targets": list(activity.targets)}
            stored = vars(activity) | paths | {"end": end, "cut_off": end != activity.end}
            self._facts.put("activity", {activity.id: stored}, urgent=urgent)
