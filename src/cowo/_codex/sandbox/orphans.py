"""Killing the commands that an app-server has left behind."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARK = "COWO_SERVER_ID"
"""The environment variable that marks a process as started by a given server."""


def kill_all(mark: str) -> None:
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if _has_mark(process, mark):
                process.kill()


def kill_stray_sandboxes(mark: str) -> None:
    """Kill the sandboxes that carry `mark` and have lost their parent.

    If bubblewrap is ended just as it starts, it has not yet arranged to die with its parent. Only
    Linux has this sandbox, and the process namespaces by which it is recognised.
    """
    import psutil

    for process in psutil.process_iter() if psutil.LINUX else ():
        with contextlib.suppress(psutil.Error, OSError):
            is_ours = _is_namespace_root(process.pid) and _has_mark(process, mark)
            if is_ours and not _has_mark(process.parent(), mark):
                process.kill()


def _is_namespace_root(pid: int) -> bool:
    lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    status = {name: values for name, *values in map(bytes.split, lines)}
    return status.get(b"NSpid:", [])[1:][-1:] == [b"1"]


def _has_mark(process: "psutil.Process | None", mark: str) -> bool:
    import psutil

    try:
        return process is not None and process.environ().get(MARK) == mark
    except (psutil.Error, OSError):
        return False
