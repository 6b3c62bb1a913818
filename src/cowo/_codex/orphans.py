"""Ending the commands that a server has left behind. Without /proc, none are found."""

import contextlib
import os
import signal
from pathlib import Path

MARK = "COWO_SERVER_ID"
"""A variable that every command inherits from its server."""

_PROC = Path("/proc")


def kill_all(mark: str) -> None:
    for process in _PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if _has_mark(process, mark):
                os.kill(int(process.name), signal.SIGKILL)


def kill_stray_sandboxes(mark: str) -> None:
    """A sandbox that is ended just as it starts has not yet arranged to die with its parent."""
    for process in _PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            lines = (process / "status").read_bytes().splitlines()
            status = {name: values for name, *values in map(bytes.split, lines)}
            is_sandbox_root = status.get(b"NSpid:", [])[1:][-1:] == [b"1"]
            parent = _PROC / status[b"PPid:"][0].decode()
            if is_sandbox_root and _has_mark(process, mark) and not _has_mark(parent, mark):
                os.kill(int(process.name), signal.SIGKILL)


def _has_mark(process: Path, mark: str) -> bool:
    try:
        return f"{MARK}={mark}".encode() in (process / "environ").read_bytes().split(b"\0")
    except OSError:
        return False
