"""This module tells an agent's work in a worktree from what set-up commands and checks left.

The *preparation* is what makes a fresh checkout usable: copied files, links and set-up commands. A
*check* is the user's test of an agent's work, and may write files of its own. A *stray* is a path
that git does not track and the preparation did not add. A file's *signature* is its ctime, and a
folder's is 0.

Whatever must survive a crash is kept in a state folder inside the repository's `.git`, which a
sandbox can read but cannot write.
"""

import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cowo._errors import GitError
from cowo._folders import is_real_folder, remove
from cowo._git._command import Git
from cowo._git._files import (
    holds_work,
    is_cache_folder,
    is_inside,
    signatures,
    wait_for_next_second,
)
from cowo._git._folder import WorktreeFolder
from cowo._git._preparing import Preparation
from cowo._git._python import virtualenv_in
from cowo._git._setup_edits import SetupEdits
from cowo._git._staging import differing, joined, new_files, spare_index


class PreparedFolder:
    def __init__(self, folder: WorktreeFolder, preparation: Preparation) -> None:
        self.folder = folder
        self.path = folder.path
        self.preparation = preparation
        self.state = state_of(folder.repo.common_dir, folder.path)
        self.reusable = False
        """The folder is reusable if this process prepared it and it has no submodules."""
        self.environment: dict[str, str] = {}
        """The variables that make a command use the worktree's code and programs."""
        self.has_virtualenv = False
        self._edits = SetupEdits(self.path, self.state / "edits")
        self._added: dict[str, int] = {}
        """This maps each path that the preparation added to its signature."""
        self._sources: dict[str, int] = {}
        self._written: set[str] = set()
        with suppress(FileNotFoundError):
            self._added = json.loads((self.state / "added.json").read_bytes())

    @property
    def cwd(self) -> Path:
        return self.path / self.preparation.subfolder

    def make_state(self) -> None:
        self.state.mkdir(parents=True, exist_ok=True)
        (self.state / "folder.new").write_bytes(bytes(self.path))
        (self.state / "folder.new").replace(self.state / "folder")
        # `startup/sitecustomize.py` reads this file to find the user's checkout.
        (self.state / "checkout").write_bytes(bytes(self.folder.repo.root))

    def prepare(self, commit: str, stop: threading.Event) -> None:
        """Check out the files and run the preparation, after removing any earlier one's files."""
        preparation = self.preparation
        folder = self.folder
        for name in [*self._added, *self._edits.names]:
            self._remove(name)
        remove(self.state)
        self.make_state()
        folder.check_out(preparation.commit or commit)
        self._sources = preparation.apply(self.path, self.state, stop)

        self._added = dict(self._signatures())
        (self.state / "added.json").write_text(json.dumps(self._added))
        self._edits = SetupEdits(self.path, self.state / "edits")
        if preparation.recipe.setup or preparation.recipe.copy:
            self._edits.record(folder)
        self.reusable = not (folder.repo.root / ".gitmodules").exists()

    def switch(self, commit: str) -> None:
        """Check out `commit`, keeping the files and edits that the preparation made."""
        self.folder.check_out(commit)
        self._edits.apply(self.folder.git)

    def settle(self, commit: str, *, is_fresh: bool) -> None:
        """Finish moving the folder to `commit`. This may sleep for file times to move on."""
        if is_fresh and self.preparation.recipe.setup:
            wait_for_next_second()  # The set-up may have compiled files that are about to change.
            if self.preparation.commit != commit:
                self.switch(commit)
        folders = [folder for _, folder in self.folder.with_submodules()]
        if commit not in self.folder.repo.unfiltered and any(
            folder.has_filtered_files() for folder in folders
        ):
            # Git filters a file again if it is as new as the index, and a sandbox may not let it.
            wait_for_next_second()
            for folder in folders:
                (folder.git_dir / "index").touch()
        else:
            self.folder.repo.unfiltered.add(commit)

    def make_ready(self) -> None:
        if not self.cwd.resolve().is_relative_to(self.path):
            raise GitError(f"{self.cwd} links out of its worktree. Remove the link.")
        self.cwd.mkdir(parents=True, exist_ok=True)  # Git does not check out an empty folder.
        self.environment = self.preparation.environment(self.path, self.state)
        self.has_virtualenv = virtualenv_in(self.cwd, self.path) is not None

    def has_current_copies(self) -> bool:
        """Return True if no file copied from the user's checkout has changed there since."""
        try:
            root = self.folder.repo.root
            return all(
                (root / name).lstat().st_ctime_ns == was for name, was in self._sources.items()
            )
        except OSError:
            return False

    @contextmanager
    def staged(self, prefix: str, folder: WorktreeFolder) -> Iterator[tuple[str, Path]]:
        """Stage the agent's work in the worktree or a submodule, and yield its tree and index."""
        with spare_index(folder.git, folder.git_dir) as index:
            edited = set() if prefix else self._edits.stage_without(index.git)
            self._written.update(
                index.stage_everything(not_new=_below(prefix, self._added), already_staged=edited)
            )
            yield index.write_tree(), index.path

    def strays(self) -> list[str]:
        """Return the paths that git does not track and the preparation did not add."""
        pending = [
            prefix + name
            for prefix, folder in self.folder.with_submodules()
            for name in folder.untracked()
        ]
        found = []
        while pending:
            if (name := pending.pop()) not in self._added:
                found.append(name)
            elif self._added[name] == 0 and is_real_folder(self.path / name):
                pending += (f"{name}/{child}" for child in os.listdir(self.path / name))  # noqa: PTH208
        return found

    def is_work(self, stray: str) -> bool:
        around = (
            self.path / parent for parent in Path(stray).parents if str(parent) in self._added
        )
        return holds_work(self.path / stray) and not any(map(is_cache_folder, around))

    def clean(self, strays: Iterable[str]) -> bool:
        """Remove what was written since the preparation, and return True if that is intact."""
        # Git would keep a changed file that a filter turns into the same blob as before.
        for name in [
            *strays,
            *(path for path in self._written if not is_real_folder(self.path / path)),
        ]:
            self._remove(name)
        self._written.clear()
        try:
            return all(
                is_real_folder(self.path / name)
                if signature == 0
                else os.lstat(f"{self.path}/{name}").st_ctime_ns == signature
                for name, signature in self._added.items()
            )
        except OSError:
            return False

    def remember_before_check(self) -> None:
        """Record the folder's state, so that `undo_check` can restore it, even after a crash."""
        before = self.state / "before-check"
        before.mkdir(parents=True, exist_ok=True)
        for number, (prefix, folder) in enumerate(self.folder.with_submodules()):
            with spare_index(folder.git, folder.git_dir) as index:
                self._written.update(index.stage_everything(not_new=_below(prefix, self._added)))
                shutil.move(index.path, before / f"index-{number}")
        (before / "others.new").write_text(json.dumps(list(self._outside_indexes(before))))
        (before / "others.new").replace(before / "others.json")

    def undo_check(self) -> None:
        """Undo a check's writes, if `remember_before_check` has recorded the state before it."""
        before = self.state / "before-check"
        if (before / "others.json").exists():
            others = set(json.loads((before / "others.json").read_bytes()))
            for prefix, folder, git in self._indexes(before):
                if changed := [path for path in differing(git) if path not in folder.submodules]:
                    git("checkout-index", "--force", "-z", "--stdin", stdin=joined(changed))
                for name in new_files(git):
                    if prefix + name not in self._added:
                        self._remove(prefix + name)
            for name in list(self._outside_indexes(before)):
                if name not in others:
                    self._remove(name)
            (before / "others.json").unlink()
        remove(before)

    def _indexes(self, before: Path) -> Iterator[tuple[str, WorktreeFolder, Git]]:
        for number, (prefix, folder) in enumerate(self.folder.with_submodules()):
            index = before / f"index-{number}"
            if not index.exists():
                raise GitError(f"A check has changed the submodules in {self.path}.")
            yield prefix, folder, folder.git.with_env(GIT_INDEX_FILE=str(index))

    def _outside_indexes(self, before: Path) -> Iterator[str]:
        """Yield all untracked paths except those inside caches, which can be very many."""
        for prefix, folder, git in self._indexes(before):
            pending = [prefix + name for name in folder.untracked(git)]
            while pending:
                yield (name := pending.pop())
                if is_real_folder(path := self.path / name) and not is_cache_folder(path):
                    pending += (f"{name}/{child.name}" for child in path.iterdir())

    def _signatures(self) -> Iterator[tuple[str, int]]:
        for prefix, folder in self.folder.with_submodules():
            for name in folder.untracked():
                yield from signatures(self.path, prefix + name)

    def _remove(self, name: str) -> None:
        if is_inside(path := self.path / name, self.path):
            with suppress(NotADirectoryError):
                remove(path)


def state_of(common_dir: Path, folder: Path) -> Path:
    return common_dir / "cowo" / folder.name


def _below(prefix: str, names: dict[str, int]) -> set[str] | dict[str, int]:
    if not prefix:
        return names
    return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
