"""Collecting the files that a review covers, and building the text that its agents read."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cowo._errors import InvalidArgument
from cowo._text import digest, first_few, shortened
from cowo.jobs._review import packing, versions
from cowo.jobs._review.diffs import FileDiff, compared
from cowo.jobs._review.history import ReviewedBranch, branch_since
from cowo.jobs._review.rules import quoted, rules_of
from cowo.jobs._review.selection import Selection, is_printable, on_disk

_EXCERPT_CHARS = 12_000
_MESSAGE_CHARS = 8000
_NAMES_LISTED = 50
_HOW_TO_READ = (
    "Each line has its number in the new file, and + if it was added. A removed line has - and no"
    " number. Only a deleted file has its old numbers. @@ stands for unchanged lines."
)


@dataclass(frozen=True)
class Part:
    """A part is the share of a review that one agent reads."""

    name: str
    files: tuple[str, ...] = field(repr=False)
    text: str = field(repr=False)
    """The AGENTS.md files that apply, the commit messages, and the code or diff, for a prompt."""


@dataclass(frozen=True, eq=False)
class Sources:
    """The files to review, and those that were left out."""

    root: Path
    """The top of the repository, or else the current folder. All paths are relative to it."""
    files: list[str]
    """The files to review, apart from those that a change deletes."""
    left_out: dict[str, list[str]]
    """The other files and folders, by reason: "ignored", "binary", "generated" and so on."""
    digest: str = ""
    """A short hash of the change. An edit to any file alters it, even to one that is left out."""
    _branch: ReviewedBranch | None = field(default=None, repr=False)
    _diffs: dict[str, FileDiff] = field(default_factory=dict, repr=False)
    _rules: dict[str, list[str]] = field(default_factory=dict, repr=False)

    @property
    def deleted(self) -> list[str]:
        """The files that the change deletes. They are reviewed too."""
        return [name for name, diff in self._diffs.items() if not diff.new]

    @property
    def base(self) -> str | None:
        """The git id that the change is compared with, for use in `git show BASE:FILE`."""
        return self._branch.base if self._branch else None

    def parts(self, whole: int = 100_000, size: int = 50_000) -> list[Part]:
        """Return one part if all fits in `whole` characters, or else parts of up to `size`.

        Parts follow the folders. A file is cut only if it alone is longer than `whole`.
        """
        sections = [section for name in self._diffs for section in self._sections(name, whole)]
        if sum(len(section.text) for section in sections) <= whole:
            return [self._part(sections, is_whole=True)] if sections else []
        return [self._part(group, is_whole=False) for group in packing.packed(sections, size)]

    def overview(self) -> Part:
        """Return a part that says what happened to each file, and has none of their text."""
        listing = _listing("The files", list(map(self._heading, self._diffs)), len(self._diffs))
        blocks = [*self._background(self._diffs, is_whole=True), *listing]
        return Part("across the parts", tuple(self._diffs), "\n\n".join(blocks))

    def around(self, file: str, line: int) -> str | None:
        """Return a prompt's text for one place, or None if the review does not cover the file."""
        if file not in self._diffs:
            return None
        sections = list(self._sections(file, _EXCERPT_CHARS))
        nearest = next(
            (section for section in sections if f"\n{line:>4} " in section.text), sections[0]
        )
        text = self._part([nearest], is_whole=False).text
        text += "\n(The rest of this file is not shown.)" if sections[1:] else ""
        others = [self._heading(name) for name in self._diffs if self.base and name != file]
        return "\n\n".join([text, *_listing("The rest of the change", others)])

    def lines(self, file: str) -> list[str] | None:
        """Return the lines of a file of the project, or of a deleted one, or else None."""
        if file != posixpath.normpath(file).lstrip("/"):  # Reject aliases such as "./a.py".
            return None
        text = self._diffs[file].latest.text if file in self._diffs else on_disk(self.root, file)
        if text is None:
            return None
        if text.is_verbatim:
            return text.lines
        by_number = dict(zip(text.numbers, text.lines, strict=True))
        return [by_number.get(number, "") for number in range(1, max(by_number) + 1)]

    def _heading(self, name: str) -> str:
        return f"{name} ({self._diffs[name].summary()})" if self._branch else name

    def _sections(self, name: str, size: int) -> Iterator[packing.FileSection]:
        rows = self._diffs[name].rows(marked=bool(self._branch))
        return packing.sections(name, self._heading(name), rows, size)

    def _part(self, sections: list[packing.FileSection], *, is_whole: bool) -> Part:
        files = tuple(dict.fromkeys(section.file for section in sections))
        heading = f"## The diff\n\n{_HOW_TO_READ}" if self._branch else "## The files"
        blocks = [*self._background(files, is_whole=is_whole), heading]
        text = "\n\n".join([*blocks, *(section.text for section in sections)])
        return Part(" ".join(first_few(files, 1)), files, text)

    def _background(self, files: Collection[str], *, is_whole: bool) -> Iterator[str]:
        """Yield the prompt blocks that come before the code, such as rules and commit messages.

        Unless `is_whole`, only what concerns `files` is included. An edit to another part then
        leaves this prompt unchanged, and its cached review valid.
        """
        names = {version.name for file in files for version in self._diffs[file].versions}
        for folder in sorted(_folders(names) & self._rules.keys()):
            yield from self._rules[folder]
        if not self._branch:
            return
        commits = [commit for commit in self._branch.commits if is_whole or commit.files & names]
        if messages := "\n\n".join(quoted(commit.message) for commit in commits):
            yield f"## The commit messages\n\n{shortened(messages, _MESSAGE_CHARS)}"
        unshown = [
            f"{name} ({why})"
            for why, names in (self.left_out.items() if is_whole else ())
            for name in names
            if why not in ("ignored", "private", "unchanged text") and is_printable(name)
        ]
        yield from _listing("Changed too, and left out of the review", unshown)


def source_files(
    paths: Sequence[str | Path] = (), since: str | None = None, exclude: Sequence[str] = ()
) -> Sources:
    """Find the text files that people wrote under `paths`, by default the current folder.

    With `since`, take only those changed since the current branch left that one, committed or not.
    `exclude` has patterns as in a .gitignore. A file that `paths` names is never excluded.
    """
    left_out: dict[str, list[str]] = defaultdict(list)
    with versions.repository() as git:
        selection = Selection(git, paths)
        branch = None if since is None else branch_since(git, since)
        base = branch.base if branch else None
        listed = versions.differences(git, base, selection.named)
        if not branch:
            # With `since`, all files are kept for now, as a selected one may have moved anywhere.
            listed = [version for version in listed if selection.covers(version.name)]
        names = {version.name for version in listed}
        _require_existing(git.cwd, selection.paths, names)
        selection.check_names(names, exclude, base)

        unread = {
            name: why
            for name, why in selection.reasons.items()
            if not branch or why in ("private", "secrets") or not is_printable(name)
        }
        for name in filter(selection.covers, unread):
            left_out[unread[name]].append(name)

        diffs = {}
        read = compared(versions.read(git, [file for file in listed if file.name not in unread]))
        for diff in read:
            name = diff.latest.name
            if not any(selection.covers(version.name) for version in diff.versions):
                left_out["outside this folder"] += [] if paths else [name]
            elif (reason := selection.reason(diff)) == "unprintable names" and branch and diff.new:
                raise InvalidArgument(f"{name!r} cannot be shown. Rename it, or use --exclude")
            elif reason:
                left_out[reason].append(name)
            else:
                diffs[name] = diff
                if diff.new and not diff.new.text.is_text:
                    # Only the old version is text that can be shown.
                    left_out[str(diff.new.text.reason)].append(name)
        left_out["unchanged text"] += selection.named - names - _folders(names)
        ignoring = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        if folders := selection.paths - selection.named:
            left_out["ignored"] += {*git.entries(*ignoring, "--", *folders)} - names
        shown = (version.name for diff in diffs.values() for version in diff.versions)
        rules = rules_of(git, _folders(filter(is_printable, shown)), base)

    files = [name for name, diff in diffs.items() if diff.new and diff.new.text.is_text]
    reasons = {why: sorted(names) for why, names in sorted(left_out.items()) if names}
    # Empty uncommitted files stay out of the digest, since `cowo review > FILE` creates one.
    edits = [
        (diff.latest.name, diff.summary(), diff.latest.text.lines)
        for diff in read
        if branch and (diff.old or diff.latest.is_in_git or diff.latest.text.lines)
    ]
    return Sources(git.cwd, files, reasons, digest(edits)[:12], branch, diffs, rules)


def _require_existing(root: Path, paths: Iterable[str], listed: Collection[str]) -> None:
    """Raise if a path does not exist, or lies in a nested repository.

    A path that git has listed counts as existing, even if it was deleted or is not checked out.
    """
    for path in {*paths} - {*listed} - _folders(listed):
        if not (root / path).exists():
            raise InvalidArgument(f"there is no file or folder {path!r}")
        if any((root / folder / ".git").exists() for folder in _folders([path]) - {"."}):
            raise InvalidArgument(f"{path!r} is in another repository; run the command there")


def _folders(files: Iterable[str]) -> set[str]:
    """Return every folder that contains one of the files, at any depth, including "."."""
    parents = {posixpath.dirname(file) for file in files}
    return {str(up) for parent in parents for up in PurePosixPath(parent, "file").parents}


def _listing(title: str, items: list[str], most: int = _NAMES_LISTED) -> Iterator[str]:
    if items:
        yield f"## {title}\n\n" + "\n".join(f"- {item}" for item in first_few(items, most))
