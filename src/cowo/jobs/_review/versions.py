"""The versions of each file before and after a change, read in the same way in any clone.

A version comes from git's objects wherever the checkout agrees with them. So line endings, filters
and a sparse checkout make no difference, and only uncommitted work is read from the disk.
"""

import contextlib
import io
import itertools
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cowo._errors import GitError, InvalidArgument
from cowo._git._command import Git
from cowo.jobs._review.texts import FileText, text_of

_MOST_BYTES = 50_000_000


@dataclass(frozen=True)
class Listed:
    """A version of a file that git has listed, and that has yet to be read."""

    name: str
    mode: int
    blob: str | None
    """The content's object id in git, or None if the content is only on the disk."""
    is_old: bool = False


@dataclass(frozen=True)
class FileVersion:
    """A version is a file as it was before the change, or as it is now."""

    name: str
    is_old: bool
    text: FileText
    is_executable: bool = False
    has_crlf: bool | None = None
    """True if the file has CRLF line endings.

    This is None if the file was not read, or is only on the disk, where git has yet to convert it.
    """
    is_in_git: bool = False


@contextlib.contextmanager
def repository() -> Iterator[Git]:
    """Yield git at the top of the current repository, with a refreshed copy of its index.

    Outside a repository, an empty one lets git apply the folder's .gitignore files.
    """
    here = Path.cwd()
    env = {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
    with tempfile.TemporaryDirectory() as temporary:
        if b"not a git repository" in Git(here).run("rev-parse", ok=(0, 128)).stderr:
            git = Git(here, {**env, "GIT_DIR": temporary, "GIT_WORK_TREE": str(here)})
            git("init", "--quiet")
        else:
            git = Git(Path(Git(here)("rev-parse", "--show-toplevel")), env)
            index = git.cwd / git("rev-parse", "--git-path", "index")
            git = git.with_env(GIT_INDEX_FILE=f"{temporary}/index")
            if index.exists():
                shutil.copy2(index, f"{temporary}/index")
            git.run("update-index", "-q", "--unmerged", "--refresh", ok=(0, 1))
        yield git


def differences(git: Git, base: str | None, also: Iterable[str]) -> list[Listed]:
    """List both versions of each file that differs from `base`, or with no base, every file.

    Untracked files count, unless git ignores them and they are not in `also`.
    """
    tree = base or git("hash-object", "-t", "tree", "--stdin")
    options = "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=dirty"
    fields = git.entries("diff-index", *options, tree, "--")
    found = []
    for details, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = details.removeprefix(":").split()
        found.append(Listed(name, int(old_mode, 8), old_blob, is_old=True))
        found.append(Listed(name, int(new_mode, 8), new_blob if int(new_blob, 16) else None))
    untracked = git.entries("ls-files", "-z", "--others", "--exclude-standard")
    for name in {*untracked, *set(also).difference(git.entries("ls-files", "-z"))}:
        if os.path.lexists(git.cwd / name):
            found.append(Listed(name.removesuffix("/"), (git.cwd / name).lstat().st_mode, None))
    return [listed for listed in found if listed.mode]


def read(git: Git, wanted: Sequence[Listed]) -> Iterator[FileVersion]:
    by_blob: dict[str, list[Listed]] = defaultdict(list)
    for listed in wanted:
        if not stat.S_ISREG(listed.mode):
            text = FileText.described(f"link or submodule, {listed.blob}", "links or submodules")
            yield FileVersion(listed.name, listed.is_old, text)
        elif listed.blob:
            by_blob[listed.blob].append(listed)
        else:
            yield _version(listed, _from_disk(git.cwd, listed.name))
    for blob, content in _blobs(git, list(by_blob)):
        yield from (_version(listed, content) for listed in by_blob[blob])


def _version(listed: Listed, content: bytes | None) -> FileVersion:
    if content is None:
        text = FileText.described(f"too large, {listed.blob}", "too large")
        return FileVersion(listed.name, listed.is_old, text)
    text = text_of(listed.name, content)
    has_crlf = b"\r\n" in content if listed.blob else None
    is_executable = bool(listed.mode & stat.S_IXUSR)
    return FileVersion(listed.name, listed.is_old, text, is_executable, has_crlf, bool(listed.blob))


def _from_disk(root: Path, name: str) -> bytes | None:
    """Return the file's content, or None if it is too large to read."""
    try:
        return (root / name).read_bytes() if (root / name).stat().st_size <= _MOST_BYTES else None
    except OSError as error:
        raise InvalidArgument(f"cannot read {name!r}: {error.strerror}") from None


def _blobs(git: Git, ids: list[str]) -> Iterator[tuple[str, bytes | None]]:
    """Yield each id with its content, or with None if the content is too large.

    The objects are read in batches to limit memory use.
    """
    sizes = {}
    for line in git("cat-file", "--batch-check", stdin="\n".join(ids).encode()).splitlines():
        blob, *_, size = line.split()
        if not size.isdecimal():
            raise GitError(f"This clone lacks the object {blob}, and git could not fetch it.")
        if int(size) <= _MOST_BYTES:
            sizes[blob] = int(size)
        else:
            yield blob, None
    totals = zip(sizes, itertools.accumulate(sizes.values()), strict=True)
    for _, members in itertools.groupby(totals, lambda member: member[1] // _MOST_BYTES):
        batch = [blob for blob, _ in members]
        output = io.BytesIO(git.run("cat-file", "--batch", stdin="\n".join(batch).encode()).stdout)
        for blob in batch:
            output.readline()
            yield blob, output.read(sizes[blob])
            output.readline()
