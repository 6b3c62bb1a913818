"""Keeping a run's change log up to date, and in its journal. Safe on any thread."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cowo._concurrency.bridges import result_of, start_thread
from cowo._folders import codex_home
from cowo._journal.facts import Facts
from cowo._journal.projects import project_root
from cowo._reuse.attribution import Activity, Findings
from cowo._reuse.change_log import Change, ChangeLog
from cowo._reuse.folder import CLOCK_SLACK, Folder, Found

LEASE = 0.3
"""After a crash, what was under way counts as having gone on this long past the last `renew`."""
_FRESH_SECONDS = 2
_AFTER_ANSWER_SECONDS = 0.01


class Place(NamedTuple):
    """Where an agent works."""

    root: str
    instructions: tuple[str, ...]
    """Every file in which codex would look for an AGENTS.md."""


class _Watched:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.scanned_at = -math.inf
        """When this sitting's last scan began."""
        self.in_use = threading.Lock()
        self.queued: concurrent.futures.Future[None] | None = None
        self.saved: dict[str, tuple[str | None, str]] = {}
        self.findings: list[Findings] = []
        """Those that are not final."""


class Watcher:
    def __init__(self, facts: Facts, unwatched: list[Path], env: Mapping[str, str]) -> None:
        self.log = ChangeLog()
        self.lock = threading.RLock()
        """To be held while reading `log`."""
        self.unwatched = unwatched
        """cowo's own folders."""
        self._facts, self._env = facts, env
        self._watched: dict[str, _Watched] = {}
        self._places: dict[object, concurrent.futures.Future[Place]] = {}
        self._activities: dict[str, Activity] = {}
        """Those that some folder's next scan has yet to take into account."""
        self._numbers = itertools.count()
        self._code = Activity("", -math.inf, -math.inf)
        self._code_owners: set[object] = set()
        self._active_at = -math.inf
        self._load()
        self._prepared = [start_thread(it.folder.prepare) for it in self._watched.values()]

    async def place(self, cwd: Path, names: tuple[str, ...]) -> Place:
        """Begin to watch the project that `cwd` lies in. `names` are those of AGENTS.md."""
        with self.lock:
            if (cwd, names) not in self._places:
                self._places[cwd, names] = start_thread(self._enter, cwd, names)
            entered = self._places[cwd, names]
        return entered.result() if entered.done() else await result_of(entered)

    def folder(self, root: str) -> Folder:
        return self._watched[root].folder

    async def catch_up(
        self, root: str, moment: float, only: Callable[[], Iterable[str] | None] = lambda: None
    ) -> None:
        """Have the log hold what changed before `moment`, or `only` what did of some files."""
        watched = self._watched[root]
        if watched.scanned_at >= moment - _FRESH_SECONDS and not self._is_behind(root, moment):
            return
        if await result_of(start_thread(self._may_have_changed, watched, moment, only())):
            await result_of(self.scan(root))

    def catch_up_soon(self, root: str) -> None:
        if self._is_behind(root, time.time()):
            self.scan(root)

    def scan(self, root: str) -> "concurrent.futures.Future[None]":
        """A scan that has not begun yet. All who ask before it does share it."""
        with self.lock:
            watched = self._watched_at(root)
            watched.queued = watched.queued or start_thread(self._scan, watched)
            return watched.queued

    def scan_once(self, root: str) -> None:
        """Unless this sitting already has. It blocks."""
        with self.lock:
            watched = self._watched_at(root)
        if watched.scanned_at == -math.inf:
            self.scan(root).result()

    def watch(self, root: str, paths: Iterable[str], since: float) -> None:
        """Cover paths that git ignores, or that lie elsewhere. It blocks."""
        watched = self._watched[root]
        with watched.in_use:
            count = len(watched.folder.named)
            found = watched.folder.watch(paths, since)
            if len(watched.folder.named) > count:
                self._take_in(watched, found, time.time())

    def use(self, key: str, confirmed: float | None = None) -> None:
        with self.lock:
            self.log.used[key].add(self.sitting)
            if confirmed:
                self.log.confirmed[key] = confirmed
            use = [sorted(self.log.used[key]), self.log.confirmed.get(key)]
            self._facts.put("use", {key: use}, urgent=False)

    def retire(self, key: str) -> None:
        """Note that another answer takes this one's place."""
        with self.lock:
            self.log.used.pop(key, None)
            self._facts.put("use", {key: None})

    def earlier_authors(self) -> list[str]:
        """The agents that edited files, and that the program still had when it last finished."""
        with self.lock:
            latest = {key: max(self.log.used[key], default=-1) for key in self.log.edits}
        return [key for key, used in latest.items() if self._finished <= used < self.sitting]

    def begin(
        self, agent: str | None, ago: float = 0, lease: float = LEASE, *, may_commit: bool = True
    ) -> Activity:
        with self.lock:
            id = f"{self.sitting}.{next(self._numbers)}"
            activity = Activity(id, time.time() - ago, agent=agent, may_commit=may_commit)
            self._activities[id] = activity
            self.save(activity, lease)
            return activity

    def save(self, activity: Activity, lease: float = LEASE, *, urgent: bool = True) -> None:
        if self._watched:
            end = min(activity.end, time.time() + lease)
            saved = {"names": list(activity.names), "end": end, "cut_off": end != activity.end}
            self._facts.put("activity", {activity.id: vars(activity) | saved}, urgent=urgent)

    def end(self, activity: Activity, *, only_named: bool = False) -> bool:
        """Whether a scan should follow, to find what it wrote or to clear it of what it did not."""
        with self.lock:
            activity.end, activity.only_named = time.time(), only_named
            if self._watched and (activity.names or not only_named):
                self._active_at = activity.end
                self.save(activity, urgent=bool(activity.agent))
                return True
            self._forget([activity.id])
            findings = (it for watched in self._watched.values() for it in watched.findings)
            return any(it.suspects(activity) for it in findings)

    def begin_code(self, owner: object, lease: float = LEASE) -> None:
        """The program's own code runs. However much of it does at once is one activity."""
        with self.lock:
            if not self._code_owners:
                if self._code.id in self._activities and self._code.end > time.time() - CLOCK_SLACK:
                    self._code.end = math.inf
                    self.save(self._code, lease)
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
    def running_code(self) -> Iterator[None]:
        self.begin_code(owner := object())
        try:
            yield
        finally:
            self.end_code(owner)

    def answer_returned(self) -> None:
        """What its caller does before it next waits is the program's own code too."""
        self.begin_code(owner := object(), lease=3 * _AFTER_ANSWER_SECONDS)
        asyncio.get_running_loop().call_later(_AFTER_ANSWER_SECONDS, self.end_code, owner)

    def renew(self) -> None:
        """To be called more often than `LEASE`."""
        with self.lock:
            for activity in self._activities.values():
                if activity.end == math.inf:
                    self.save(activity)
        self._facts.flush()

    def close(self, *, finished: bool) -> None:
        """Take in the run's last changes. It blocks."""
        with self.lock:
            for activity in list(self._activities.values()):
                if activity.end == math.inf:
                    self.end(activity)
            self._code_owners.clear()
        concurrent.futures.wait(self._prepared)
        for watched in list(self._watched.values()):
            if -math.inf < watched.scanned_at < self._active_at:
                self._scan(watched)
            with watched.in_use:  # A scan may be under way.
                pass
        if finished and self._watched:
            self._facts.put("sitting", {"finished": self.sitting})
        self._facts.flush()

    def _is_behind(self, root: str, moment: float) -> bool:
        active_at = math.inf if self._code_owners else self._active_at
        return self._watched[root].scanned_at < min(moment, active_at)

    def _may_have_changed(
        self, watched: _Watched, moment: float, only: Iterable[str] | None
    ) -> bool:
        with watched.in_use:
            began = time.time()
            if watched.scanned_at >= moment:  # Another caller has been quicker.
                return False
            if watched.scanned_at == -math.inf or watched.folder.may_have_changed(only):
                return True
            watched.scanned_at = began if only is None else watched.scanned_at
            return False

    def _enter(self, cwd: Path, names: tuple[str, ...]) -> Place:
        root = project_root(cwd)
        self.scan_once(str(root))
        folders = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]
        files = [
            str(folder / name) for folder in (*folders, codex_home(self._env)) for name in names
        ]
        instructions = tuple(dict.fromkeys([*files, *map(os.path.realpath, files)]))
        self.watch(str(root), instructions, time.time())
        return Place(str(root), instructions)

    def _watched_at(self, root: str) -> _Watched:
        if root not in self._watched:
            self._watched[root] = _Watched(Folder(Path(root), self.unwatched))
        return self._watched[root]

    def _scan(self, watched: _Watched) -> None:
        concurrent.futures.wait(self._prepared)
        with watched.in_use:
            with self.lock:
                watched.queued, began = None, time.time()
                bounded = [it for it in self._activities.values() if it.only_named]
            for activity in bounded:  # It may have written through a link.
                activity.names = sorted({*activity.names, *map(os.path.realpath, activity.names)})
            self._take_in(watched, watched.folder.scan(), began)
            self._reconsider(watched, began)
            watched.scanned_at = began
        with self.lock:
            oldest = min(it.folder.scanned_at or math.inf for it in self._watched.values())
            self._forget([id for id, it in self._activities.items() if it.end < oldest])

    def _take_in(self, watched: _Watched, found: list[Found], now: float) -> None:
        folder, root = watched.folder, str(watched.folder.root)
        news = {path: it for path, it in folder.known.items() if watched.saved.get(path) != it}
        watched.saved |= news
        with self.lock, self._facts.together():
            self.log.rewritten[root] = folder.rewritten.copy()
            if found:
                numbered = dict(enumerate(found, len(self.log.changes)))
                findings = Findings(root, now, numbered, list(self._activities.values()))
                watched.findings.append(findings)
                self._record(findings.attributed((), ()))
            files = {f"{root}\0{path}": [*it, path in folder.named] for path, it in news.items()}
            self._facts.put("file", files)
            self._facts.put("folder", {root: folder.scanned_at})

    def _reconsider(self, watched: _Watched, scanned_at: float) -> None:
        known = watched.folder.known
        with self.lock:
            activities = self._activities.values()
            ended = [it for it in activities if it.end < scanned_at]
            for it in watched.findings:
                if it.at < scanned_at:
                    same = {
                        one.path for one in it.found.values() if known[one.path][1] == one.after
                    }
                    self._record(it.attributed(ended, same))
            watched.findings = [
                it for it in watched.findings if not it.is_final(scanned_at, activities)
            ]

    def _record(self, changes: dict[int, Change]) -> None:
        for number, change in changes.items():
            if self.log.changes[number : number + 1] != [change]:
                self._facts.put("change", {f"{number:09}": change._asdict()})
                self.log.put(number, change)

    def _forget(self, ids: list[str]) -> None:
        gone = {id: None for id in ids if self._activities.pop(id, None)}
        if gone and self._watched:
            self._facts.put("activity", gone, urgent=False)

    def _load(self) -> None:
        sittings = self._facts.of("sitting")
        self.sitting: int = sittings.get("latest", 0) + 1
        self._finished: int = sittings.get("finished", 0)
        self._facts.put("sitting", {"latest": self.sitting}, urgent=False)
        for root, scanned_at in self._facts.of("folder").items():
            self._watched_at(root).folder.scanned_at = scanned_at
        for name, (signature, version, is_named) in self._facts.of("file").items():
            root, _, path = name.partition("\0")
            watched = self._watched_at(root)
            watched.folder.known[path] = watched.saved[path] = signature, version
            if is_named:
                watched.folder.named.add(path)
        for number, (_, change) in enumerate(sorted(self._facts.of("change").items())):
            self.log.put(number, Change(**change))
        for key, (used, confirmed) in self._facts.of("use").items():
            self.log.used[key] = set(used)
            if confirmed:
                self.log.confirmed[key] = confirmed
        self._activities = {id: Activity(**it) for id, it in self._facts.of("activity").items()}
        scanned_at = max((it.folder.scanned_at or 0 for it in self._watched.values()), default=0)
        self.unchecked = {
            it.agent
            for it in self._activities.values()
            if it.names and not it.cut_off and it.end > scanned_at
        }
        """The agents that may have written a file between a sitting's last scan and its death."""
