"""Finding that a graph's worktrees cannot be made, before the tasks in front are paid for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cowo import _git as git
from cowo._agents.options import Uncommitted
from cowo._agents.run_worktrees import off_loop, worktrees_of
from cowo._flows.tasks import AgentTask, Task
from cowo._runtime.scope import Scope


async def try_worktrees(
    tasks: Sequence[Task[Any]],
    scope: Scope,
    options_of: Callable[[AgentTask[Any]], Mapping[str, Any]],
) -> None:
    """Prepare one of each kind, which then serves an agent. `tasks` are in dependency order."""
    after_a_step: set[Task[Any]] = set()
    kinds: dict[tuple[Path, git.Worktree, Uncommitted], bool] = {}
    for task in tasks:
        if task.kind == "step" or not after_a_step.isdisjoint(task.upstream):
            after_a_step.add(task)
        options = options_of(task) if isinstance(task, AgentTask) and not task.when else {}
        source = options.get("worktree")
        if source is True or (isinstance(source, git.Worktree) and not source.start):
            cwd, recipe = options.get("cwd") or Path.cwd(), git.recipe_of(source)
            kind = cwd, recipe, options.get("uncommitted", "refuse")
            # A step may be yet to make a file that the set-up needs.
            can_try = task not in after_a_step and "context" not in options
            kinds[kind] = kinds.get(kind, False) or can_try
    shared = worktrees_of(scope.run)
    for (cwd, recipe, uncommitted), can_try in kinds.items():
        if can_try or uncommitted == "refuse":
            start = await off_loop(shared.start_of, cwd, None, recipe, uncommitted)
        if can_try:
            async with shared.borrowed(cwd, recipe, start):
                pass
