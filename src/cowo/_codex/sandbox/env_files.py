"""Finding a project's `.env` files that hold a secret, to hide them from agents.

A *candidate* is a file that is named like a `.env` file and that git ignores, which is how a
project says that it is private. Outside a repository, every such file directly in the folder is a
candidate. All functions here block.
"""

import contextlib
import functools
import logging
import math
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cowo._concurrency.shortages import patiently
from cowo._folders import is_checkout
from cowo._secrets import holds_secret
from cowo._text import printable

log = logging.getLogger("cowo")

_NAME = re.compile(r"(?!.*(example|sample|template))(\.env(rc|[._-].+)?|.+\.env)", re.IGNORECASE)
_LIST_IGNORED = "-c core.fsmonitor=false ls-files -z --others --ignored --exclude-standard"
_SUBMODULE = re.compile(r'^\s*path\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)
_NOT_THE_USERS_OWN = {".git", "node_modules", "site-packages", "__pycache__"}
_MOST_DEEP_FOLDERS = 1000
_MOST_BYTES = 1_000_000


class _Project:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._listed_at = -math.inf
        self._files: frozenset[Path] = frozenset()
        """Every candidate that was ever listed. All are kept, as an agent can edit .gitignore."""

    def candidates(self, env: Mapping[str, str]) -> frozenset[Path]:
        """Return the current candidates. Callers that ask before a listing begins share it."""
        asked_at = time.monotonic()
        with self._lock:
            if self._listed_at <= asked_at:
                began = time.monotonic()
                self._files = self._files.union(_ignored(self._root, env))
                self._listed_at = began
            return self._files


_projects: dict[Path, _Project] = {}
_reported: set[Path] = set()
_reporting = threading.Lock()


def find(folders: Iterable[Path], env: Mapping[str, str]) -> list[Path]:
    """Return the files to hide in the projects that `folders` are in, with links resolved."""
    roots = {
        next(filter(is_checkout, (folder, *folder.parents)), None) or folder for folder in folders
    }
    candidates: set[Path] = set()
    for root in sorted(roots):
        if is_checkout(root):
            # A project that lies inside another one decides about its own files.
            candidates = {path for path in candidates if not path.is_relative_to(root)}
            candidates |= _projects.setdefault(root, _Project(root)).candidates(env)
        else:
            candidates.update(_candidates_in([root], most_deep_folders=0))
    return sorted({path.resolve() for path in candidates if _holds_secret(path)})


def report(hidden: Iterable[Path]) -> None:
    """Warn once about each hidden file, because a test suite that loads it will now fail."""
    with _reporting:
        new = sorted(set(hidden) - _reported)
        _reported.update(new)
    if new:
        log.warning(
            "Hidden from agents and their commands, for the secrets in it: %s. To allow one, "
            "name it in readable=[...] or Worktree(copy=[...]).",
            printable(", ".join(map(str, new))),
        )


def _ignored(root: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the candidates that git ignores, in a checkout and its submodules."""
    command = ["git", *_LIST_IGNORED.split(), "--directory"]
    own_env = {
        name: env[name] for name in env.keys() - {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}
    }
    try:
        listed = patiently(
            lambda: subprocess.check_output(
                command, cwd=root, env=own_env, stderr=subprocess.DEVNULL, start_new_session=True
            )
        )
    except (OSError, subprocess.CalledProcessError):
        # Git is missing, or the repository is another user's, so any file may be private.
        yield from _candidates_in([root], _MOST_DEEP_FOLDERS)
        return
    names = os.fsdecode(listed).split("\0")
    yield from (root / name for name in names if _NAME.fullmatch(name.rpartition("/")[2]))
    folders = [root / name for name in names if name.endswith("/")]
    yield from _candidates_in(
        (folder for folder in folders if folder.name not in _NOT_THE_USERS_OWN), _MOST_DEEP_FOLDERS
    )
    for name in _SUBMODULE.findall(_text_of(root / ".gitmodules")):
        submodule = Path(os.path.realpath(root / name))
        if root.resolve() in submodule.parents and is_checkout(submodule):
            yield from _ignored(submodule, env)


def _candidates_in(folders: Iterable[Path], most_deep_folders: int) -> Iterator[Path]:
    """Yield the candidates in `folders` and in a limited number of subfolders, nearest first."""
    queue = list(map(str, folders))
    most_folders = len(queue) + most_deep_folders
    for folder in queue:
        with contextlib.suppress(OSError):
            files, subfolders = _contents(folder, os.stat(folder).st_ctime_ns)  # noqa: PTH116
            queue += subfolders[: most_folders - len(queue)]
            yield from files


@functools.lru_cache(maxsize=4 * _MOST_DEEP_FOLDERS)
def _contents(folder: str, _changed_at: int) -> tuple[list[Path], list[str]]:
    """Return a folder's candidates and subfolders.

    `_changed_at` is only part of the cache key, so that a changed folder is listed again.
    """
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if entry.name not in _NOT_THE_USERS_OWN]
    files = [Path(entry) for entry in entries if _NAME.fullmatch(entry.name)]
    subfolders = sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
    return files, subfolders[:_MOST_DEEP_FOLDERS]


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():  # A virtualenv is often called .env.
            with path.open("rb") as file:
                # Removing the zero bytes makes a UTF-16 file readable as ASCII.
                return file.read(_MOST_BYTES).replace(b"\0", b"").decode(errors="replace")
    return ""


def _holds_secret(path: Path) -> bool:
    # A key in a comment leaks like any other, and some loaders take `NAME: value` too.
    for line in _text_of(path).splitlines():
        for name, _, value in (line.partition("="), line.partition(": ")):
            name = "".join(re.findall(r"[\w.-]+", name)[-1:])
            value = value.strip(" \t\"',")
            if value and holds_secret(name, value):
                return True
    return False
