"""Deciding which files a review covers, and why it leaves out the others."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from cowo._codex.sandbox import private_paths
from cowo._errors import InvalidArgument
from cowo._git._command import Git
from cowo._masking import masked
from cowo._text import printable
from cowo.jobs._review.diffs import FileDiff, git_without_settings
from cowo.jobs._review.texts import FileText, reason_by_name, text_of

_MARKS = "linguist-generated", "linguist-vendored"


def on_disk(root: Path, file: str) -> FileText | None:
    """Read a file, if it is in the project, agents may see it, and no link leads to it."""
    path = root / file
    with contextlib.suppress(OSError, ValueError):
        # The name may come from a model, and be invalid.
        is_plain = path.is_file() and path == path.resolve() and path.is_relative_to(root)
        if is_plain and reason_by_name(file) != "secrets" and not _private(root, [file]):
            return text_of(file, path.read_bytes())
    return None


def is_printable(name: str) -> bool:
    return printable(name) == masked(name) and "\n" not in name


class Selection:
    """A selection holds the paths that the user gave, and the rules that apply to their files."""

    def __init__(self, git: Git, paths: Sequence[str | Path]) -> None:
        self._git = git
        self.paths = {_from_top(git.cwd, Path(path)) for path in paths or ["."]}
        self.named = {path for path in self.paths if not (git.cwd / path).is_dir()}
        """The files that the user named directly, and not through a folder."""
        self.reasons: dict[str, str] = {}
        """The reason for leaving out each file that can be ruled out without reading it."""
        self._insisted_on = set(self.named)

    def covers(self, name: str) -> bool:
        return not self.paths.isdisjoint([name, *map(str, PurePosixPath(name).parents)])

    def check_names(self, names: Collection[str], exclude: Sequence[str], base: str | None) -> None:
        """Record in `reasons` the files that their name, git attributes or `exclude` rule out."""
        generated, not_generated = _marks(self._git, names)
        if base and generated:
            # A file counts as generated only if the base commit says so too. Otherwise a change
            # could exempt its own files by editing .gitattributes.
            at_base = self._git.with_env(GIT_INDEX_FILE=f"{self._git.env['GIT_INDEX_FILE']}.base")
            at_base("read-tree", base)
            generated = _marks(at_base, generated, "--cached")[0]
        self._insisted_on |= not_generated
        excluded = _matching(names, exclude) - self.named
        private = _private(self._git.cwd, names)
        for name in names:
            reason = reason_by_name(name)
            if name in private:
                self.reasons[name] = "private"
            elif reason == "secrets" and name not in self.named:
                self.reasons[name] = reason
            elif name in excluded:
                self.reasons[name] = "excluded"
            elif name not in self._insisted_on and (reason or name in generated):
                self.reasons[name] = reason or "generated"

    def reason(self, diff: FileDiff) -> str | None:
        """Return the reason for leaving the file out, or None if it is to be reviewed.

        Both the old and the new version must have a reason, so that an edit cannot hide its own
        file, for example by adding a "generated" notice.
        """
        reasons = []
        for version in diff.versions:
            name = version.name
            text = version.text
            is_insisted_on = name in self._insisted_on and text.is_text and text.reason != "empty"
            # Removing an empty file, such as an __init__.py, can break code, so it is reviewed.
            is_removed_empty = text.reason == "empty" and not (diff.new and diff.new.name == name)
            by_content = None if is_insisted_on or is_removed_empty else text.reason
            reasons.append(self.reasons.get(name, by_content))
        if all(reasons):
            return reasons[-1]
        if not is_printable(diff.latest.name):
            return "unprintable names"
        return None if diff.summary() else "unchanged text"


def _private(root: Path, names: Collection[str]) -> set[str]:
    """Return the names that the sandbox hides from agents, which no prompt may quote either."""
    hidden = {root / ".git", *private_paths.find(os.environ, [root]).hidden}
    return {name for name in names if not hidden.isdisjoint([root / name, *(root / name).parents])}


def _marks(git: Git, names: Collection[str], *options: str) -> tuple[set[str], set[str]]:
    """Return the files that .gitattributes marks as generated or vendored, and as not generated."""
    git = Git(git.cwd, git.env, {"core.attributesFile": os.devnull, "core.sparseCheckout": "false"})
    fields = git("check-attr", "-z", "--stdin", *options, *_MARKS, stdin=_listed(names)).split("\0")
    generated = set()
    not_generated = set()
    for name, mark, value in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        if value in ("set", "true"):
            generated.add(name)
        elif value in ("unset", "false") and mark == "linguist-generated":
            not_generated.add(name)
    return generated, not_generated


def _from_top(root: Path, path: Path) -> str:
    if not path.resolve().is_relative_to(root):
        raise InvalidArgument(f"{str(path)!r} is outside {str(root)!r}; run the command there")
    return str(path.resolve().relative_to(root))


def _matching(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """Return the names that the patterns would match as lines of a .gitignore at the top."""
    if not patterns:
        return set()
    with git_without_settings() as git:
        lines = [pattern.replace("./", "/", pattern.startswith("./")) for pattern in patterns]
        (git.cwd / ".gitignore").write_bytes(os.fsencode("\n".join(lines)))
        # Git would read a leading colon as pathspec magic, so each name starts with "./".
        given = _listed([f"./{name}" for name in names])
        matched = git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=given, ok=(0, 1))
    return {name.removeprefix("./") for name in os.fsdecode(matched.stdout).split("\0")}


def _listed(names: Collection[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)
