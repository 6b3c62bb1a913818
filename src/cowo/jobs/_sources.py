"""Which files are worth a review."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cowo._errors import InvalidArgument
from cowo._git._command import Git
from cowo._text import printable

_HEAD_BYTES = 8000  # As much as git reads to tell whether a file is binary.
_LONGEST_LINE = 5000
_ATTRIBUTES = "linguist-generated", "linguist-vendored"
_GENERATED_NAME = re.compile(
    r"(\.lock|\.lockfile|-lock\.(json|yaml)|\.min\.(js|css)|\.(js|css)\.map|_pb2(_grpc)?\.pyi?"
    r"|\.pb\.(go|cc|h)|(^|/)(go\.sum|npm-shrinkwrap\.json))$"
)
_GENERATED_NOTICE = re.compile(
    rb"^\s*(#|//|/?\*|--|;|<!--|\"\"\").*(@generated|generated\b.*do not (edit|modify)"
    rb"|do not (edit|modify)\b.*generated)"
    rb"|^\W+(this (file|code) (is|was) )?(auto-?|automatically )generated\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sources:
    """The files to review, and those that were left out."""

    root: Path
    """The top of the repository, or else the current folder. All paths are relative to it."""
    files: list[str]
    left_out: dict[str, list[str]]
    """The other files and folders, by reason: "ignored", "binary", "generated" and so on."""


def source_files(paths: Sequence[str | Path] = (), since: str | None = None) -> Sources:
    """The text files that people wrote under `paths`, by default the current folder.

    With `since`, only those changed since the current branch left that one, committed or not.
    """
    with _repository() as git:
        wanted = ["--", *(_inside(git.cwd, Path(path)) for path in paths or ["."])]
        listing = "ls-files", "-z", "--exclude-standard"
        tracked = [*listing]
        if since is not None:
            tracked = ["diff", "-z", "--name-only", "--no-renames", _fork_point(git, since)]
        untracked = git.entries(*listing, "--others", *wanted)
        names = sorted({*untracked, *git.entries(*tracked, *wanted)})
        ignored = git.entries(*listing, "--others", "--ignored", "--directory", *wanted)
        marked = _marked_generated(git, names)

    sources = Sources(git.cwd, [], {"ignored": ignored} if ignored else {})
    for name in names:
        if not os.path.lexists(git.cwd / name):  # Deleted, or outside a sparse checkout.
            continue
        reason = "generated" if name in marked else _reason_to_leave_out(git.cwd, name)
        (sources.left_out.setdefault(reason, []) if reason else sources.files).append(name)
    return sources


@contextlib.contextmanager
def _repository() -> Iterator[Git]:
    """Outside a repository, an empty one lets git apply the folder's .gitignore files."""
    here, env = Path.cwd(), {"GIT_LITERAL_PATHSPECS": "1"}
    top = Git(here).run("rev-parse", "--show-toplevel", ok=(0, 128))
    if b"not a git repository" not in top.stderr:
        yield Git(Path(Git(here)("rev-parse", "--show-toplevel")), env)
        return
    with tempfile.TemporaryDirectory() as empty:
        git = Git(here, {**env, "GIT_DIR": empty, "GIT_WORK_TREE": str(here)})
        git("init", "--quiet")
        yield git


def _inside(root: Path, path: Path) -> str:
    if not path.exists():
        raise InvalidArgument(f"there is no file or folder {str(path)!r}")
    if not path.resolve().is_relative_to(root):
        raise InvalidArgument(f"{str(path)!r} is outside {str(root)!r}; run the command there")
    return str(path.resolve().relative_to(root))


def _fork_point(git: Git, since: str) -> str:
    hint = "In CI, fetch the whole history (fetch-depth: 0)"
    if not (commit := git.find(since)):
        raise InvalidArgument(f"--since: git knows no commit {since!r} here. {hint}")
    if not (base := git.run("merge-base", commit, "HEAD", ok=(0, 1)).stdout.decode().strip()):
        raise InvalidArgument(f"--since: {since!r} and HEAD have no commit in common. {hint}")
    return base


def _marked_generated(git: Git, names: list[str]) -> set[str]:
    given = b"".join(os.fsencode(name) + b"\0" for name in names)
    found = git("check-attr", "-z", "--stdin", *_ATTRIBUTES, stdin=given).split("\0")
    pairs = zip(found[::3], found[2::3], strict=False)
    return {name for name, value in pairs if value in ("set", "true")}


def _reason_to_leave_out(root: Path, name: str) -> str | None:
    path = root / name
    if path.is_symlink() or not path.is_file():
        return "links or submodules"
    if printable(name) != name or "\n" in name:
        return "unprintable names"
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InvalidArgument(f"cannot read {name!r}: {error.strerror}") from None
    if b"\0" in head or head.startswith((b"%PDF-", b"version https://git-lfs")):
        return "binary"
    if not head.strip():
        return "empty"
    lines = head.split(b"\n")
    has_notice = any(_GENERATED_NOTICE.search(line[:300]) for line in lines[:10])
    is_minified = max(map(len, lines)) > _LONGEST_LINE
    return "generated" if has_notice or is_minified or _GENERATED_NAME.search(name) else None
