"""Finding a project's `.env` files that hold a secret, to hide them from agents. All of it blocks.

A file counts if git ignores it, which is how a project says that it is private. Outside a
repository, the files in the folder itself count.
"""

import contextlib
import logging
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cowo._concurrency.shortages import patiently
from cowo._folders import is_checkout
from cowo._secrets import holds_secret
from cowo._text import printable

log = logging.getLogger("cowo")

_NAME = re.compile(r"(?!.*(example|sample|template))(\.env(rc|[._-].+)?|.+\.env)", re.IGNORECASE)
_LIST_IGNORED = "-c core.fsmonitor=false ls-files -z --others --ignored --exclude-standard"
_LEAST_SECONDS_KEPT = 5
# Git walks the whole tree, so the list is kept this many times as long as it took to make.
_KEPT_FOR_ITS_COST = 50
_MOST_BYTES = 1_000_000


@dataclass(slots=True)
class _Project:
    files: set[Path] = field(default_factory=set)
    """Every candidate that was ever listed, since an agent can edit .gitignore."""
    judged: set[Path] = field(default_factory=set)
    """The candidates near a working folder that were there when git was last asked."""
    expires: float = 0


_projects: dict[Path, _Project] = {}
_reported: set[Path] = set()
_lock = threading.Lock()


def find(folder: Path, env: Mapping[str, str]) -> list[Path]:
    """The files to hide in the project that `folder` is in, with links resolved."""
    upwards = [folder, *folder.parents]
    root = next(filter(is_checkout, upwards), None)
    candidates = nearby = set(_candidates_in(upwards[: upwards.index(root or folder) + 1]))
    if root:
        with _lock:
            project = _projects.setdefault(root, _Project())
            if (began := time.monotonic()) > project.expires or not nearby <= project.judged:
                ignored = _ignored(root, env)
                project.files |= nearby if ignored is None else ignored
                project.judged |= nearby
                cost = time.monotonic() - began
                project.expires = began + max(_LEAST_SECONDS_KEPT, cost * _KEPT_FOR_ITS_COST)
            candidates = set(project.files)
    return sorted({path.resolve() for path in candidates if _holds_secret(path)})


def report(hidden: Iterable[Path]) -> None:
    """Tell the user of each file once, as a test suite that loads it will now fail."""
    with _lock:
        new = sorted(set(hidden) - _reported)
        _reported.update(new)
    if new:
        log.warning(
            "Hidden from agents and their commands, for the secrets in it: %s. To allow one, "
            "name it in readable=[...] or Worktree(copy=[...]).",
            printable(", ".join(map(str, new))),
        )


def _ignored(root: Path, env: Mapping[str, str]) -> set[Path] | None:
    """The candidates that git ignores, and those at the top of an ignored folder.

    None if git cannot tell, as when it is missing or the repository is another user's.
    """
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
        return None
    names = os.fsdecode(listed).split("\0")
    files = {root / name for name in names if _NAME.fullmatch(name.rpartition("/")[2])}
    return files.union(_candidates_in(root / name for name in names if name.endswith("/")))


def _candidates_in(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        with contextlib.suppress(OSError):
            names = os.listdir(folder)  # noqa: PTH208 (a Path for each name would be slow)
            yield from (folder / name for name in names if "env" in name and _NAME.fullmatch(name))


def _holds_secret(path: Path) -> bool:
    try:
        if not path.is_file():  # A virtualenv is often called .env.
            return False
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError:
        return False
    # A key in a comment leaks like any other, and without its zeros UTF-16 reads as ASCII.
    for line in data.replace(b"\0", b"").decode(errors="replace").splitlines():
        name, _, value = line.partition("=")
        name = "".join(re.findall(r"[\w.-]+", name)[-1:])
        value = value.strip(" \t\"'")
        if value and holds_secret(name, value):
            return True
    return False
