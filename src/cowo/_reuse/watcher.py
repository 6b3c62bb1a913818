"""This module keeps a run's log of file changes up to date, for each project that its agents use.

A *scan* finds the files that have changed. A *survey* does so, by times alone, in a folder that
scans stay out of, such as one that git ignores. Each change is matched with the *activities*: the
stretches of time in which the run's agents or the user's code may have written. A *sitting* is one
start of a run.
"""

import concurrent.futures
import contextvars
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cowo._concurrency.bridges import result_of, start_thread
from cowo._concurrency.workers import BEFORE_A_SLOT, Lane
from cowo._folders import codex_home
from cowo._journal.facts import Facts
from cowo._journal.projects import project_root
from cowo._reuse import program
from cowo._reuse.activities import Activities
from cowo._reuse.attribution import Activity, attribute
from cowo._reuse.change_log import ChangeLog, FileChange
from cowo._reuse.folder import FolderScanner, Found, absolute, any_changed
from cowo._reuse.shell import Reach, is_within
from cowo._reuse.survey import is_litter

T = TypeVar("T")

_FRESH_SECONDS = 2
_LATE_REPORT_SECONDS = 2
"""The time after a scan in which codex may still report a command that ran before it."""


class AgentProject(NamedTuple):
    """The project in which an agent works."""

    root: str
    instructions: tuple[str, ...]
    """Every path at which codex looks for the agent's AGENTS.md files."""


class _UnsettledChange(NamedTuple):
    """A change whose cause is worked out again at each scan, until all that ran then is known."""

    number: int
    found: Found
    seen_at: float
    is_leftover: bool
    activities: list[Activity]


@dataclass
class _Watched:
    folder: FolderScanner
    scanned_at: float = -math.inf
    """The time at which this sitting's last scan began."""
    in_use: threading.Lock = field(default_factory=threading.Lock)
    queued: "concurrent.futures.Future[None] | None" = None
    saved: dict[str, tuple[str | None, str]] = field(default_factory=dict)
    """The entries of `folder.known` as the journal has them."""
    findings: list[_UnsettledChange] = field(default_factory=list)
    surveys: dict[str, tuple[float, list[FileChange]]] = field(default_factory=dict)
    """The start time and the changes of the last survey, for each surveyed folder."""


class Watcher(Activities):
    """The watcher of all of a run's projects. Hold `lock` while reading `log`."""

    def __init__(self, facts: Facts, unwatched: list[Path], env: Mapping[str, str]) -> None:
        super().__init__(facts)
        self.log = ChangeLog()
        self.unwatched = unwatched
        """The folders that belong to cowo itself."""
        self._env = env
        self._watched: dict[str, _Watched] = {}
        self._places: dict[object, concurrent.futures.Future[AgentProject]] = {}
        self._workflows_files = set(facts.of("workflow's file"))
        self._surveys_start: dict[str, float] = facts.of("surveys start")
        """The time from which surveys look for changes, by the project's root."""
        self._load()
        scanned_at = max(
            (watched.folder.scanned_at or 0 for watched in self._watched.values()), default=0
        )
        self.unchecked = {
            activity.agent
            for activity in self._recent.values()
            if activity.targets and not activity.cut_off and activity.end > scanned_at
        }
        """The keys of the agents that wrote a file between a sitting's last scan and its crash."""
        self._retire_scanned()
        self._prepared = [
            _start_unreported(watched.folder.repository.prepare)
            for watched in self._watched.values()
        ]

    async def place(self, cwd: Path, names: tuple[str, ...]) -> AgentProject:
        """Begin to watch the project around `cwd`. `names` lists AGENTS.md and its variants."""
        with self.lock:
            if (cwd, names) not in self._places:
                self._places[cwd, names] = _start_unreported(
                    self._enter, cwd, names, lane=BEFORE_A_SLOT
                )
            entered = self._places[cwd, names]
        return await result_of(entered)

    def folder(self, root: str) -> FolderScanner:
        return self._watched[root].folder

    def common_instructions(self, root: str) -> set[str]:
        """Return the paths of the AGENTS.md files that apply in every folder of the project."""
        with self.lock:
            places = [place.result() for place in self._places.values() if place.done()]
        files = {path for place in places if place.root == root for path in place.instructions}
        return {path for path in files if not is_within(str(Path(path).parent.parent), root)}

    def concerns(self, reach: Reach) -> bool:
        """Return True if a write may be in a watched project, and not in cowo's own folders."""
        return reach.is_opaque or any(
            any(is_within(path, root) for root in list(self._watched))
            and not any(is_within(path, str(folder)) for folder in self.unwatched)
            for path in reach.targets
        )

    def code_reached(self, reach: Reach) -> None:
        if self.concerns(reach):
            super().code_reached(reach)

    def is_incidental(self, path: str) -> bool:
        """Return True if a change in this file counts only for an agent that named it."""
        return path in self._workflows_files or is_litter(path)

    def note_workflows_files(self, paths: Iterable[str]) -> None:
        """Note the real paths of the workflow's own script, logs and output."""
        with self.lock:
            new = set(paths) - self._workflows_files
            self._workflows_files |= new
            self._facts.put("workflow's file", dict.fromkeys(new, True), urgent=False)

    async def catch_up(
        self, root: str, moment: float, only: Callable[[], Iterable[str] | None] = lambda: None
    ) -> None:
        """Bring the log up to date with the changes made before `moment`.

        If `only` returns some paths, changes to other files need not be found.
        """
        watched = self._watched[root]
        if self._is_fresh(watched.scanned_at, moment):
            return
        if await result_of(_start_unreported(self._may_have_changed, watched, moment, only())):
            await result_of(self.scan(root))

    def catch_up_soon(self, root: str) -> None:
        """Scan, if the run has been at work since the last scan."""
        if self._is_behind(self._watched[root].scanned_at, time.time()):
            self.scan(root)

    def look_before_writing(self, root: str, paths: Callable[[], Iterable[str]]) -> None:
        """Scan if any of these files has changed, before an agent's own edit hides that."""
        since = self._watched[root].scanned_at
        _start_unreported(lambda: any_changed(paths(), since) and self.scan(root))

    def scan(self, root: str) -> "concurrent.futures.Future[None]":
        """Queue a scan, and return its future. All who ask before it begins share that scan."""
        with self.lock:
            watched = self._watched_at(root)
            watched.queued = watched.queued or _start_unreported(self._scan, watched)
            return watched.queued

    def survey(self, root: str, top: str, moment: float) -> list[FileChange]:
        """Return the changes in the folder `top`, up to `moment`. This method blocks."""
        watched = self._watched[root]
        with watched.in_use:
            if not self._is_fresh(watched.surveys.get(top, (-math.inf,))[0], moment):
                began = time.time()
                found = watched.folder.survey(top, self._surveys_start[root], self._workflows_files)
                earliest = min((change.at or began for change in found), default=began)
                # Running activities still gain paths, so copies are read outside the lock.
                with self.lock:
                    activities = [
                        replace(activity, names={*activity.names}, targets={*activity.targets})
                        for activity in self._since(earliest)
                    ]
                changes = [
                    attribute(change, root, began, activities, is_leftover=False)
                    for change in found
                ]
                watched.surveys[top] = began, changes
            return watched.surveys[top][1]

    def watch(self, root: str, paths: Iterable[str], since: float) -> None:
        """Add paths that are ignored or outside the project to later scans. This method blocks."""
        watched = self._watched[root]
        with watched.in_use:
            count = len(watched.folder.named)
            found = watched.folder.watch(paths, since)
            if len(watched.folder.named) > count:
                self._take_in(watched, found, time.time(), since)

    def use(self, key: str, confirmed: float | None = None) -> None:
        """Note that this sitting uses the answer, and when it was last found to hold."""
        with self.lock:
            self.log.used[key].add(self.sitting)
            if confirmed:
                self.log.confirmed[key] = confirmed
            use = [sorted(self.log.used[key]), self.log.confirmed.get(key)]
            self._facts.put("use", {key: use}, urgent=False)

    def is_awaited(self, key: str) -> bool:
        """Return True if the program is expected to ask for this answer, and has not yet."""
        with self.lock:
            latest = max(self.log.used.get(key, ()), default=self.finished_sitting)
        return self.finished_sitting <= latest < self.sitting

    def end(self, activity: Activity, *, only_named: bool = False) -> bool:
        """End the activity, and return True if a scan should follow.

        The scan finds what the activity wrote, or clears it of a change that was made meanwhile.
        """
        with self.lock:
            return super().end(activity, only_named=only_named) or any(
                activity.covers(finding.found.at or 0)
                for watched in self._watched.values()
                for finding in watched.findings
            )

    def close(self, *, finished: bool) -> None:
        """Log the run's last changes. This method blocks."""
        with self.lock:
            for activity in self._running():
                self.end(activity)
            self._code_owners.clear()
        concurrent.futures.wait(self._prepared)
        for root, watched in list(self._watched.items()):
            if -math.inf < watched.scanned_at < self._active_at or watched.queued:
                self.scan(root).result()
            with watched.in_use:  # Taking the lock waits for any scan that is under way.
                pass
        if finished:
            self._facts.put("sitting", {"finished": self.sitting})
        self._facts.flush()

    def _is_fresh(self, looked_at: float, moment: float) -> bool:
        return looked_at >= moment - _FRESH_SECONDS and not self._is_behind(looked_at, moment)

    def _is_behind(self, looked_at: float, moment: float) -> bool:
        active_at = math.inf if self._code_owners else self._active_at
        return looked_at < min(moment, active_at)

    def _may_have_changed(
        self, watched: _Watched, moment: float, only: Iterable[str] | None
    ) -> bool:
        with watched.in_use:
            began = time.time()
            if watched.scanned_at >= moment:  # Another caller has scanned meanwhile.
                return False
            if watched.scanned_at == -math.inf or watched.folder.may_have_changed(only):
                return True
            watched.scanned_at = began if only is None else watched.scanned_at
            return False

    def _enter(self, cwd: Path, names: tuple[str, ...]) -> AgentProject:
        root = project_root(cwd)
        self.note_workflows_files(program.script_and_logs())
        with self.lock:
            watched = self._watched_at(str(root))
        if watched.scanned_at == -math.inf:
            self.scan(str(root)).result()
        folders = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]
        files = [
            str(folder / name) for folder in (*folders, codex_home(self._env)) for name in names
        ]
        instructions = tuple(dict.fromkeys([*files, *map(os.path.realpath, files)]))
        self.watch(str(root), instructions, time.time())
        return AgentProject(str(root), instructions)

    def _watched_at(self, root: str) -> _Watched:
        if root not in self._watched:
            program.start_listening()
            self._is_watching = True
            self._watched[root] = _Watched(FolderScanner(Path(root), self.unwatched))
            if root not in self._surveys_start:
                self._surveys_start[root] = time.time()
                self._facts.put("surveys start", {root: self._surveys_start[root]}, urgent=False)
        return self._watched[root]

    def _scan(self, watched: _Watched) -> None:
        concurrent.futures.wait(self._prepared)
        with watched.in_use:
            with self.lock:
                watched.queued = None
                began = time.time()
                named = [(activity, [*activity.targets]) for activity in self._recent.values()]
            for activity, targets in named:  # A target may be a link to the file that changed.
                real_targets = set(map(os.path.realpath, targets))
                with self.lock:
                    activity.targets |= real_targets
            since = watched.folder.scanned_at or began
            found = watched.folder.scan()
            paths = [absolute(str(watched.folder.root), change.path) for change in found]
            outputs = program.outputs_among(paths)
            self.note_workflows_files(outputs)
            # A log grows while agents' commands run, which must not make it their edit.
            found = [
                change._replace(ignored=True) if path in outputs else change
                for change, path in zip(found, paths, strict=True)
            ]
            self._take_in(watched, found, began, since)
            watched.scanned_at = began
        self._retire_scanned()

    def _retire_scanned(self) -> None:
        with self.lock:
            scans = (watched.folder.scanned_at or math.inf for watched in self._watched.values())
            self._retire_before(min(scans, default=-math.inf) - _LATE_REPORT_SECONDS)

    def _take_in(self, watched: _Watched, found: list[Found], now: float, since: float) -> None:
        """Add the changes that were made after `since` to the log, and save the log."""
        folder = watched.folder
        root = str(folder.root)
        news = {
            path: known for path, known in folder.known.items() if watched.saved.get(path) != known
        }
        watched.saved |= news
        with self.lock, self._facts.together():
            self.log.rewritten[root] = folder.rewritten.copy()
            activities = self._since(since)
            watched.findings += [
                _UnsettledChange(
                    number, change, now, self.log.is_leftover(root, change.path), activities
                )
                for number, change in enumerate(found, len(self.log.changes))
            ]
            watched.findings = [
                finding for finding in watched.findings if self._settle(root, finding, now)
            ]
            files = {
                f"{root}\0{path}": [*known, path in folder.named] for path, known in news.items()
            }
            self._facts.put("file", files)
            self._facts.put("folder", {root: folder.scanned_at})

    def _settle(self, root: str, finding: _UnsettledChange, now: float) -> bool:
        """Log a change's likeliest cause, and return True if later reports may still alter it."""
        number, found, seen_at, is_leftover, earlier = finding
        known = {activity.id for activity in earlier}
        late = [
            activity
            for activity in self._recent.values()
            if activity.start < seen_at and activity.id not in known
        ]
        activities = [
            *earlier,
            *(activity for activity in late if activity.end >= (found.at or seen_at)),
        ]
        change = attribute(found, root, seen_at, activities, is_leftover=is_leftover)
        if self.log.changes[number : number + 1] != [change]:
            self._facts.put("change", {f"{number:09}": change._asdict()})
            self.log.put(number, change)
        return now < seen_at + _LATE_REPORT_SECONDS or any(
            activity.end > now for activity in activities
        )

    def _load(self) -> None:
        for root, scanned_at in self._facts.of("folder").items():
            self._watched_at(root).folder.scanned_at = scanned_at
        for name, (signature, version, is_named) in self._facts.of("file").items():
            root, _, path = name.partition("\0")
            watched = self._watched_at(root)
            watched.folder.known[path] = signature, version
            watched.saved[path] = signature, version
            if is_named:
                watched.folder.named.add(path)
        for number, (_, change) in enumerate(sorted(self._facts.of("change").items())):
            self.log.put(number, FileChange(**change))
        for key, (used, confirmed) in self._facts.of("use").items():
            self.log.used[key] = set(used)
            if confirmed:
                self.log.confirmed[key] = confirmed


def _start_unreported(
    function: Callable[..., T], *arguments: Any, lane: Lane | None = None
) -> "concurrent.futures.Future[T]":
    """Run the function on a thread whose git commands do not count as the user's code's work."""
    return contextvars.Context().run(start_thread, function, *arguments, lane=lane)
