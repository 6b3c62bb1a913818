"""This module lets another process tell a live run that there is something new in its journal.

After it has written a command or a gate's answer, that process *rings*: it makes an empty file that
is named after the run. The run's process then lists one folder for all its runs, where it would
otherwise have to query each journal in turn.
"""

import contextlib
import os
from pathlib import Path

_FOLDER = "doorbell"


def ring(journal: Path) -> None:
    """Ring for the journal's run. Call this after the write, or the run may read too early."""
    folder = journal.parent / _FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / journal.stem).touch(0o600)


def rung(project_folder: Path) -> list[str]:
    """Return the ids of the runs for which somebody has rung."""
    try:
        return os.listdir(project_folder / _FOLDER)  # noqa: PTH208
    except OSError:
        return []


def silence(project_folder: Path, run_id: str) -> None:
    """Remove the run's ring. Call this before reading the journal, so that no ring is lost."""
    with contextlib.suppress(OSError):
        (project_folder / _FOLDER / run_id).unlink()
