"""Turning a folder's files into a git tree."""

import os
import shutil
import tempfile
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cowo._git._command import Git

_MOST_ARGUMENTS = 100
_DAY = 86_400


class SpareIndex:
    """A copy of an index, in which a folder's files are staged."""

    def __init__(self, git: Git, original: Path, scratch: Path) -> None:
        self.path = scratch / "index"
        self.git = git.with_env(GIT_INDEX_FILE=str(self.path))
        self._began = scratch.stat().st_mtime
        with suppress(FileNotFoundError):
            shutil.copy2(original, self.path)  # Git needs its mtime to spot quick edits.

    def stage_everything(
        self, *, not_new: Container[str] = (), already_staged: Container[str] = ()
    ) -> list[str]:
        """Like `git add --all`, which would run git in nested repositories, under their config.

        Files in `not_new` are staged only if they are tracked. Returns the paths that it staged.
        """
        changed = {
            path: it for path, it in differing(self.git).items() if path not in already_staged
        }
        deleted = [path for path, it in changed.items() if it.state == "D"]
        written = [path for path, it in changed.items() if it.state != "D"]
        # An edit may have kept a file's size and second. So git is made to forget those.
        edited = [f"{it.mode},{it.blob},{path}" for path, it in changed.items() if it.state == "M"]
        forget = [argument for it in edited for argument in ("--cacheinfo", it)]
        run = self._vouched
        if len(edited) > _MOST_ARGUMENTS:
            run, forget = self.git, []
        if deleted:
            run("update-index", "--force-remove", "-z", "--stdin", stdin=joined(deleted))
        written += [path for path in new_files(self.git) if path not in not_new]
        if written:
            options = "--add", "--remove", "--replace", *forget, "-z", "--stdin"
            run("update-index", *options, stdin=joined(written))
        return deleted + written

    def write_tree(self) -> str:
        """After `stage_everything`."""
        return self._vouched("write-tree")

    def _vouched(self, *args: str, stdin: bytes = b"") -> str:
        vouch_for(self.path)
        output = self.git(*args, stdin=stdin)
        os.utime(self.path, (self._began, self._began))  # Later edits are for git to find.
        return output


@contextmanager
def spare_index(git: Git, git_dir: Path) -> Iterator[SpareIndex]:
    # Not in the system's temp folder, where sandboxed agents can write.
    with tempfile.TemporaryDirectory(prefix="cowo-index-", dir=git_dir) as scratch:
        yield SpareIndex(git, git_dir / "index", Path(scratch))


def vouch_for(index: Path) -> None:
    """Tell git's next command that the files have just been compared with the index.

    Otherwise each command reads every file that is from the index's second or later: after a
    checkout, all of them.
    """
    with suppress(FileNotFoundError):
        os.utime(index, (time.time() + _DAY,) * 2)


class Difference(NamedTuple):
    state: str
    """Git's letter for how a file differs."""
    mode: str
    blob: str
    """With `mode`, what the index has."""


def differing(git: Git) -> dict[str, Difference]:
    """The tracked files that may differ from the index."""
    entries = git.entries("diff-files", "-z", "--raw", "--no-abbrev", "--ignore-submodules=dirty")
    details = (entry.removeprefix(":").split() for entry in entries[::2])
    differences = (Difference(state, mode, blob) for mode, _, blob, _, state in details)
    return dict(zip(entries[1::2], differences, strict=True))


def new_files(git: Git) -> list[str]:
    """Those that are neither tracked nor ignored."""
    untracked = git.entries("ls-files", "-z", "--others", "--exclude-standard")
    return [path for path in untracked if not path.endswith("/")]  # Not repositories.


def joined(paths: Iterable[str]) -> bytes:
    """Paths as a command with `-z --stdin` reads them."""
    return os.fsencode("\0".join(paths))
