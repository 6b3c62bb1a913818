"""This module defines `Changes`, the result of an agent that worked in a git worktree."""

import importlib
from dataclasses import InitVar, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from cowo._git._command import Git
from cowo._git._recipe import Worktree
from cowo._public import public

T = TypeVar("T")

# `diff-tree` ignores all diff settings but these.
_DIFF_CONFIG = {
    "core.abbrev": "12",
    "core.attributesFile": "/dev/null",
    "core.quotePath": "false",
    "diff.indentHeuristic": "true",
    "diff.renameLimit": "1000",
    "diff.suppressBlankEmpty": "false",
}


@public
class CommandResult(NamedTuple):
    """The exit code and output of a command that `Changes.run` ran."""

    exit_code: int | None
    """The exit code, or None if the command timed out."""
    output: str
    """The text that the command wrote to stdout and stderr."""


@public
@dataclass(frozen=True)
class Changes(Generic[T]):
    """An agent's answer, and what it changed in its worktree."""

    value: T
    """The agent's answer."""
    repo: Path
    base: str
    """The commit that the agent started from."""
    commit: str
    """The commit that holds the agent's finished work."""
    branch: str | None
    """The branch that holds the work, or None if nothing changed."""
    kept: Path | None = None
    """The worktree's folder, if it holds something that git did not save."""
    # These are not fields, so that they stay out of comparisons and of the journal's keys.
    worktree: InitVar[Worktree | None] = None
    """The settings that prepared the worktree. Work that builds on this one inherits them."""
    if TYPE_CHECKING:  # A type checker would not let an InitVar be read.
        label: str | None = None
        """The name of the task that made these changes."""
    else:
        label: InitVar[str | None] = None

    def __post_init__(self, *values: Any) -> None:
        given = dict(zip(("worktree", "label"), values, strict=True))
        vars(self).update({name: value for name, value in given.items() if value is not None})

    @property
    def changed(self) -> bool:
        return self.branch is not None

    @property
    def diff(self) -> str:
        """Return the changes as a patch for reading, in which binary files are only named."""
        if not self.changed:
            return ""
        git = Git(self.repo, config=_DIFF_CONFIG)
        options = "--patch", "--find-renames", "--submodule=diff"
        patch = git.run("diff-tree", *options, self.base, self.commit, "--")
        return patch.stdout.decode(errors="replace")

    @property
    def files(self) -> list[str]:
        """Return the paths added, changed or removed, relative to the top of the repository."""
        if not self.changed:
            return []
        git = Git(self.repo)
        return git.entries("diff-tree", "-r", "-z", "--name-only", self.base, self.commit, "--")

    async def run(self, line: str, **options: Any) -> CommandResult:
        """Run a shell command on this work, in a throw-away worktree. A failure raises nothing.

        The options are `network`, `sandbox`, `timeout` and `label`, as for `cowo.command`.
        """
        # The module is imported by name, since commands are in a layer above this one.
        commands = importlib.import_module("cowo._flows.command_nodes")
        result: CommandResult = await commands.run_on_changes(self, line, options)
        return result

    def __str__(self) -> str:
        note = f"(changes are on git branch {self.branch})" if self.changed else "(no changes)"
        return note if self.value is None else f"{self.value}\n\n{note}"


@dataclass(frozen=True)
class Conflicted(Changes[None]):
    """A merge commit whose files still contain conflict markers.

    The commit that resolves the conflict replaces this one, so that no marker enters the history.
    """

    parents: list[str] = field(default_factory=list)


def recipe_of(source: Any) -> Worktree:
    """Return the worktree settings that a value of the `worktree=` option implies."""
    recipe = getattr(source, "worktree", None) if isinstance(source, Changes) else source
    return recipe if isinstance(recipe, Worktree) else Worktree()
