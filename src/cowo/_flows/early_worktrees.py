"""Trying out a graph's git worktrees at its start, so a bad set-up fails before any spending."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cowo import _git as git
from cowo._concurrency.sync_calls import in_thread
from cowo._flows.agent_nodes import options_of
from cowo._flows.tasks import AgentTask, Task
from cowo._runtime.scope import Scope


async def try_worktrees(tasks: Sequence[Task[Any]], scope: Scope) -> None:
    """Prepare one worktree of each kind, for an agent to reuse. `tasks` are in dependency order."""
    wanted = {task: given for task in tasks if (given := _wanted_by(task))}
    if not wanted:
        return
    from cowo._agents.worktrees.run_worktrees import worktrees_of

    # A step may be yet to make a file that the set-up needs, or the branch to start from.
    too_early: set[Task[Any]] = set()
    kinds: dict[tuple[Any, ...], bool] = {}
    for task in tasks:
        if task.kind == "step" or not too_early.isdisjoint(task.upstream):
            too_early.add(task)
        if options := wanted.get(task):
            cwd = options.get("cwd") or Path.cwd()
            recipe = git.recipe_of(options["worktree"])
            kind = cwd, recipe.start, recipe, options.get("uncommitted", "refuse")
            can_try = task not in too_early and "context" not in options
            kinds[kind] = kinds.get(kind, False) or can_try
    shared = worktrees_of(scope.run)
    for (cwd, revision, recipe, uncommitted), can_try in kinds.items():
        if revision and not (can_try and await in_thread(git.has_commit, cwd, revision, join=True)):
            continue
        if can_try or uncommitted == "refuse":
            start = await in_thread(shared.start_of, cwd, revision, recipe, uncommitted, join=True)
        if can_try:
            async with shared.borrowed(cwd, recipe, start):
                pass


def _wanted_by(task: Task[Any]) -> Mapping[str, Any] | None:
    """Return the task's options if it is an agent that is sure to need a new worktree."""
    if task.when or not isinstance(task, AgentTask):
        return None
    options = options_of(task)
    source = options.get("worktree")
    is_new = source is True or (source is not None and isinstance(source, git.Worktree))
    return options if is_new else None
