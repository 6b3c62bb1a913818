"""This module makes a copy of a repository in which the run's own edits are undone.

A search or a test run that came before those edits can be repeated there, and then differs only by
what has changed outside the run. A file's *version* is its id as a git blob.
"""

import concurrent.futures
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from cowo._concurrency.bridges import result_of, start_thread, uncancellable_future
from cowo._errors import GitError
from cowo._folders import is_real_folder
from cowo._reuse.folder import GIT_STATE, FolderScanner
from cowo._reuse.repository import ABSENT

_MOST_BYTES = 1 << 30


class UneditedCopy:
    """A copy of `folder` at `path`, which is made on first use and serves one user at a time."""

    def __init__(self, folder: FolderScanner, path: Path) -> None:
        self._folder = folder
        self._path = path
        self._versions: dict[str, str] | None = None
        """The copy's version of each file that has ever changed, or None before it is made."""
        self._has_failed = False
        self._turns: list[concurrent.futures.Future[None]] = []
        """The queue of users, who may be on different loops. Each future ends when its user leaves.
        """

    @contextlib.asynccontextmanager
    async def holding(self, versions: Mapping[str, str]) -> AsyncIterator[str | None]:
        """Put these versions of files in the copy, and yield its path, or None if that failed.

        A file whose version git does not have stays as it is in the project.
        """
        turn: concurrent.futures.Future[None] = uncancellable_future()
        self._turns.append(turn)
        turn.add_done_callback(self._turns.remove)
        work = None
        try:
            queue = self._turns.copy()
            for earlier in queue[: queue.index(turn)]:
                await result_of(earlier)
            work = start_thread(self._set, versions)
            await result_of(work)
            yield None if self._has_failed else str(self._path)
        finally:
            if work:  # If this caller was cancelled, the thread may still be writing the copy.
                work.add_done_callback(lambda _: turn.set_result(None))
            else:
                turn.set_result(None)

    def remove(self) -> None:
        """Delete the copy. This method blocks."""
        shutil.rmtree(self._path, ignore_errors=True)

    def _set(self, earlier: Mapping[str, str]) -> None:
        if self._has_failed:
            return
        now = {path: version for path, (_, version) in self._folder.known.copy().items()}
        try:
            if self._versions is None:
                self._make()
                self._versions = now.copy()
            for path, version in (now | dict(earlier)).items():
                if path not in self._folder.named and version != self._versions.get(path):
                    self._put(path, None if version == now[path] else version)
                    self._versions[path] = version
        except (OSError, GitError):
            self._has_failed = True
            self.remove()

    def _make(self) -> None:
        """Copy the project. Ignored folders may be huge, so their entries are only linked."""
        self.remove()  # A run that was killed may have left its copy behind.
        self._path.mkdir(0o700, parents=True)
        room = min(_MOST_BYTES, shutil.disk_usage(self._path).free // 4)
        for folder, subfolders, names in os.walk(self._folder.root):
            copy = self._path / self._folder.relative(folder)
            copy.mkdir(exist_ok=True)
            is_linked = self._folder.is_passed_over(folder)
            for entry in (Path(folder, name) for name in (*subfolders, *names)):
                if is_linked or entry.name == ".git":
                    (copy / entry.name).symlink_to(entry)
                elif entry.is_symlink() or entry.is_file():
                    room -= entry.lstat().st_size
                    if room < 0:
                        raise OSError("too large to copy")
                    shutil.copy2(entry, copy / entry.name, follow_symlinks=False)
            subfolders[:] = [] if is_linked else list(set(subfolders) - {".git"})

    def _put(self, path: str, version: str | None) -> None:
        """Write this version of a file to the copy or, given None, the project's present one."""
        real = self._folder.root / path
        copy = self._path / path
        if not copy.parent.resolve().is_relative_to(self._path.resolve()):
            raise OSError("a link leads out of the copy")
        if path == GIT_STATE or is_real_folder(real):
            return
        blob = None
        if version and version.isalnum() and not real.is_symlink():
            found = self._folder.repository.git.run("cat-file", "blob", version, ok=(0, 128))
            blob = None if found.returncode else found.stdout
        copy.unlink(missing_ok=True)
        if version != ABSENT and (blob is not None or os.path.lexists(real)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(real):
                shutil.copy2(real, copy, follow_symlinks=False)
            if blob is not None:
                copy.write_bytes(blob)
        else:
            for folder in copy.parents:  # Folders that are now empty are removed too.
                if folder == self._path or not folder.is_dir() or any(folder.iterdir()):
                    break
                folder.rmdir()
