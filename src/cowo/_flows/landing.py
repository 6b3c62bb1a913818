"""`cowo.land`, the task that merges agents' git changes into a branch, and its result."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import InitVar, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cowo import _checks as checks, _git as git
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import Options, validated
from cowo._agents.checking import CommandBase
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import GitError, InvalidArgument
from cowo._flows.agent_nodes import options_of
from cowo._flows.landing_repairs import reason_for
from cowo._flows.landing_work import LandingWork, Settings
from cowo._flows.node import Input, Node
from cowo._flows.operations import Operation
from cowo._flows.tasks import SKIPPED, AgentTask, Each, Gate, Join, Task, Ups
from cowo._public import public
from cowo._runtime.scope import Scope
from cowo._text import as_text, headline, require_text


@public
@dataclass(frozen=True)
class Landing:
    """The outcome of `land`."""

    branch: str
    commit: str | None
    """The last commit that passed, or None if nothing was to land and the branch does not exist."""
    landed: list[git.Changes[Any]]
    """The changes that the branch has, each as it was after any repairs."""
    rejected: dict[str, str]
    """The reason for each change left out, by its branch, or by its task's name if that failed."""
    unchanged: list[git.Changes[Any]] = field(default_factory=list)
    """The results of the agents that changed nothing. Their answers may say why."""
    # This is not a field, so that it stays out of comparisons and of the journal's keys.
    if TYPE_CHECKING:  # A type checker would not let an InitVar be read.
        flaky: Sequence[str] = ()
        """The tests that both failed and passed on the same files."""
    else:
        flaky: InitVar[Sequence[str]] = ()

    def __post_init__(self, *values: Sequence[str]) -> None:
        [flaky] = values
        vars(self).update({"flaky": flaky} if flaky else {})

    def __str__(self) -> str:
        summary = f"Landed {len(self.landed)} on {self.branch}, rejected {len(self.rejected)}."
        if self.unchanged:
            summary += f" {len(self.unchanged)} changed nothing."
        if self.flaky:
            summary += f"\nFlaky: {', '.join(self.flaky)}"
        reasons = [f"{name}: {why}" for name, why in self.rejected.items()]
        answers = [
            f"Changed nothing: {headline(as_text(result.value), 200)}" for result in self.unchanged
        ]
        return "\n\n".join([summary, *reasons, *answers])


class Land(Operation[Landing]):
    kind = "land"
    __slots__ = ("defaults", "settings")

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        settings: Settings,
        defaults: dict[str, Any],
    ) -> None:
        super().__init__(label, when, join)
        self.settings = settings
        self.defaults = defaults

    async def refuse_early(self, scope: Scope) -> None:
        sources = [task for task, passes in self.upstream.items() if passes]
        if not sources:
            raise InvalidArgument("land needs changes: put worktree tasks before it, with >>")
        agents = {task.label: options_of(task) for task in sources if isinstance(task, AgentTask)}
        for label, options in agents.items():
            if not options.get("worktree"):
                raise InvalidArgument(f"land takes changes, and {label!r} has no worktree=")
        folders = (options["cwd"] for options in agents.values() if "cwd" in options)
        cwd = next(folders, self._options(scope).cwd)
        await in_thread(self._require_movable, cwd, join=True)

    async def perform(self, node: Node, inputs: list[Input], scope: Scope) -> Landing:
        changes = _changes_before(node)
        work = await in_thread(
            LandingWork, self.settings, changes, self._options(scope), scope, join=True
        )
        commit, candidates = await work.run()
        if work.stopped_by:
            raise work.stopped_by
        landed = [candidate.change.latest for candidate in candidates if candidate.landed]
        rejected = {}
        for candidate in candidates:
            if candidate.landed:
                continue
            latest = candidate.change.latest.branch
            branch = latest if self.settings.squash else candidate.change.first.branch
            whereabouts = f"\nIts last repair is on {latest}." if latest != branch else ""
            rejected[str(branch)] = reason_for(candidate) + whereabouts
        rejected |= dict(_failures_before(node))
        unchanged = [change for change in changes if not change.changed]
        return Landing(self.settings.into, commit, landed, rejected, unchanged, work.flaky)

    def _options(self, scope: Scope) -> Options:
        return Options.resolve({**current_defaults(), **self.defaults}, scope.run.runtime.env)

    def _require_movable(self, cwd: Path) -> None:
        try:
            repo = git.Repository.containing(cwd)
        except GitError:
            return  # The changes may be to another folder's repository.
        git.Target(repo, self.settings.into, None).require_movable()


def land(
    *,
    into: str,
    check: Callable[..., Any] | None = None,
    repairs: int = 2,
    squash: bool = False,
    cwd: str | os.PathLike[str] | None = None,
    label: str = "land",
    when: Callable[[Ups], Any] | None = None,
    join: Join = "succeeded",
) -> Task[Landing]:
    """Make a merge queue for the upstream changes, or lists of them. Your checkout is untouched.

    Args:
        into: A branch that is not checked out. It is made from HEAD if missing, and moves only to
            commits that have passed the check.
        check: A `cowo.command`, or a function of the folder, or of the changes and the folder.
        repairs: How often a change that conflicts or fails may go back to its author.
        squash: Land each change as one commit on a straight line, and delete its branch.
        cwd: Where in the checkout to run the check. By default, in each author's `cwd`.
    """
    validated({"check": check})
    validated({"repairs": repairs})
    given = validated({"cwd": cwd})
    checks.flag("squash", squash)
    settings = Settings(require_text("into", into), check, repairs, given.get("cwd"), squash)
    return Land(label, when, join, settings, {**current_defaults(), **given})


def results_before(node: Node) -> Iterator[tuple[Node, Any]]:
    """Yield each upstream result with its node. A command yields None, then what it ran on."""
    for source, passes in node.upstream.items():
        if passes:
            yield from _results_of(source)


def _results_of(node: Node) -> Iterator[tuple[Node, Any]]:
    def is_command(source: Node) -> bool:
        is_gate = isinstance(source.task, Gate)
        return isinstance(source.task, CommandBase) or (
            is_gate and any(map(is_command, source.upstream))
        )

    if isinstance(node.task, Each) and node.parts is not None:
        for part in filter(None, node.parts):
            yield from _results_of(part)
    elif node.done and is_command(node):
        yield node, None
        yield from results_before(node)
    elif node.done:
        yield from ((node, value) for value in _flattened(node.run.result))


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flattened(item)
    elif value is not None and value is not SKIPPED:
        yield value


def _changes_before(node: Node) -> list[git.Changes[Any]]:
    changes: list[git.Changes[Any]] = []
    for source, item in results_before(node):
        if item is None:
            continue
        if not isinstance(item, git.Changes):
            raise InvalidArgument(
                f"land takes worktree tasks' results, and {source.run.name!r} gave {item!r:.60}"
            )
        changes.append(item)
    if len(repos := {str(change.repo) for change in changes}) > 1:
        raise InvalidArgument(f"land takes changes to one repository, not {sorted(repos)}")
    return changes


def _failures_before(node: Node) -> Iterator[tuple[str, str]]:
    """Yield the name and reason of each failed task that would have given `node` a change."""
    pending = [source for source, passes in node.upstream.items() if passes]
    for source in pending:
        if source.parts is not None:
            pending += filter(None, source.parts)
        elif error := source.run.error:
            text = "\n".join(
                [getattr(error, "message", str(error)), *getattr(error, "__notes__", ())]
            )
            yield source.run.name, f"It failed before it could land. {type(error).__name__}: {text}"
        elif isinstance(source.task, Gate):
            pending += (earlier for earlier, passes in source.upstream.items() if passes)
