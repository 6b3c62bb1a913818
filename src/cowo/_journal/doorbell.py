"""How another process tells a live run that its journal has a command or a gate's answer.

It makes an empty file with the run's id as its name. The run's process then lists one folder for
all its runs, where it would otherwise have to ask each journal in turn.
"""

import contextlib
import os
from pathlib import Path

_FOLDER = "doorbell"


def ring(journal: Path) -> None:
    """Call it after the write, as the run takes the ring away before it reads."""
    folder = journal.parent / _FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / journal.stem).touch(0o600)


def rung(project_folder: Path) -> list[str]:
    """The ids of the runs that have been rung for."""
    try:
        return os.listdir(project_folder / _FOLDER)  # noqa: PTH208
    except OSError:
        return []


def silence(project_folder: Path, run_id: str) -> None:
    with contextlib.suppress(OSError):
        (project_folder / _FOLDER / run_id).unlink()
