"""Finding which files of a folder have changed since the last look. All of it blocks.

In a repository git says where to look, so the cost follows the changes and not the project's size.
"""

# pathlib costs several times as much as the look at the disk itself.
# ruff: noqa: PTH110, PTH112, PTH116, PTH118, PTH120

import contextlib
import functools
import hashlib
import itertools
import math
import operator
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cowo._errors import GitError
from cowo._journal.projects import is_checkout
from cowo._text import digest

if TYPE_CHECKING:
    from cowo._git._command import Git

ABSENT = ""
GIT_STATE = ".git"
"""Stands for the commit, the branches and what is staged."""
UNWATCHED = "(more files than cowo watches)"
CLOCK_SLACK = 0.02
"""How far a file's time may lag behind the clock."""

IMPORTED_AT = time.time() - CLOCK_SLACK
_MOST_WALKED = 5000
_MOST_IN_NAMED_FOLDER = 1000
_MOST_GLANCED_AT = 3000  # Past this, `git status` is as quick.
_MOST_HASHED_AT_FIRST = 300
_LARGEST_HASHED_AT_FIRST = 256 << 10
_LARGEST_HASHED = 16 << 20
_COWOS_BRANCHES = " refs/heads/cowo", " refs/cowo/"
_CHANGED_AT = operator.attrgetter("st_ctime")
# Codex's sandbox leaves empty folders with these names while a command runs.
_PLACEHOLDERS = {".git", ".codex", ".agents", ".aws"}
_NOT_WALKED = {"__pycache__", "node_modules", "venv"}


class Found(NamedTuple):
    path: str
    """From the folder's root, or absolute if it lies outside."""
    before: str
    after: str
    at: float | None
    """When it changed, if its file says."""
    ignored: bool
    """Whether it is of the kind that tools leave behind."""


class _Listing(NamedTuple):
    paths: dict[str, str]
    """Where to look, with the version to assume for a path that has never been looked at."""
    untracked: list[str]
    ignored: set[str]
    states: dict[str, str]
    """The versions of what is no file."""


class Folder:
    """A file's version is its id as a git blob, or a digest of its size and times."""

    def __init__(self, root: Path, skipped: list[Path]) -> None:
        self.root = root
        self.known: dict[str, tuple[str | None, str]] = {}
        """For each path, a digest of its size and times when it was last read, and its version."""
        self.named: set[str] = set()
        """Paths that a scan would pass over, had no agent named them."""
        self.scanned_at: float | None = None
        self.rewritten: set[str] = set()
        """What this program may have written since it started, even with the same content."""
        self._started_at = math.inf
        self._ignored: set[str] = set()
        self._entries: list[bytes] | None = None
        """All that the last scan covered, once that is asked for. Empty if it is too much."""
        self._last_branches: tuple[float, list[str]] = -math.inf, []
        self._anything = os.urandom(8).hex()
        """The version of what cannot be watched: every start of the run finds it changed."""
        self._cowos_folders = skipped

    def prepare(self) -> None:
        """Do the part of a first scan that need not wait for its moment."""
        if is_checkout(self.root):
            with contextlib.suppress(GitError):
                self._branches(), self._skipped_by_git

    def scan(self) -> list[Found]:
        """What has changed since the last scan, even one by another process."""
        since, now = self.scanned_at, time.time()
        self._started_at = min(self._started_at, max(since or now, IMPORTED_AT))
        listing = self._list()
        ignored_before, self._ignored, found = self._ignored, listing.ignored, []
        self._entries = [] if UNWATCHED in listing.states or self._entries == [] else None
        for count, path in enumerate(sorted({*listing.paths, *self.known, *listing.states})):
            if path in (GIT_STATE, UNWATCHED):
                signature, version = None, listing.states.get(path, ABSENT)
                at = self._git_moved_at() if path == GIT_STATE else None
            else:
                at_first = _LARGEST_HASHED_AT_FIRST if count < _MOST_HASHED_AT_FIRST else 0
                signature, version, at = self._look(path, _LARGEST_HASHED if since else at_first)
            before = self.known[path][1] if path in self.known else listing.paths.get(path, ABSENT)
            self.known[path] = signature, version
            if version != ABSENT and at and at >= self._started_at:
                self.rewritten.add(path)
            if since is not None and version != before:
                at = at if at and since - CLOCK_SLACK <= at <= time.time() else None
                is_ignored = self._is_ignored(path) or (not version and path in ignored_before)
                found.append(Found(path, before, version, at, is_ignored))
        self.scanned_at = now
        return found

    def watch(self, paths: Iterable[str], since: float) -> list[Found]:
        """Have scans cover these absolute paths. Returns those that changed after `since`."""
        found = []
        for path in {self.relative(os.path.realpath(path)) for path in paths} - self.named:
            is_hidden = self._is_ignored(path) or path in self._skipped_by_git
            if not is_hidden or f"{self.root / path}/".startswith(self._skipped):
                continue
            if self.root.is_relative_to(self.root / path):  # As in `ls ..`: it holds everything.
                continue
            self.named.add(path)
            if path not in self.known or self.known[path][1] == "folder":
                signature, version, at = self._look(path, _LARGEST_HASHED)
                self.known[path] = signature, version
                if version != ABSENT and at and at >= since:
                    found.append(Found(path, "unknown", version, at, ignored=True))
        return found

    def may_have_changed(self, only: Iterable[str] | None) -> bool:
        """Since this process's last scan, and judging by times alone. It starts no git."""
        since = (self.scanned_at or 0) - CLOCK_SLACK
        try:
            if only is not None and not any(map(os.path.isdir, only := list(only))):
                return any(_touched_at(path) >= since for path in only)
            if self._entries is None:
                entries = list(itertools.islice(self._covered(), _MOST_GLANCED_AT))
                self._entries = list(map(os.fsencode, entries)) * (len(entries) < _MOST_GLANCED_AT)
            latest = max(map(_CHANGED_AT, map(os.lstat, self._entries)), default=math.inf)
        except OSError:
            return True
        return latest >= since or any(
            self._look(path, _LARGEST_HASHED)[:2] != self.known[path] for path in self.named
        )

    def watches_file(self, path: str) -> bool:
        """Whether a scan finds any change in what reading this absolute path gives."""
        if os.path.realpath(path) != path or os.path.isdir(path) or "/.git/" in path:
            return False
        is_hidden = self._is_ignored(self.relative(path)) or path.startswith(self._skipped)
        return not is_hidden or self.relative(path) in self.named

    def is_passed_over(self, folder: str) -> bool:
        """Whether a scan stays out of this folder, given by its absolute path."""
        is_ignored = folder.endswith("/.git") or self.relative(folder) in self._ignored
        return is_ignored or f"{folder}/" in self._skipped

    def relative(self, path: str) -> str:
        return (
            "." if path == str(self.root) else path.removeprefix(str(self.root).rstrip("/") + "/")
        )

    @property
    def _skipped(self) -> tuple[str, ...]:
        folders = (f"{it}/" for it in (*self._cowos_folders, "/dev", "/proc", "/sys"))
        return tuple(it for it in folders if not f"{self.root}/".startswith(it))

    def _is_ignored(self, path: str) -> bool:
        above = itertools.accumulate(path.split("/"), "{}/{}".format)
        return path[0] == "/" or not self._ignored.isdisjoint(above)

    def _covered(self) -> Iterator[str]:
        """Whatever a scan could find changes the time of one of these, or of a named path."""
        if is_checkout(self.root):
            yield from map(str, (self.root / ".git").iterdir())  # It fails in a linked worktree.
            yield from map(str, (self.root / ".git/info").glob("*"))
            yield from map(str, self._folders_of_refs())
        yield str(self.root)
        for folder, subfolders, names in os.walk(self.root):
            yield from (f"{folder}/{name}" for name in (*subfolders, *names))
            subfolders[:] = [it for it in subfolders if not self.is_passed_over(f"{folder}/{it}")]

    def _list(self) -> _Listing:
        listing = _Listing({}, [], set(), {})
        try:
            unlisted = self._ask_git(listing) if is_checkout(self.root) else ["."]
        except GitError:
            listing.states[UNWATCHED], unlisted = self._anything, []
        walked = itertools.chain(
            listing.untracked, *(self._walk(folder, listing.ignored) for folder in unlisted)
        )
        for path in itertools.islice(walked, _MOST_WALKED):
            listing.paths.setdefault(path, ABSENT)
        if next(walked, None):
            listing.states[UNWATCHED] = self._anything
        listing.paths.update(dict.fromkeys(listing.ignored, ABSENT))
        skipped = self._skipped
        for path in list(listing.paths):
            if f"{self.root}/{path}/".startswith(skipped):
                del listing.paths[path]
        return listing

    def _ask_git(self, listing: _Listing) -> list[str]:
        """Returns the repositories inside this one, in which an agent may have set git up."""
        git = self.git
        head, staged, inner = "", [], _submodules(self.root)
        options = (
            "--branch --no-ahead-behind --no-renames --ignore-submodules=all --ignored=matching"
        )
        for entry in git.entries("status", "--porcelain=v2", "-z", "-uall", *options.split()):
            if entry.startswith("# branch.oid "):
                head = entry.split()[2]
            elif entry[0] == "!":
                listing.ignored.add(entry[2:].rstrip("/"))
            elif entry[0] == "?" and entry.endswith("/"):
                inner.append(entry[2:-1])
            elif entry[0] == "?":
                listing.untracked.append(entry[2:])
            elif entry[0] in "1u":
                *fields, path = entry.split(" ", 8 if entry[0] == "1" else 10)
                listing.paths[path] = _blob(fields[6])
                staged += [path, fields[7]] if fields[1][0] != "." else []

        listing.states[GIT_STATE] = f"{head} {digest(staged, self._branches())}"
        earlier = self.known.get(GIT_STATE, (None, head))[1].partition(" ")[0]
        if earlier != head and earlier.isalnum() and head.isalnum():
            moved = git.entries("diff-tree", "-r", "-z", "--ignore-submodules", earlier, head, "--")
            for about, path in zip(moved[::2], moved[1::2], strict=True):
                listing.paths[path] = _blob(about.split()[2])
        return inner

    @functools.cached_property
    def git(self) -> "Git":
        """A filter may be a script that an agent has edited, and this is outside the sandbox."""
        from cowo._git._command import Git

        query = "config", "-z", "--name-only", "--get-regexp", r"^filter\."
        names = os.fsdecode(Git(self.root).run(*query, ok=(0, 1)).stdout).split("\0")[:-1]
        return Git(self.root, config={**dict.fromkeys(names, ""), "protocol.allow": "never"})

    @functools.cached_property
    def _skipped_by_git(self) -> set[str]:
        """Tracked files that are marked skip-worktree or assume-unchanged."""
        with contextlib.suppress(GitError):
            entries = self.git.entries("ls-files", "-z", "-v") if is_checkout(self.root) else []
            return {entry[2:] for entry in entries if entry[0] != "H"}
        return set()

    def _branches(self) -> list[str]:
        listed_at, branches = self._last_branches
        if (self._git_moved_at() or math.inf) >= listed_at - CLOCK_SLACK:
            listed_at = time.time()
            lines = self.git("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)")
            branches = [it for it in lines.splitlines() if not it.startswith(_COWOS_BRANCHES)]
            self._last_branches = listed_at, branches
        return branches

    def _folders_of_refs(self) -> Iterator[Path]:
        git_dir = self.root / ".git"
        for folder, _, _ in os.walk(git_dir / "refs"):
            if "/cowo" not in folder.removeprefix(str(git_dir)):
                yield Path(folder)

    def _git_moved_at(self) -> float | None:
        names = "HEAD", "index", "packed-refs", "reftable"
        parts = [*(self.root / ".git" / name for name in names), *self._folders_of_refs()]
        return max((part.stat().st_mtime for part in parts if os.path.lexists(part)), default=None)

    def _walk(self, top: str, ignored: set[str]) -> Iterator[str]:
        skipped = self._skipped
        for folder, subfolders, names in os.walk(self.root / top):
            here = self.relative(folder)
            paths = {name: os.path.normpath(f"{here}/{name}") for name in (*subfolders, *names)}
            passed_over = {name for name in paths if name[0] == "." or name in _NOT_WALKED}
            ignored.update(paths[name] for name in passed_over - _PLACEHOLDERS)
            subfolders[:] = [
                name
                for name in subfolders
                if name not in passed_over and f"{Path(folder, name)}/" not in skipped
            ]
            yield from (paths[name] for name in names if name not in passed_over)

    def _look(self, path: str, largest_hashed: int) -> tuple[str | None, str, float | None]:
        """The path's signature and version, and when it last changed."""
        full = os.path.join(self.root, path)
        try:
            info = os.lstat(full)
            if stat.S_ISDIR(info.st_mode):
                return None, *(
                    _survey(Path(full)) if path in self.named else ("folder", info.st_ctime)
                )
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


def _nearest(path: str) -> str:
    """The path, or else the nearest folder above it that exists."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _touched_at(path: str) -> float:
    nearest = _nearest(path)
    return max(os.stat(nearest).st_ctime, os.lstat(nearest).st_ctime)


def _submodules(root: Path) -> list[str]:
    listed = root / ".gitmodules"
    text = listed.read_text(errors="replace") if listed.is_file() else ""
    return re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", text)


def _blob(object_id: str) -> str:
    return object_id if object_id.strip("0") else ABSENT


def _survey(top: Path) -> tuple[str, float]:
    """A version for a whole folder, from the entries nearest its top, and its latest change."""
    pending, latest = deque([str(top)]), top.stat().st_mtime
    seen: dict[str, tuple[int, int]] = {}
    while pending and len(seen) < _MOST_IN_NAMED_FOLDER:
        for entry in sorted(os.scandir(pending.popleft()), key=lambda entry: entry.name):
            if entry.name == "__pycache__":
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            info = entry.stat(follow_symlinks=False)
            seen[entry.path.removeprefix(str(top))] = info.st_size, info.st_mtime_ns
            latest = max(latest, info.st_ctime)
    return digest(seen), latest
