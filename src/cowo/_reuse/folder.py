"""This module finds the files of a project that have changed. Its calls block.

A *scan* compares each file's version with the one that the last scan saw. In a repository git says
where to look, so the cost follows the changes and not the project's size.

A scan stays out of *unlisted* folders: those that git ignores and, outside git, those past a limit
on the number of files. A *survey* finds the changes in such a folder by their times alone. *Litter*
is an editor's own file or one of Python's caches.
"""

# This file uses os.path, since pathlib would cost several times as much as the system calls.
# ruff: noqa: PTH110, PTH112, PTH116, PTH118, PTH120

import contextlib
import hashlib
import itertools
import math
import operator
import os
import stat
import time
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cowo._errors import GitError
from cowo._reuse import survey
from cowo._reuse.gist import SANDBOX_PLACEHOLDERS
from cowo._reuse.repository import ABSENT, CLOCK_SLACK, Status, WatchedRepository
from cowo._text import digest

UNKNOWN = "unknown"
"""The version of a file whose content was not looked at."""
GIT_STATE = ".git"
"""A path that stands for the commit, the branches and what is staged."""
UNWATCHED = "(files that git failed to list)"
"""A made-up path that changes with every start of the run, for as long as git fails."""
IMPORTED_AT = time.time() - CLOCK_SLACK
"""The time at which this program started, as nearly as is known."""

_FOLDER = "folder"
_UNLISTED = "unlisted"
# These limits choose between two ways to find a change. None of them lets a change go unseen.
_MOST_LISTED_OUTSIDE_GIT = 10_000
_MOST_GLANCED_AT = 3000
_MOST_HASHED_AT_FIRST = 300
_LARGEST_HASHED_AT_FIRST = 256 << 10
_LARGEST_HASHED = 16 << 20
_CHANGED_AT = operator.attrgetter("st_ctime")
_IGNORED_OUTSIDE_GIT = {"__pycache__", "node_modules", "venv"}


class Found(NamedTuple):
    """A change whose cause is not known yet."""

    path: str
    """The path from the project's root, or the absolute path of a file outside the project."""
    before: str
    after: str
    at: float | None
    """The time of the change, or None if the file's own times do not tell."""
    ignored: bool
    """True if the file is of the kind that tools leave behind, such as one that git ignores."""
    by_git: bool = False
    """True if git can have made the change, since the file is now as the commit has it."""

    @property
    def may_be_folder(self) -> bool:
        return not {self.before, self.after}.isdisjoint([_FOLDER, _UNLISTED, UNKNOWN])


def absolute(root: str, path: str) -> str:
    return os.path.join(root, path)


class FolderScanner:
    """The files of one project, as the last scan saw them.

    A file's *signature* is a digest of its size and times. Its *version* is its id as a git blob
    or, if the file is not worth hashing, its signature.
    """

    def __init__(self, root: Path, cowos_folders: list[Path]) -> None:
        self.root = root
        self.repository = WatchedRepository(root)
        self.known: dict[str, tuple[str | None, str]] = {}
        """The signature and version of each path, from when it was last looked at."""
        self.named: set[str] = set()
        """The paths that scans cover only because an agent named them."""
        self.scanned_at: float | None = None
        self.rewritten: set[str] = set()
        """The files written since this program started, even with the same content."""
        self._differing: set[str] = set()
        """The paths that differed from the commit at the last scan."""
        self._started_at = math.inf
        self._ignored: set[str] = set()
        self._entries: list[bytes] | None = None
        """The paths whose times `may_have_changed` reads.

        The list is None until it is needed, and empty if there are too many paths.
        """
        self._unique_version = os.urandom(8).hex()
        self._cowos_folders = cowos_folders

    @property
    def state(self) -> str:
        """Return a digest of the commit and of all that differed from it at the last scan."""
        paths = sorted(itertools.filterfalse(survey.is_litter, self._differing))
        commit = self.known.get(GIT_STATE, self.known.get(UNWATCHED, (None, "")))[1].split()[:1]
        return digest(commit, [(path, self.known[path][1]) for path in paths])

    def scan(self) -> list[Found]:
        """Return what has changed since the last scan, even if another process made that one."""
        since = self.scanned_at
        now = time.time()
        self._started_at = min(self._started_at, max(since or now, IMPORTED_AT))
        status, states = self._status()
        ignored_before = self._ignored
        self._ignored = status.ignored
        self._entries = [] if UNWATCHED in states or self._entries == [] else None
        skipped = self._skipped
        listed = itertools.chain(status.tracked, status.untracked, status.ignored)
        top = str(self.root).rstrip("/")
        paths = {path for path in listed if not f"{top}/{path}/".startswith(skipped)}
        self._differing = paths.intersection([*status.uncommitted, *status.untracked])

        found = []
        for count, path in enumerate(sorted({*paths, *self.known, *states})):
            if path in (GIT_STATE, UNWATCHED):
                signature = None
                version = states.get(path, ABSENT)
                at = self.repository.moved_at() if path == GIT_STATE else None
            else:
                at_first = _LARGEST_HASHED_AT_FIRST if count < _MOST_HASHED_AT_FIRST else 0
                signature, version, at = self._look(path, _LARGEST_HASHED if since else at_first)
            before = self.known[path][1] if path in self.known else status.tracked.get(path, ABSENT)
            self.known[path] = signature, version
            if version != ABSENT and at and at >= self._started_at:
                self.rewritten.add(path)
            if since is not None and version != before:
                at = at if at and since - CLOCK_SLACK <= at <= time.time() else None
                is_ignored = self._is_ignored(path) or (not version and path in ignored_before)
                by_git = GIT_STATE in states and not (is_ignored or path in self._differing)
                is_ignored |= survey.is_litter(path) or path == GIT_STATE
                found.append(Found(path, before, version, at, is_ignored, by_git))
        self.scanned_at = now
        return found

    def watch(self, paths: Iterable[str], since: float) -> list[Found]:
        """Add these absolute paths to all later scans, and return any changes after `since`."""
        found = []
        for path in {self.relative(os.path.realpath(path)) for path in paths} - self.named:
            if not self._is_hidden(path):
                continue
            self.named.add(path)
            if path not in self.known:
                signature, version, at = self._look(path, _LARGEST_HASHED)
                self.known[path] = signature, version
                if version != ABSENT and at and at >= since:
                    found.append(Found(path, UNKNOWN, version, at, ignored=True))
        return found

    def unlisted(self, named: Iterable[str], *, sees_ignored: bool) -> set[str]:
        """Return the unlisted folders that some commands can have read.

        `named` holds the absolute paths that those commands named. `sees_ignored` says that they
        may also have read ignored files that they did not name.
        """
        folders = set(filter(self._is_hidden, map(self.relative, named)))
        if sees_ignored:
            folders |= self._ignored
            folders.update(filter(self._is_unlisted, self.known.copy()))
        paths = (absolute(str(self.root), path) for path in folders if not survey.is_litter(path))
        return {path for path in paths if os.path.isdir(path) and not self._is_skipped(path)}

    def survey(self, top: str, since: float, workflows_files: Container[str] = ()) -> list[Found]:
        """Return a change for each moment at which something in an unlisted folder changed."""
        is_ignored = self._is_ignored(self.relative(top))
        found: dict[tuple[int, bool, bool], Found] = {}
        changed = survey.changed_since(top, since, self._is_skipped, workflows_files)
        for path, at, is_folder in changed:
            change = Found(self.relative(path), UNKNOWN, UNKNOWN, at, is_ignored or is_folder)
            kind = is_folder, survey.is_rebuildable(change.path)
            found.setdefault((int(at / CLOCK_SLACK), *kind), change)
        return list(found.values())

    def times_of_ignored(self, since: float) -> list[float]:
        """Return the times after `since` at which ignored files and unlisted folders changed."""
        tops = self.unlisted((), sees_ignored=True)
        times = [found.at for top in tops for found in self.survey(top, since)]
        files = itertools.filterfalse(survey.is_litter, self._ignored)
        times += [at for signature, _, at in (self._look(path, 0) for path in files) if signature]
        return sorted({at for at in times if at and at > since})

    def may_have_changed(self, only: Iterable[str] | None) -> bool:
        """Return False if file times show, without git, that a scan would find nothing.

        If `only` is given, changes to any other files do not matter.
        """
        since = (self.scanned_at or 0) - CLOCK_SLACK
        try:
            if only is not None and not any(map(os.path.isdir, only := list(only))):
                return any(_touched_at(path) >= since for path in only)
            if self._entries is None:
                entries = list(itertools.islice(self._covered(), _MOST_GLANCED_AT))
                is_whole = len(entries) < _MOST_GLANCED_AT
                self._entries = list(map(os.fsencode, entries)) if is_whole else []
            latest = max(map(_CHANGED_AT, map(os.lstat, self._entries)), default=math.inf)
        except OSError:
            return True
        return latest >= since or any(
            self._look(path, _LARGEST_HASHED)[:2] != self.known[path] for path in self.named
        )

    def watches_file(self, path: str) -> bool:
        """Return True if a scan would find any change to what is read at this absolute path."""
        if os.path.realpath(path) != path or os.path.isdir(path) or "/.git/" in path:
            return False
        is_hidden = self._is_hidden(self.relative(path)) or self._is_skipped(path)
        return not is_hidden or self.relative(path) in self.named

    def is_passed_over(self, folder: str) -> bool:
        """Return True if a scan stays out of this folder, given by its absolute path."""
        path = self.relative(folder)
        is_ignored = folder.endswith("/.git") or path in self._ignored
        return is_ignored or self._is_unlisted(path) or self._is_skipped(folder)

    def relative(self, path: str) -> str:
        return (
            "." if path == str(self.root) else path.removeprefix(str(self.root).rstrip("/") + "/")
        )

    @property
    def _skipped(self) -> tuple[str, ...]:
        folders = (f"{folder}/" for folder in (*self._cowos_folders, "/dev", "/proc", "/sys"))
        return tuple(folder for folder in folders if not f"{self.root}/".startswith(folder))

    def _is_skipped(self, path: str) -> bool:
        return f"{path}/".startswith(self._skipped)

    def _is_hidden(self, path: str) -> bool:
        """Return True if a scan passes over this path for as long as no command has named it."""
        full = absolute(str(self.root), path)
        # Neither /tmp nor a folder above the project, as in `ls ..`, is watched as an input.
        if self._is_skipped(full) or self.root.is_relative_to(full) or full == "/tmp":
            return False
        is_unlisted = any(map(self._is_unlisted, from_the_top(path)))
        return is_unlisted or self._is_ignored(path) or path in self.repository.passed_over

    def _is_unlisted(self, path: str) -> bool:
        return path in self.known and self.known[path][1] == _UNLISTED

    def _is_ignored(self, path: str) -> bool:
        return path[0] == "/" or not self._ignored.isdisjoint(from_the_top(path))

    def _covered(self) -> Iterator[str]:
        """Yield the paths whose times show any change that a scan finds, except in `named`."""
        yield from map(str, self.repository.own_files())
        yield str(self.root)
        for folder, subfolders, names in os.walk(self.root):
            yield from (f"{folder}/{name}" for name in (*subfolders, *names))
            subfolders[:] = [
                name for name in subfolders if not self.is_passed_over(f"{folder}/{name}")
            ]

    def _status(self) -> tuple[Status, dict[str, str]]:
        """Return the paths to look at, and the version of `GIT_STATE` or `UNWATCHED`."""
        try:
            status = self.repository.status(self.known.get(GIT_STATE, (None, ABSENT))[1])
        except GitError:
            return Status(), {UNWATCHED: self._unique_version}
        for folder in status.not_listed:
            status.untracked += self._walk(folder, status.ignored)
        return status, {GIT_STATE: status.state} if status.state else {}

    def _walk(self, top: str, ignored: set[str]) -> Iterator[str]:
        """Yield the files of a folder that git does not list, those nearest its top first."""
        folders = [top]
        count = 0
        for folder in folders:
            if self.scanned_at is None and count > _MOST_LISTED_OUTSIDE_GIT:
                self.known[folder] = None, _UNLISTED
            if self._is_unlisted(folder):
                continue
            with contextlib.suppress(OSError), os.scandir(self.root / folder) as entries:
                for entry in entries:
                    count += 1
                    path = os.path.normpath(f"{folder}/{entry.name}")
                    if entry.name[0] == "." or entry.name in _IGNORED_OUTSIDE_GIT:
                        ignored.update(() if entry.name in SANDBOX_PLACEHOLDERS else [path])
                    elif not entry.is_dir(follow_symlinks=False):
                        yield path
                    elif not self._is_skipped(str(self.root / path)):
                        folders.append(path)

    def _look(self, path: str, largest_hashed: int) -> tuple[str | None, str, float | None]:
        """Return the path's signature and version, and when it last changed."""
        full = os.path.join(self.root, path)
        try:
            info = os.lstat(full)
            if stat.S_ISDIR(info.st_mode):
                return None, _UNLISTED if self._is_unlisted(path) else _FOLDER, info.st_ctime
            signature = digest(info.st_size, info.st_mtime_ns, info.st_ctime_ns)[:12]
            if path in self.known and self.known[path][0] == signature:
                return signature, self.known[path][1], info.st_ctime
            if info.st_size > largest_hashed:
                return signature, signature, info.st_ctime
            file = Path(full)
            content = file.read_bytes() if stat.S_ISREG(info.st_mode) else bytes(file.readlink())
        except OSError:
            return None, ABSENT, os.stat(_nearest(os.path.dirname(full))).st_mtime
        version = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        # A second write in the same tick of the clock would leave the signature as it is.
        settled = info.st_ctime < time.time() - CLOCK_SLACK
        return signature if settled else None, version.hexdigest(), info.st_ctime


def any_changed(paths: Iterable[str], since: float) -> bool:
    """Return True if any of these absolute paths is a file that has changed after `since`."""
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.stat(path)
            if stat.S_ISREG(info.st_mode) and info.st_ctime >= since - CLOCK_SLACK:
                return True
    return False


def _nearest(path: str) -> str:
    """Return the path, or else the nearest folder above it that exists."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _touched_at(path: str) -> float:
    nearest = _nearest(path)
    return max(os.stat(nearest).st_ctime, os.lstat(nearest).st_ctime)


def from_the_top(path: str) -> Iterator[str]:
    """Yield each folder on the way to a path, and then the path."""
    return itertools.accumulate(path.split("/"), "{}/{}".format)
