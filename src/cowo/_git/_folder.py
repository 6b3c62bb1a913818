"""This module registers a folder as a git worktree, with a nested one for each submodule.

A worktree's *record* is its private git dir, under `.git/worktrees` in the repository.
"""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Self

from cowo._errors import GitError
from cowo._folders import is_real_folder, remove
from cowo._git._command import Git
from cowo._git._files import is_inside
from cowo._git._filters import guarded_git
from cowo._git._repository import Repository

SUBMODULE_MODE = "160000"
_MORE_IN_A_RECORD = {
    "core.sharedrepository",
    "core.sparsecheckout",
    "extensions.refstorage",
    "extensions.worktreeconfig",
}
"""A record needs more than three plain files under these settings, so git must create it."""


class WorktreeFolder:
    def __init__(self, repo: Repository, path: Path, git_dir: Path) -> None:
        self.repo = repo
        self.path = path
        self.git_dir = git_dir
        self.git = guarded_git(repo, path, git_dir)
        self.submodules: dict[str, WorktreeFolder] = {}

    @classmethod
    def register(cls, repo: Repository, path: Path, head: str, index: Path | None = None) -> Self:
        """Register a possibly non-empty folder as a worktree. `head` is a full ref or commit."""
        with repo.lock():
            git_dir = _new_record(repo, head)
            (git_dir / "gitdir").write_bytes(bytes(path / ".git") + b"\n")
        if index:
            shutil.move(index, git_dir / "index")
        if "filter.git-crypt.clean" in repo.settings:  # git-crypt reads its key from the git dir.
            own_git_dir = Path(repo.git("rev-parse", "--absolute-git-dir"))
            (git_dir / "git-crypt").symlink_to(own_git_dir / "git-crypt")
        folder = cls(repo, path, git_dir)
        folder.relink()
        return folder

    @classmethod
    def reopen(cls, repo: Repository, path: Path, head: str) -> Self:
        """Open a worktree that an earlier process left, keeping its files."""
        if git_dir := repo.git_dir_of(path):
            folder = cls(repo, path, git_dir)
            for stale in git_dir.glob("*.lock"):
                stale.unlink()
            folder.relink()
        else:
            folder = cls.register(repo, path, head)
            folder.git("read-tree", "HEAD")
        for name, inner, _ in folder._submodules_of_checkout():
            if git_dir := inner.git_dir_of(path / name):
                folder.submodules[name] = WorktreeFolder.reopen(inner, path / name, "HEAD")
        return folder

    def check_out(self, commit: str) -> None:
        """Reset the tracked files to `commit`, in submodules too."""
        self.git("read-tree", "--reset", "-u", commit)
        for name, inner, wanted in self._submodules_of_checkout():
            if not inner.git.find(wanted):
                raise GitError(
                    f"The submodule {inner.root} does not have the commit {wanted:.12}. "
                    "Run `git submodule update --recursive`."
                )
            if folder := self.submodules.get(name):
                folder.git("update-ref", "--no-deref", "HEAD", wanted)
            else:
                folder = WorktreeFolder.register(inner, self.path / name, wanted)
                self.submodules[name] = folder
            folder.check_out(wanted)

    def with_submodules(self, prefix: str = "") -> Iterator[tuple[str, "WorktreeFolder"]]:
        """Yield the path prefix and folder of each submodule, innermost first, then this one."""
        for name, folder in self.submodules.items():
            if is_real_folder(folder.path) and is_inside(folder.path, self.path):
                yield from folder.with_submodules(f"{prefix}{name}/")
        yield prefix, self

    def untracked(self, git: Git | None = None) -> list[str]:
        """Return the outermost files and folders that are not in the index, even ignored ones.

        Git's own list would leave out pipes, sockets and anything named `.git`.
        """
        # "H" leaves out files marked assume-unchanged, whose edits git would miss.
        entries = (git or self.git).entries("ls-files", "-z", "-v")
        tracked = {entry[2:] for entry in entries if entry[0] == "H"}
        folders = set()
        for name in {path.rpartition("/")[0] for path in tracked}:
            while name and name not in folders:
                folders.add(name)
                name = name.rpartition("/")[0]
        if not is_real_folder(self.path / ".git"):
            tracked.add(".git")
        return list(self._others("", tracked, folders))

    def has_filtered_files(self) -> bool:
        keys = (key for key in self.repo.settings if key.startswith("filter."))
        names = {key.removeprefix("filter.").rpartition(".")[0] for key in keys}
        wanted = [
            f":(attr:filter={name})" for name in names if re.fullmatch(r"[\w-]+", name, re.ASCII)
        ]
        return bool(wanted and self.git("ls-files", "--", *wanted))

    def relink(self) -> None:
        """Rewrite the `.git` file, which an agent may have altered, so git is safe to run here."""
        link = self.path / ".git"
        if not is_real_folder(link):
            link.unlink(missing_ok=True)
            with link.open("xb") as file:
                file.write(b"gitdir: " + bytes(self.git_dir) + b"\n")

    def unregister(self) -> None:
        for folder in self.submodules.values():
            folder.unregister()
        with self.repo.lock():
            remove(self.git_dir)

    def _others(
        self, prefix: str, tracked: Container[str], folders: Container[str]
    ) -> Iterator[str]:
        with os.scandir(f"{self.path}/{prefix}") as entries:
            for entry in entries:
                name = prefix + entry.name
                if not entry.is_dir(follow_symlinks=False):
                    if name not in tracked:
                        yield name
                elif name not in folders and name not in tracked:
                    yield name
                elif name not in self.submodules:
                    yield from self._others(f"{name}/", tracked, folders)

    def _submodules_of_checkout(self) -> Iterator[tuple[str, Repository, str]]:
        """Yield the path, repository and commit of each submodule that the user has checked out."""
        if not (self.repo.root / ".gitmodules").exists():
            return
        for entry in self.git.entries("ls-files", "-z", "--stage"):
            details, _, name = entry.partition("\t")
            if details.startswith(SUBMODULE_MODE) and (self.repo.root / name / ".git").exists():
                path = self.path / name
                if is_real_folder(path) and is_inside(path, self.path):
                    yield name, Repository.containing(self.repo.root / name), details.split()[1]


def _new_record(repo: Repository, head: str) -> Path:
    """Create a worktree's private git dir. The caller then points it at the folder."""
    if _MORE_IN_A_RECORD.isdisjoint(repo.settings):
        # `git worktree add` would read every other worktree's record, with the repository locked.
        git_dir = repo.common_dir / "worktrees" / f"cowo-{secrets.token_hex(6)}"
        git_dir.mkdir(parents=True)
        (git_dir / "commondir").write_text("../..\n")
        (git_dir / "HEAD").write_bytes(
            os.fsencode(f"{head}\n" if head.isalnum() else f"ref: {head}\n")
        )
        return git_dir
    with tempfile.TemporaryDirectory(prefix="cowo-", dir=repo.common_dir) as empty:
        start = head.removeprefix("refs/heads/")
        repo.git("worktree", "add", "--quiet", "--force", "--no-checkout", empty, start)
        link = os.fsdecode(Path(empty, ".git").read_bytes()).removeprefix("gitdir: ")
        return Path(empty, link.removesuffix("\n")).resolve()
