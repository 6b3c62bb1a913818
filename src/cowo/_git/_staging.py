"""This module turns a folder's files into a git tree, using a temporary copy of the index."""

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
        """Stage every change, and return the staged paths.

        Files in `not_new` are staged only if they are tracked. `git add --all` is not used, because
        it would run git in nested repositories, under their config.
        """
        changed = {
            path: diff for path, diff in differing(self.git).items() if path not in already_staged
        }
        deleted = [path for path, diff in changed.items() if diff.state == "D"]
        written = [path for path, diff in changed.items() if diff.state != "D"]
        # An edit may keep a file's size and timestamp, so `--cacheinfo` clears git's copy of those.
        edited = [
            f"{diff.mode},{diff.blob},{path}" for path, diff in changed.items() if diff.state == "M"
        ]
        forget = [argument for info in edited for argument in ("--cacheinfo", info)]
        run = self._vouched
        if len(edited) > _MOST_ARGUMENTS:
            run = self.git
            forget = []
        if deleted:
            run("update-index", "--force-remove", "-z", "--stdin", stdin=joined(deleted))
        written += [path for path in new_files(self.git) if path not in not_new]
        if written:
            options = "--add", "--remove", "--replace", *forget, "-z", "--stdin"
            run("update-index", *options, stdin=joined(written))
        return deleted + written

    def write_tree(self) -> str:
        """Write the index as a tree, and return its id. Call `stage_everything` first."""
        return self._vouched("write-tree")

    def _vouched(self, *args: str, stdin: bytes = b"") -> str:
        vouch_for(self.path)
        output = self.git(*args, stdin=stdin)
        os.utime(self.path, (self._began, self._began))  # Git must still detect later edits.
        return output


@contextmanager
def spare_index(git: Git, git_dir: Path) -> Iterator[SpareIndex]:
    # The system's temp folder is avoided, because sandboxed agents can write there.
    with tempfile.TemporaryDirectory(prefix="cowo-index-", dir=git_dir) as scratch:
        yield SpareIndex(git, git_dir / "index", Path(scratch))


def vouch_for(index: Path) -> None:
    """Date the index in the future, so that git's next command trusts its cached file details.

    Call this only when the files have just been compared with the index. Otherwise git rereads each
    file that is as new as the index, which after a checkout is all of them.
    """
    with suppress(FileNotFoundError):
        os.utime(index, (time.time() + _DAY,) * 2)


class Difference(NamedTuple):
    state: str
    """Git's letter for how a file differs."""
    mode: str
    blob: str
    """The file's blob id in the index. `mode` comes from the index too."""


def differing(git: Git) -> dict[str, Difference]:
    """Return the tracked files that may differ from the index."""
    entries = git.entries("diff-files", "-z", "--raw", "--no-abbrev", "--ignore-submodules=dirty")
    details = (entry.removeprefix(":").split() for entry in entries[::2])
    differences = (Difference(state, mode, blob) for mode, _, blob, _, state in details)
    return dict(zip(entries[1::2], differences, strict=True))


def new_files(git: Git) -> list[str]:
    """Return the files that are neither tracked nor ignored."""
    untracked = git.entries("ls-files", "-z", "--others", "--exclude-standard")
    return [path for path in untracked if not path.endswith("/")]  # Skip nested repositories.


def joined(paths: Iterable[str]) -> bytes:
    """Encode paths as input for a git command with `-z --stdin`."""
    return os.fsencode("\0".join(paths))
