"""Which files a review covers, and why it leaves out the others."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from cowo._codex import private_paths
from cowo._errors import InvalidArgument
from cowo._git._command import Git
from cowo._text import printable
from cowo.jobs._review.diffs import FileDiff, git_without_settings
from cowo.jobs._review.texts import reason_by_name

_MARKS = "linguist-generated", "linguist-vendored"


def is_private(path: Path, hidden: Collection[Path]) -> bool:
    return path in hidden or any(parent in hidden for parent in path.parents)


def hidden_paths(root: Path) -> set[Path]:
    """What the sandbox hides from agents must not reach them in a prompt either."""
    return {root / ".git", *private_paths.find(os.environ, [root]).hidden}


class Selection:
    """A selection holds the paths that the user gave, and the rules that apply to their files."""

    def __init__(self, git: Git, paths: Sequence[str | Path]) -> None:
        self._git = git
        self.paths = {_from_top(git.cwd, Path(path)) for path in paths or ["."]}
        self.named = {path for path in self.paths if not (git.cwd / path).is_dir()}
        """The files that the user named, as against those in a folder that was named."""
        self._insisted_on = set(self.named)
        self._reasons: dict[str, str | None] = {}

    def covers(self, name: str) -> bool:
        return name in self.paths or not self.paths.isdisjoint(
            map(str, PurePosixPath(name).parents)
        )

    def check_names(self, names: Collection[str], exclude: Sequence[str]) -> None:
        """Find the reasons to leave a file out that need no look at its content."""
        marked = self._marks(names)
        excluded = _matching(names, exclude) - self.named
        self._insisted_on |= {name for name in marked if not marked[name]} - excluded
        for name in set(names) - self._insisted_on:
            reason = "generated" if marked.get(name) else reason_by_name(name)
            self._reasons[name] = "excluded" if name in excluded else reason

    def reason_by_name(self, name: str) -> str | None:
        is_unprintable = printable(name) != name or "\n" in name
        return "unprintable names" if is_unprintable else self._reasons.get(name)

    def reason(self, diff: FileDiff) -> str | None:
        """A file is left out only if each of its versions is, so no edit can hide its own file."""
        reasons = []
        for version in diff.versions:
            name, text = version.name, version.text
            if (by_name := self.reason_by_name(name)) == "unprintable names":
                return by_name
            is_insisted_on = name in self._insisted_on and text.is_text and text.reason != "empty"
            # An empty file, such as a package's __init__.py, can be missed once it is gone.
            is_missed = text.reason == "empty" and not (diff.new and diff.new.name == name)
            reasons.append(by_name or (None if is_insisted_on or is_missed else text.reason))
        if all(reasons):
            return reasons[-1]
        return None if diff.summary() else "unchanged text"

    def _marks(self, names: Collection[str]) -> dict[str, bool]:
        """Return True for a file that .gitattributes calls generated or vendored, and False for
        one that it says is not generated."""
        git = Git(self._git.cwd, self._git.env, {"core.attributesFile": os.devnull})
        fields = git("check-attr", "-z", "--stdin", *_MARKS, stdin=_listed(names)).split("\0")
        marks: dict[str, bool] = {}
        for name, mark, value in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            if value in ("set", "true"):
                marks.setdefault(name, True)
            elif value in ("unset", "false") and mark == "linguist-generated":
                marks[name] = False
        return marks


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
        given = _listed([f"./{name}" for name in names])  # A colon must not start a name.
        matched = git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=given, ok=(0, 1))
    return {name.removeprefix("./") for name in os.fsdecode(matched.stdout).split("\0")}


def _listed(names: Collection[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)
