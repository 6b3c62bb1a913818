"""Finding that a graph's worktrees cannot be made, before the tasks in front are paid for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cowo import _git as git
from cowo._agents.options import Uncommitted
from cowo._agents.run_worktrees import off_loop, worktrees_of
from cowo._flows.tasks import AgentTask, Step, Task
from cowo._runtime.scope import Scope


async def try_worktrees(
    tasks: Sequence[Task[Any]],
    scope: Scope,
    options_of: Callable[[AgentTask[Any]], Mapping[str, Any]],
) -> None:
    """Prepare one of each kind, which then serves an agent. `tasks` are in dependency order."""
    after_a_step: set[Task[Any]] = set()
    kinds: dict[tuple[Path, Uncommitted], set[git.Worktree]] = {}
    for task in tasks:
        if isinstance(task, Step) or not after_a_step.isdisjoint(task.upstream):
            after_a_step.add(task)
        options = options_of(task) if isinstance(task, AgentTask) and not task.when else {}
        if (source := options.get("worktree")) is True or isinstance(source, git.Worktree):
            place = options.get("cwd") or Path.cwd(), options.get("uncommitted", "refuse")
            recipes = kinds.setdefault(place, set())
            # A step may be yet to make a file that the set-up needs.
            if task not in after_a_step and "context" not in options:
                recipes.add(git.recipe_of(source))
    for (cwd, uncommitted), recipes in kinds.items():
        if recipes or uncommitted == "refuse":
            start = await off_loop(git.starting_point, cwd, uncommitted)
        for recipe in recipes:
            async with worktrees_of(scope.run).borrowed(cwd, recipe, start):
                pass
