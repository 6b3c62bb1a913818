"""Pairing the old and new versions of files, and showing how they differ, with line numbers."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cowo._git._command import Git
from cowo._text import digest, printable
from cowo.jobs._review.versions import FileVersion

_CONTEXT = 10
"""The number of unchanged lines that a reviewer sees on each side of a change."""
_GITHUB_CONTEXT = 3
_PATCH = re.compile(r"^diff --git a/\w+/(\d+)/\w+ b/\w+/(\d+)/\w+$", re.MULTILINE)
_HUNK = re.compile(r"^@@ -[\d,]+ \+(\d+)[\d,]* @@ ?(.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Hunk:
    """A hunk is a run of changed lines, with the unchanged lines around them."""

    start: int
    """The hunk's first line in the new version, counting from 1."""
    heading: str
    rows: list[str]
    """The hunk's lines, each of which starts with a space, a plus or a minus."""


@dataclass(frozen=True)
class FileDiff:
    """The change to one file. An added file has no `old` version, and a deleted one no `new`."""

    old: FileVersion | None
    new: FileVersion | None
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def versions(self) -> list[FileVersion]:
        return [version for version in (self.old, self.new) if version]

    @property
    def latest(self) -> FileVersion:
        """The version whose name and line numbers a finding uses."""
        return self.versions[-1]

    def summary(self) -> str:
        """Describe the change in a few words. Return "" if a reviewer could see no difference."""
        old = self.old
        new = self.new
        if not (old and new):
            return "added" if new else "deleted"
        notes = []
        if old.name != new.name:
            source = printable(old.name).replace("\n", "\\n")
            notes.append(f"moved from {source}" + ("" if self.hunks else ", with the same text"))
        if self.hunks:
            notes.append("edited")
        if old.is_executable != new.is_executable:
            notes.append("now executable" if new.is_executable else "no longer executable")
        if {old.has_crlf, new.has_crlf} == {True, False}:
            notes.append(f"line endings now {'CRLF' if new.has_crlf else 'LF'}")
        return ", ".join(notes)

    def rows(self, *, marked: bool = True) -> Iterator[str]:
        """Yield the diff's lines for a reviewer. Without `marked`, added lines have no plus."""
        text = self.latest.text
        if not (self.old and self.new):
            mark = ("+" if self.new else "-") if marked else " "
            for number, line in zip(text.numbers, text.lines, strict=True):
                yield f"{number:>4} {mark}{line}"
        for hunk in self.hunks:
            yield f"@@ {hunk.heading}".rstrip()
            yield from (f"{number or '':>4} {row}" for number, row in self._numbered(hunk))

    def lines_on_github(self) -> set[int]:
        """Return the numbers of the latest version's lines that a pull request's diff shows."""
        if not (self.old and self.new):
            return set(self.latest.text.numbers)
        return {
            number
            for hunk in self.hunks
            for at, (number, _) in enumerate(self._numbered(hunk))
            for row in hunk.rows[max(0, at - _GITHUB_CONTEXT) : at + _GITHUB_CONTEXT + 1]
            if number and not row.startswith(" ")
        }

    def _numbered(self, hunk: Hunk) -> Iterator[tuple[int | None, str]]:
        index = hunk.start - 1
        for row in hunk.rows:
            if row.startswith("-"):
                yield None, row
            else:
                yield self.latest.text.numbers[index], row
                index += 1


@contextlib.contextmanager
def git_without_settings() -> Iterator[Git]:
    """Yield git in an empty repository, where nothing that the user has configured applies."""
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}
        git = Git(Path(folder), {**env, "GIT_ATTR_NOSYSTEM": "1", "XDG_CONFIG_HOME": folder})
        git("init", "--quiet", "--template=")
        yield git


def compared(versions: Iterable[FileVersion]) -> list[FileDiff]:
    """Pair the versions into one diff for each file, moved or not, in order of their names."""
    old: dict[str, FileVersion] = {}
    new: dict[str, FileVersion] = {}
    for version in versions:
        (old if version.is_old else new)[version.name] = version
    # Whole files need no diff, unless one that was deleted may have become one that was added.
    may_have_moves = old.keys() - new.keys() and new.keys() - old.keys()
    names = sorted(old.keys() | new.keys() if may_have_moves else old.keys() & new.keys())

    diffs = []
    for source, target, hunks in _patches(names, old, new):
        if source in old and target in new:
            diffs.append(FileDiff(old.pop(source), new.pop(target), hunks))
    diffs += [FileDiff(old.get(name), new.get(name)) for name in old.keys() | new.keys()]
    return sorted(diffs, key=lambda diff: diff.latest.name)


def _patches(
    names: list[str], old: dict[str, FileVersion], new: dict[str, FileVersion]
) -> Iterator[tuple[str, str, list[Hunk]]]:
    """Yield the old name, the new name and the hunks of each file whose text or name differs."""
    if not names:
        return
    with git_without_settings() as git:
        for side, versions in (("old", old), ("new", new)):
            (git.cwd / side).mkdir()
            for number, name in enumerate(names):
                if version := versions.get(name):
                    # A hashed name needs no quoting in git's output, and still lets git prefer a
                    # move that keeps the file's name.
                    path = git.cwd / side / str(number) / digest(Path(name).name)
                    path.parent.mkdir()
                    path.write_bytes("".join(f"{line}\n" for line in version.text.lines).encode())
        options = "--no-index", "--no-ext-diff", "--text", "-M", "-l0", f"-U{_CONTEXT}"
        output = git.run("diff", *options, "old", "new", ok=(0, 1)).stdout.decode(errors="replace")

    for source, target, patch in _in_threes(_PATCH.split(output)):
        hunks = [
            Hunk(int(start), heading, body.rstrip("\n").split("\n"))
            for start, heading, body in _in_threes(_HUNK.split(patch))
        ]
        yield names[int(source)], names[int(target)], hunks


def _in_threes(pieces: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each match's two groups and the text after it, from the result of `re.split`."""
    return zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True)
