"""This module keeps a run's pool of worktree folders, which are cleaned and reused by agents.

A *spare* is a cleaned folder that waits for the next agent. A *preparation* is what makes a fresh
checkout usable: copied files, links and set-up commands.

A folder never moves, since set-up commands write its path into its files. A symbolic link, named
after a branch, marks a folder as holding that branch's work. The link is made once the folder is
ready and removed before it is cleaned. So a crash never leaves a linked partial checkout, whose
missing files would look like an agent's deletions.
"""

import fcntl
import itertools
import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from cowo._concurrency.cores import CORES
from cowo._errors import GitError
from cowo._folders import is_real_folder, remove
from cowo._git._folder import WorktreeFolder
from cowo._git._history import last_own_commit
from cowo._git._prepared import PreparedFolder, state_of
from cowo._git._preparing import Preparation
from cowo._git._recipe import Worktree
from cowo._git._repository import Repository
from cowo._git._staging import vouch_for
from cowo._git._version import FOR_WORKTREES, require_git

_POLL_SECONDS = 0.2


class WorktreePool:
    def __init__(self, home: Path, links: Path) -> None:
        """`home` holds the folders, and `links` the links to those that hold an agent's work."""
        self.links = links
        self.checkouts: dict[Path, Path] = {}
        """This maps each worktree folder to the user's checkout that it was made from."""
        self._home = home
        self._name = secrets.token_hex(4)
        self._numbers = itertools.count(1)
        self._mutex = threading.Condition()
        self._at_work = 0
        self._owner: IO[str] | None = None
        """A locked file, which tells other processes that this one's folders are in use."""
        self._places: dict[Path, tuple[Repository, str]] = {}
        self._spares: list[tuple[PreparedFolder, bool]] = []
        """Each spare folder is paired with a flag that says whether its preparation is intact."""
        self._closed = False

    def locate(self, cwd: Path) -> tuple[Repository, str]:
        """Return the repository that contains `cwd`, and the path of `cwd` relative to its top."""
        with self._mutex:
            if cwd not in self._places:
                require_git("A worktree", FOR_WORKTREES)
                repo = Repository.containing(cwd)
                subfolder = os.path.relpath(cwd.resolve(), repo.root)
                if repo.signs_commits:  # A bad signing key should fail before tokens are spent.
                    repo.commit(repo.git.tree(repo.head()), [], "Try the signing key")
                self._home = self._home.resolve()
                self._remove_leftovers(repo)
                self._places[cwd] = repo, subfolder
            return self._places[cwd]

    def preparation(self, cwd: Path, recipe: Worktree, commit: str) -> Preparation:
        repo, subfolder = self.locate(cwd)
        setup_on = last_own_commit(repo.git, commit) if recipe.setup else None
        return Preparation(repo, subfolder, recipe, setup_on)

    def take(
        self,
        preparation: Preparation,
        commit: str,
        stop: threading.Event,
        ref: str | None = None,
    ) -> PreparedFolder:
        """Return a prepared folder with the files of `commit`. Setting `stop` aborts a set-up."""
        repo = preparation.repo
        with ExitStack() as on_failure:
            with self._wait_for_spare(preparation, stop) as (spare, is_ready):
                path = spare.path if spare else self._home / f"{self._name}-{next(self._numbers)}"
                on_failure.callback(_destroy, repo, path)
                path.mkdir(exist_ok=True)
                self.checkouts[path] = repo.root
                index = spare.state / "index" if spare else None
                folder = WorktreeFolder.register(repo, path, ref or commit, index)
                on_failure.callback(folder.unregister)
                prepared = spare or PreparedFolder(folder, preparation)
                prepared.folder = folder
                prepared.preparation = preparation
                if is_fresh := not (is_ready and prepared.has_current_copies()):
                    prepared.prepare(commit, stop)
                else:
                    prepared.switch(commit)
            prepared.settle(commit, is_fresh=is_fresh)
            prepared.make_ready()
            on_failure.pop_all()
        return prepared

    def reopen(self, preparation: Preparation, path: Path, ref: str) -> PreparedFolder:
        prepared = PreparedFolder(WorktreeFolder.reopen(preparation.repo, path, ref), preparation)
        self.checkouts[path] = preparation.repo.root
        prepared.make_state()
        prepared.undo_check()
        prepared.make_ready()
        return prepared

    def give_back(
        self, prepared: PreparedFolder, strays: list[str] | None = None, *, is_saved: bool = False
    ) -> None:
        """Discard a folder's changes and keep it as a spare, or delete it if it is not reusable.

        A caller that has already listed the folder's untracked leftovers passes them as `strays`.
        `is_saved` says that the files match the index, so git need not read them again.
        """
        spare = None
        if prepared.reusable and not self._closed:
            with suppress(OSError, GitError):
                is_intact = prepared.clean(prepared.strays() if strays is None else strays)
                shutil.move(prepared.folder.git_dir / "index", prepared.state / "index")
                if is_saved:
                    vouch_for(prepared.state / "index")
                spare = prepared, is_intact
        prepared.folder.unregister()
        with self._mutex:
            if spare and not self._closed:
                self._spares.append(spare)
                self._mutex.notify()
                return
        _destroy(prepared.folder.repo, prepared.path)

    def close(self) -> None:
        """Delete the spare folders. A folder that is given back later is deleted at once."""
        with self._mutex:
            self._closed = True
            spares = self._spares
            self._spares = []
        with suppress(OSError):  # A later run will try again.
            # This uses processes, since no thread can be started once Python is shutting down.
            paths = [str(spare.path) for spare, _ in spares]
            commands = (["rm", "-rf", "--", *paths[at::CORES]] for at in range(CORES)[: len(paths)])
            for process in [
                subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands
            ]:
                process.wait()
            for spare, _ in spares:
                _destroy(spare.folder.repo, spare.path)
        if self._owner:
            (self._home / f"{self._name}.lock").unlink(missing_ok=True)
            self._owner.close()

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Count the enclosed block as work on a folder that keeps one CPU core busy."""
        with self._mutex:
            self._at_work += 1
        try:
            yield
        finally:
            with self._mutex:
                self._at_work -= 1
                self._mutex.notify(self._at_work < CORES)

    @contextmanager
    def _wait_for_spare(
        self, preparation: Preparation, stop: threading.Event
    ) -> Iterator[tuple[PreparedFolder | None, bool]]:
        """Wait for a free core or a prepared spare. Yield the best spare and whether it is ready.

        The spare is None if there is none. No folder is prepared while all cores are busy with
        other folders, since one of those may be about to become a prepared spare, which is cheaper.
        """

        def is_ready(spare: tuple[PreparedFolder, bool]) -> bool:
            return spare[1] and spare[0].preparation == preparation

        with ExitStack() as stack:
            with self._mutex:
                while self._at_work >= CORES and not any(map(is_ready, self._spares)):
                    if stop.is_set():
                        raise GitError("The worktree's set-up was stopped.")
                    self._mutex.wait(_POLL_SECONDS)
                self._claim_home()
                usable = [
                    spare for spare in self._spares if spare[0].folder.repo == preparation.repo
                ]
                if best := max(usable, key=is_ready, default=None):
                    self._spares.remove(best)
                stack.enter_context(self.at_work())
            yield best[0] if best else None, bool(best and is_ready(best))

    def _claim_home(self) -> None:
        if self._owner is None:
            for folder in (self._home.parent, self._home):
                folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._owner = (self._home / f"{self._name}.lock").open("a")
            fcntl.flock(self._owner, fcntl.LOCK_EX)

    def _remove_leftovers(self, repo: Repository) -> None:
        """Delete the folders and records of killed processes, except folders that hold work."""
        abandoned = [path for path in self._home.glob("*-*") if not is_in_use(path)]
        linked = {link.resolve() for link in self.links.glob("*")}
        for path in abandoned:
            if is_real_folder(path) and path not in linked:
                with suppress(OSError):
                    remove(path)
                    (self._home / f"{path.name.partition('-')[0]}.lock").unlink()
        with repo.lock():
            for git_dir, path in repo.worktrees().items():
                if git_dir.name.startswith("cowo-") and not path.exists():
                    remove(git_dir)
        for state in repo.common_dir.glob("cowo/*"):
            with suppress(OSError):
                if not Path(os.fsdecode((state / "folder").read_bytes())).exists():
                    remove(state)


def is_in_use(folder: Path) -> bool:
    """Return True if the run that made the folder is still running."""
    try:
        with folder.with_name(f"{folder.name.partition('-')[0]}.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _destroy(repo: Repository, path: Path) -> None:
    with suppress(FileNotFoundError):  # Another process may be clearing it away too.
        remove(path)
        remove(state_of(repo.common_dir, path))
