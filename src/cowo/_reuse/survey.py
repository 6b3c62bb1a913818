"""This module finds changes by their times alone, in folders whose files are not listed one by one.

The system sets a file's *ctime* at every change, and no program can set it back. So an ignored
folder of any size needs no record of how it was before, and costs nothing until a resume asks.
"""

import contextlib
import os
import re
from collections.abc import Callable, Container, Iterator

_LITTER = re.compile(
    r"(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.idea|\.vscode|\.DS_Store)(/|$)|\.sw[op]$|~$"
)
_BUILT = re.compile(
    r"(^|/)(build|dist|target|htmlcov|coverage(\.\w+)?|node_modules|\.?venv|[^/]*\.egg-info"
    r"|\.(coverage[^/]*|[^/]*cache|hypothesis|tox|nox|gradle|next|nyc_output))(/|$)"
    r"|\.(pyc|o|class|tsbuildinfo)$"
)


def is_rebuildable(path: str) -> bool:
    """Return True if an ignored path has a usual name of a cache, a build or a coverage report."""
    return is_litter(path) or bool(_BUILT.search(path))


def is_litter(path: str) -> bool:
    """Return True for an editor's own file, or a cache that changes no program's result."""
    return bool(_LITTER.search(path))


def changed_since(
    top: str, since: float, is_skipped: Callable[[str], bool], workflows_files: Container[str]
) -> Iterator[tuple[str, float, bool]]:
    """Yield each path under `top` that changed after `since`, its time, and if it is a folder.

    Editors' files, caches and `workflows_files`, the workflow's script and logs, are left out.
    """
    pending = [top]
    while pending:
        folder = pending.pop()
        littered_at = 0.0
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    at = entry.stat(follow_symlinks=False).st_ctime
                    if entry.name == "__pycache__" or entry.path in workflows_files:
                        littered_at = max(littered_at, at)
                    elif entry.is_dir(follow_symlinks=False):
                        if not (is_litter(entry.name) or is_skipped(entry.path)):
                            pending.append(entry.path)
                    elif at > since and not (is_litter(entry.name) or is_skipped(entry.path)):
                        yield entry.path, at, False
            # Only the folder's own time shows that a file was removed. But that time also moves
            # when Python makes its cache, the workflow starts a log, or its script is saved.
            if (at := os.lstat(folder).st_ctime) > max(since, littered_at):
                yield folder, at, True
