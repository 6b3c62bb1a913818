"""This module inspects the files that an agent wrote, without following its symbolic links."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from cowo._folders import is_real_folder

_CACHE_FOLDERS = {
    "__pycache__",
    "node_modules",
    ".hypothesis",
    ".mypy_cache",
    ".nox",
    ".nyc_output",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".turbo",
}
# These names are matched only against paths that git ignores, so they never match source folders.
_BUILD_FOLDERS = (
    *("build", "_build", "dist", "out", "target", "bin", "obj", "coverage", "htmlcov"),
    *(".build", ".cache", ".eggs", ".gradle", ".next", ".nuxt", ".parcel-cache", ".svelte-kit"),
    *("*.egg-info", "cmake-build-*", "CMakeFiles", "dist-newstyle", ".dart_tool", ".zig-cache"),
)
_BUILD_FILES = (".a", ".class", ".d", ".dylib", ".gcda", ".gcno", ".map", ".mo", ".o", ".so")
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
_CACHE_FILES = (
    ".pyc",
    ".pyo",
    ".DS_Store",
    ".coverage",
    ".eslintcache",
    ".tsbuildinfo",
    "install-state.gz",
)


def is_inside(path: Path, top: Path) -> bool:
    """Return True if the folder of `path` is inside `top` once links are resolved."""
    return Path(os.path.realpath(path.parent)).is_relative_to(top)


def is_cache_folder(path: Path) -> bool:
    return path.name in _CACHE_FOLDERS or any(
        (path / marker).is_file() for marker in _CACHE_MARKERS
    )


def holds_work(path: Path) -> bool:
    """Return True if `path` is, or contains, anything other than caches and build output."""
    if not is_real_folder(path):
        return not path.name.endswith(_CACHE_FILES + _BUILD_FILES)
    if path.name == ".git" or os.path.lexists(path / ".git"):
        return True
    is_built = any(map(path.match, _BUILD_FOLDERS))
    return not (is_built or is_cache_folder(path)) and any(map(holds_work, path.iterdir()))


def signatures(top: Path, name: str) -> Iterator[tuple[str, int]]:
    """Yield the path and signature of `name` and of everything below it.

    A file's signature is its ctime, which every write changes. A folder's signature is 0.
    """
    path = top / name
    if not is_real_folder(path):
        yield name, path.lstat().st_ctime_ns
        return
    yield name, 0
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from signatures(top, f"{name}/{entry.name}")
            else:
                yield f"{name}/{entry.name}", entry.stat(follow_symlinks=False).st_ctime_ns


def wait_for_next_second() -> None:
    """Sleep until the clock reaches the next whole second.

    Git and Python's bytecode cache compare file times in whole seconds, so they can miss a second
    write within the same second.
    """
    time.sleep(1.02 - time.time() % 1)  # File times lag the clock by up to a tick.
