"""This module manages one agent's worktree and branch, from opening to removal."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from cowo._errors import GitError
from cowo._folders import is_real_folder, remove
from cowo._git._changes import Changes, Conflicted
from cowo._git._command import file_errors
from cowo._git._edits import Edit, edits_between
from cowo._git._folder import WorktreeFolder
from cowo._git._history import WORK_TRAILER
from cowo._git._pool import WorktreePool
from cowo._git._prepared import PreparedFolder
from cowo._git._recipe import Worktree
from cowo._git._revisions import resolve
from cowo._text import digest, first_few, printable

BASE_REFS = "refs/cowo/base/"
"""Each agent's branch has a ref under this prefix to the commit that it started from."""
KEPT_MARKER = "kept"
"""This file marks a worktree that is kept only for its ignored files or nested repositories.

The file is in the worktree's state folder, and holds the path of the link to the worktree.
"""
_FILES_NAMED = 20


class AgentWorktree:
    """A folder and a branch that belong to one agent. Call `open` to create them."""

    base: str
    prepared: PreparedFolder

    def __init__(self, pool: WorktreePool, cwd: Path, branch: str, recipe: Worktree) -> None:
        self.branch = branch
        self._pool = pool
        self._cwd = cwd
        self._recipe = recipe
        self._repo, _ = pool.locate(cwd)
        self._ref = f"refs/heads/{branch}"
        self._base_ref = BASE_REFS + branch
        self._link = pool.links / digest(branch)[:16]
        self._mutex = threading.Lock()
        self._closed = False
        self._refs = self._repo.commits_of(self._ref, self._base_ref)
        self.existed = self._ref in self._refs
        """This is True if an earlier attempt at the agent's task left this branch behind."""

    @property
    def folder(self) -> Path:
        return self.prepared.path

    @property
    def cwd(self) -> Path:
        return self.prepared.cwd

    def open(
        self, start: str, base: str | None = None, stop: threading.Event | None = None
    ) -> Self:
        """Check out the commit `start`, or continue with what an earlier attempt left."""
        with file_errors(f"open a worktree for {self.branch}"):
            earlier = self._link.resolve()
            has_files = earlier.is_dir() and any(earlier.iterdir())
            tip = self._prepare_branch(start, base or start, earlier if has_files else None)
            preparation = self._pool.preparation(self._cwd, self._recipe, tip)
            if has_files:
                self.prepared = self._pool.reopen(preparation, earlier, self._ref)
                (self.prepared.state / KEPT_MARKER).unlink(missing_ok=True)
            else:
                try:
                    stop = stop or threading.Event()
                    self.prepared = self._pool.take(preparation, tip, stop, self._ref)
                except GitError:
                    if not self.existed:
                        self._delete_branch(tip)
                    raise
                self._link.parent.mkdir(parents=True, exist_ok=True)
                self._unlink()
                self._link.symlink_to(self.folder)
        return self

    def commit(
        self, message: str, run_id: str = "-", replacing: Conflicted | None = None
    ) -> Changes[None]:
        """Save the folder as it is now to the branch."""
        with self._mutex, self._pool.at_work(), file_errors(f"commit in {self.folder}"):
            if self._closed or not is_real_folder(self.folder):
                raise GitError(f"The worktree {self.folder} is gone. Open it again to go on.")
            self.prepared.undo_check()
            *submodules, (_, top) = self.prepared.folder.with_submodules()
            for prefix, folder in submodules:
                self._commit_submodule(prefix, folder, message)

            git = top.git
            names = self._ref, "HEAD", f"{self._ref}^{{tree}}", f"{self.base}^{{tree}}"
            tip, head, tip_tree, base_tree = git.objects(*names)
            # A full-access agent may have committed elsewhere. Keep both histories.
            heads = list(dict.fromkeys(filter(None, [tip or self.base, head])))
            if len(heads) > 1:
                heads = git("merge-base", "--independent", *heads).split()
            parents = replacing.parents if replacing else heads
            with self._staged(parents[0]) as (tree, index, edits):
                commit = heads[0]
                is_new = len(heads) > 1 or tree != (tip_tree if commit == tip else git.tree(commit))
                if is_new or (replacing and commit == replacing.commit):
                    commit = self._repo.commit(tree, parents, _with_files(message, edits, run_id))
                if commit != tip:
                    git("update-ref", self._ref, commit, tip or "")
                if (top.git_dir / "HEAD").read_bytes() != f"ref: {self._ref}\n".encode():
                    git("symbolic-ref", "HEAD", self._ref)
                index.replace(top.git_dir / "index")
            top.relink()
            branch = None if tree == base_tree else self.branch
            return Changes(None, self._repo.root, self.base, commit, branch)

    def close(self, saved: Changes[None] | None = None) -> Path | None:
        """Give up the folder and an unchanged branch, or return the folder if it has to stay.

        `saved` is the result of `commit`, if nothing has run in the folder since.
        """
        with self._mutex, self._pool.at_work(), file_errors(f"remove the worktree {self.folder}"):
            if self._closed:
                return None
            strays = None
            if is_real_folder(self.folder):
                try:
                    strays = self.prepared.strays()
                    if not (saved or self._is_saved()):
                        return self.folder
                    if any(map(self.prepared.is_work, strays)):
                        (self.prepared.state / KEPT_MARKER).write_bytes(bytes(self._link))
                        return self.folder
                except (GitError, OSError):
                    return self.folder  # An unreadable folder may hold unsaved work.
            self._unlink()
            self._closed = True
            self._pool.give_back(self.prepared, strays, is_saved=bool(saved))
            git = self._repo.git
            tip = None if saved and saved.changed else git.find(self._ref)
            if tip and git.tree(tip) == git.tree(self.base):
                self._delete_branch(tip)
            return None

    @contextmanager
    def _staged(self, parent: str) -> Iterator[tuple[str, Path, list[Edit]]]:
        """Yield the work's tree, an index that holds it, and its edits since `parent`."""
        top = self.prepared.folder
        with self.prepared.staged("", top) as (tree, index):
            edits = edits_between(top.git, parent, tree)
            # Codex's patch tool moves a file by writing a new one, which is not executable.
            if not (moved := [edit.paths[1] for edit in edits if edit.move_lost_executable_bit]):
                yield tree, index, edits
                return
        for name in moved:
            (self.folder / name).chmod(0o755)
        with self.prepared.staged("", top) as (tree, index):
            yield tree, index, edits

    def _prepare_branch(self, start: str, base: str, earlier: Path | None) -> str:
        """Create the branch if need be, record its original base, and return its commit."""
        git = self._repo.git
        root = self._repo.root
        tip = self._refs.get(self._ref)
        recorded = self._refs.get(self._base_ref)
        if earlier and not recorded:
            raise GitError(
                f"{earlier} has files but is not the worktree of {self.branch}. Move it away."
            )
        if recorded and (tip or earlier):
            base = recorded
            start = recorded
        elif tip:
            base = git("merge-base", tip, resolve(root, base))
        self.base = base
        for ref in (self._ref, self._base_ref):
            with suppress(FileNotFoundError, NotADirectoryError):  # Reftables have no such files.
                (self._repo.common_dir / f"{ref}.lock").unlink()
        orders = [f"update {self._base_ref} {base}"]
        if not tip:
            orders.append(f"create {self._ref} {start}")
        with self._repo.lock():
            self._repo.update_refs(*orders)
        return tip or start

    def _commit_submodule(self, prefix: str, folder: WorktreeFolder, message: str) -> None:
        """Commit a submodule's changes to a branch of the same name in the user's submodule."""
        git = folder.git
        head = folder.git("rev-parse", "HEAD")
        with self.prepared.staged(prefix, folder) as (tree, index):
            if tree != git.tree(head):
                head = folder.repo.commit(tree, [head], message)
                git("update-ref", self._ref, head)
                git("update-ref", "--no-deref", "HEAD", head)
            elif not git("for-each-ref", "--count=1", f"--contains={head}"):
                git("update-ref", self._ref, head)  # The agent committed, with full access.
            index.replace(folder.git_dir / "index")
        folder.relink()

    def _is_saved(self) -> bool:
        for prefix, folder in self.prepared.folder.with_submodules():
            with self.prepared.staged(prefix, folder) as (tree, _):
                if tree != folder.git.tree("HEAD" if prefix else self._ref):
                    return False
        return self.prepared.folder.git.is_ancestor("HEAD", self._ref)

    def _unlink(self) -> None:
        # Cowo's first release kept the worktree itself where the link now is.
        if is_real_folder(self._link):
            remove(self._link.rename(self._link.with_suffix(f".{secrets.token_hex(4)}")))
        self._link.unlink(missing_ok=True)

    def _delete_branch(self, tip: str) -> None:
        with self._repo.lock():
            self._repo.update_refs(f"delete {self._ref} {tip}", f"delete {self._base_ref}")


def _with_files(message: str, edits: list[Edit], run_id: str) -> str:
    lines = first_few([str(edit) for edit in edits], _FILES_NAMED)
    parts = message, printable("\n".join(lines)), f"{WORK_TRAILER}: {run_id}"
    return "\n\n".join(filter(None, parts))
