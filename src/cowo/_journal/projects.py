"""This module finds the folder of COWO_HOME that holds a project's runs, even after a move.

A moved project is recognised by its *marks*: its inode and the exact times of some of its files.
"""

import contextlib
import json
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any, TypeVar

from cowo._folders import is_checkout, working_folder
from cowo._text import digest

T = TypeVar("T")

_DESCRIPTION = "project.json"
_MOST_MARKS = 64
_MARKS_TO_MATCH = 2


def project_root(start: Path | None = None) -> Path:
    """Return the git repository around `start` or the current folder, or else that folder."""
    here = start or working_folder()
    return next((folder for folder in (here, *here.parents) if is_checkout(folder)), here)


def project_folder(home: Path) -> Path:
    """Return the folder that holds the current project's journals and worktrees."""
    root = project_root()
    folder = home / "projects" / f"{root.name[:40]}-{digest(str(root))[:12]}"
    if not os.path.lexists(folder) and (former := _folder_before_a_move(folder.parent, root)):
        with contextlib.suppress(OSError):  # Another process may have renamed the folder first.
            former.rename(folder)
            describe_project(folder)
    return folder


def describe_project(folder: Path) -> None:
    """Store the current project's path and marks in `folder`."""
    root = project_root()
    draft = folder / f"{_DESCRIPTION}.{os.urandom(8).hex()}"
    try:
        draft.touch(0o600)
        draft.write_text(json.dumps({"root": str(root), "marks": sorted(_marks(root))}))
        draft.replace(folder / _DESCRIPTION)
    except OSError:  # No run needs this file, and the journal will report a full disk.
        draft.unlink(missing_ok=True)


def relocated(data: T, old: str, new: str, names: Container[str] | None = None) -> T:
    """Return text or JSON data with the paths in the folder `old` moved to the folder `new`.

    In prose, "/app/login" may be a URL's path. So if `names` is given, a path below `old` is moved
    only if its next part is one of those names.
    """
    if old == new or old == "/":
        return data

    def replace(found: re.Match[str]) -> str:
        return new if names is None or found[1] is None or found[1] in names else old

    def move(part: Any) -> Any:
        if isinstance(part, dict):
            return {move(name): move(value) for name, value in part.items()}
        if isinstance(part, list | tuple):
            return [move(item) for item in part]
        if isinstance(part, str) and old in part:
            if part == old:  # This case is common, and needs no regular expression.
                return new
            path = rf"(?<![\w.@-]){re.escape(old)}(?![\w-]|\.\w)(?=(?:/([\w.-]*[\w-]))?)"
            return re.sub(path, replace, part)
        return part

    moved: T = move(data)
    return moved


def names_in(folder: str) -> set[str]:
    with contextlib.suppress(OSError):
        return {path.name for path in Path(folder).iterdir()}
    return set()


def _folder_before_a_move(projects: Path, root: Path) -> Path | None:
    """Return the folder of runs that this project had at an earlier path, if there is one.

    A copy counts as another project, so the earlier path must no longer exist.
    """
    shared = {}
    marks = _marks(root)
    for path in projects.glob(f"*/{_DESCRIPTION}"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            described = json.loads(path.read_text())
            if not os.path.lexists(described["root"]):
                shared[path.parent] = len(marks.intersection(described["marks"]))
    best = max(shared, key=shared.__getitem__, default=None)
    return best if best and shared[best] >= _MARKS_TO_MATCH else None


def _marks(root: Path) -> set[str]:
    """Return the features of a project that a move keeps and a new checkout does not.

    The inode alone would not do, since the system soon gives a freed one to another folder.
    """
    marks = set()
    with contextlib.suppress(OSError):
        marks.add(f"inode {root.stat().st_ino}")
        files = [root / ".git/description", root / ".git/info/exclude", *sorted(root.iterdir())]
        for path in filter(os.path.isfile, files[:_MOST_MARKS]):
            # A time in whole seconds may come from an archive, and be the same in every copy.
            if (modified := path.stat().st_mtime_ns) % 10**9:
                marks.add(f"{path.name} {modified}")
    return marks
