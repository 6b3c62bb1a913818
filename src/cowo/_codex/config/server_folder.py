"""The folder in COWO_HOME that is private to one app-server, and is removed when that ends.

The folder holds the hooks' pipes, codex's databases and links to the agents' scratch folders. All
methods block.
"""

import contextlib
import fcntl
import tempfile
from pathlib import Path
from typing import BinaryIO

from cowo._folders import remove

SCRATCH_PREFIX = "cowo-scratch-"


class ServerFolder:
    def __init__(self, cowo_home: Path) -> None:
        self.path: Path | None = None
        """The folder, or None if it could not be made or has been removed."""
        self.problem = ""
        """The reason why the folder could not be made."""
        self._lock: BinaryIO | None = None
        parent = cowo_home / "servers"
        try:
            cowo_home.mkdir(mode=0o700, parents=True, exist_ok=True)
            parent.mkdir(mode=0o700, exist_ok=True)
            # This lock keeps another process from taking the new folder for an abandoned one.
            with _locked(parent, wait=True):
                _remove_abandoned(parent)
                path = Path(tempfile.mkdtemp(prefix="", dir=parent)).resolve()
                self._lock = _locked(path, wait=False)
                self.path = path
        except OSError as error:
            self.problem = f"nothing can be written in {parent} ({error.strerror})"

    def remove(self) -> None:
        path = self.path
        self.path = None
        if path and self._lock:
            with self._lock, contextlib.suppress(OSError):  # A later server removes the rest.
                _remove_with_scratch(path)


def _locked(folder: Path, *, wait: bool) -> BinaryIO:
    """Lock the folder, and return a file that holds the lock until it is closed."""
    (folder / "lock").touch(0o600)
    lock = (folder / "lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        lock.close()
        raise
    return lock


def _remove_abandoned(parent: Path) -> None:
    """Remove the folders of processes that were killed."""
    for folder in filter(Path.is_dir, parent.iterdir()):
        with contextlib.suppress(OSError), _locked(folder, wait=False):
            _remove_with_scratch(folder)


def _remove_with_scratch(folder: Path) -> None:
    for link in folder.glob(f"{SCRATCH_PREFIX}*"):
        remove(link.readlink())
    remove(folder)
