"""This module lists a commit's edits file by file, and makes a commit from some of them."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TypeVar

from cowo._git._changes import Changes
from cowo._git._command import Git
from cowo._git._repository import Repository

T = TypeVar("T")

_EXECUTABLE = "100755"
_REGULAR = "100644"
_BACKUP = re.compile(r"(\.(bak|backup|orig|rej|old|tmp|sw[op])|\.\w+-e|~)$")


@dataclass(frozen=True)
class CommittedFile:
    """A file as one commit has it. `path` is relative to the top of the repository."""

    path: str
    mode: str
    blob: str

    def text(self, git: Git) -> str:
        """Return the file's content, or "" for a symbolic link or a submodule."""
        if self.mode not in (_EXECUTABLE, _REGULAR):
            return ""
        return git.run("cat-file", "blob", self.blob).stdout.decode(errors="replace")


@dataclass(frozen=True)
class Edit:
    """One file before and after. A new file has no `old`, and a deleted one has no `new`."""

    old: CommittedFile | None
    new: CommittedFile | None

    @property
    def paths(self) -> list[str]:
        """Return the file's path, or its old and new paths if it was moved."""
        return list(dict.fromkeys(version.path for version in (self.old, self.new) if version))

    @property
    def makes_backup(self) -> bool:
        """Return True if the file gains a name that editors and `sed -i` give to backups."""
        was_one, is_one = (side and _BACKUP.search(side.path) for side in (self.old, self.new))
        return bool(is_one and not was_one)

    @property
    def move_lost_executable_bit(self) -> bool:
        modes = [version.mode for version in (self.old, self.new) if version]
        return len(self.paths) == 2 and modes == [_EXECUTABLE, _REGULAR]

    def __str__(self) -> str:
        letter = "R" if len(self.paths) == 2 else "D" if not self.new else "M" if self.old else "A"
        return " ".join([letter, *self.paths])


def edits_between(git: Git, old: str, new: str) -> list[Edit]:
    """Return the edits that lead from one commit or tree to another."""
    options = "-r", "-z", "--raw", "--no-abbrev", "--find-renames"
    entries = iter(git.entries("diff-tree", *options, old, new, "--"))
    edits = []
    for entry in entries:
        old_mode, new_mode, old_blob, new_blob, state = entry.removeprefix(":").split()
        old_path = next(entries)
        new_path = next(entries) if state.startswith("R") else old_path
        before = None if state == "A" else CommittedFile(old_path, old_mode, old_blob)
        after = None if state == "D" else CommittedFile(new_path, new_mode, new_blob)
        edit = Edit(before, after)
        # Git can report a rename to the backup, which resembles the original most. Split that up.
        edits += [Edit(before, None), Edit(None, after)] if before and edit.makes_backup else [edit]
    return _with_rewritten_moves(edits)


def _with_rewritten_moves(edits: list[Edit]) -> list[Edit]:
    """Turn a deletion and an addition with the same file stem into one move.

    Git does not detect the move of a file whose content also changed a lot.
    """
    deleted = {PurePosixPath(edit.paths[0]).stem: edit for edit in edits if not edit.new}
    paired = dict.fromkeys(edits)
    for added in (edit for edit in edits if not edit.old and not edit.makes_backup):
        if source := deleted.pop(PurePosixPath(added.paths[0]).stem, None):
            del paired[source], paired[added]
            paired[Edit(source.old, added.new)] = None
    return list(paired)


def part_of(repo: Repository, changes: Changes[T], edits: Sequence[Edit]) -> Changes[T]:
    """Return `changes` reduced to `edits`. The same edits always give the same commit id."""
    removed = [f"0 {edit.old.blob}\t{edit.old.path}" for edit in edits if edit.old]
    written = [f"{edit.new.mode} {edit.new.blob}\t{edit.new.path}" for edit in edits if edit.new]
    tree = repo.tree_with(changes.base, [*removed, *written])
    message = repo.git.describe(changes.commit, "%B")
    commit = repo.repeatable_commit(tree, [changes.base], message)
    return dataclasses.replace(changes, commit=commit, branch=changes.branch if edits else None)
