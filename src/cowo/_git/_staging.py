"""Turning a folder's files into a git tree."""

import os
import shutil
import tempfile
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cowo._git._command import Git


@contextmanager
def spare_index(git: Git, git_dir: Path) -> Iterator[tuple[Git, Path]]:
    """Git on a copy of the index, and that copy."""
    # Not in the system's temp folder, where sandboxed agents can write.
    with tempfile.TemporaryDirectory(prefix="cowo-index-", dir=git_dir) as scratch:
        index = Path(scratch, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(git_dir / "index", index)  # Git needs its mtime to spot quick edits.
        yield git.with_env(GIT_INDEX_FILE=str(index)), index


def stage_everything(
    git: Git, *, not_new: Container[str] = (), already_staged: Container[str] = ()
) -> list[str]:
    """Like `git add --all`, which would run git in nested repositories, under their config.

    Files in `not_new` are staged only if they are tracked. Returns the paths that it staged.
    """
    states = {path: state for path, state in differing(git).items() if path not in already_staged}
    deleted = [path for path, state in states.items() if state == "D"]
    _update_index(git, deleted, "--force-remove")
    written = [path for path, state in states.items() if state != "D"]
    written += [path for path in new_files(git) if path not in not_new]
    _update_index(git, written, "--add", "--remove", "--replace")
    return deleted + written


def differing(git: Git) -> dict[str, str]:
    """The tracked files that may differ from the index, each with git's letter for how."""
    entries = git.entries("diff-files", "-z", "--name-status", "--ignore-submodules=dirty")
    return dict(zip(entries[1::2], entries[::2], strict=True))


def new_files(git: Git) -> list[str]:
    """Those that are neither tracked nor ignored."""
    untracked = git.entries("ls-files", "-z", "--others", "--exclude-standard")
    return [path for path in untracked if not path.endswith("/")]  # Not repositories.


def joined(paths: Iterable[str]) -> bytes:
    """Paths as a command with `-z --stdin` reads them."""
    return os.fsencode("\0".join(paths))


def _update_index(git: Git, paths: list[str], *options: str) -> None:
    if paths:
        git("update-index", *options, "-z", "--stdin", stdin=joined(paths))
