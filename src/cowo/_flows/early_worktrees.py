"""Finding that a graph's worktrees cannot be made, before the tasks in front are paid for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from cowo import _git as git
from cowo._agents.defaults import current_defaults
from cowo._flows.tasks import AgentTask, Each, Task
from cowo._runtime.scope import Scope

OptionsOf = Callable[[AgentTask[Any]], Mapping[str, Any]]

_DECIDE_THE_PLACE = frozenset({"cwd", "uncommitted", "context"})


async def try_worktrees(tasks: Sequence[Task[Any]], scope: Scope, options_of: OptionsOf) -> None:
    """Prepare one of each kind, which then serves an agent. `tasks` are in dependency order."""
    if not (wanted := {task: it for task in tasks if (it := [*_wanted_by(task, options_of)])}):
        return
    from cowo._agents.run_worktrees import off_loop, worktrees_of

    # A step may be yet to make a file that the set-up needs, or the branch to start from.
    too_early: set[Task[Any]] = set()
    kinds: dict[tuple[Any, ...], bool] = {}
    for task in tasks:
        if task.kind == "step" or not too_early.isdisjoint(task.upstream):
            too_early.add(task)
        for options in wanted.get(task, ()):
            cwd, recipe = options.get("cwd") or Path.cwd(), git.recipe_of(options["worktree"])
            kind = cwd, recipe.start, recipe, options.get("uncommitted", "refuse")
            can_try = task not in too_early and "context" not in options
            kinds[kind] = kinds.get(kind, False) or can_try
    shared = worktrees_of(scope.run)
    for (cwd, revision, recipe, uncommitted), can_try in kinds.items():
        if revision and not (can_try and await off_loop(git.has_commit, cwd, revision)):
            continue
        if can_try or uncommitted == "refuse":
            start = await off_loop(shared.start_of, cwd, revision, recipe, uncommitted)
        if can_try:
            async with shared.borrowed(cwd, recipe, start):
                pass


def _wanted_by(task: Task[Any], options_of: OptionsOf) -> Iterator[Mapping[str, Any]]:
    """The options of each new worktree that it will need, as far as that can be told."""
    candidates: list[Mapping[str, Any]] = []
    if task.when:
        return
    if isinstance(task, AgentTask):
        candidates = [options_of(task)]
    elif isinstance(task, Each):
        candidates = _named_by(task)
    for options in candidates:
        source = options.get("worktree")
        if source is True or (source is not None and isinstance(source, git.Worktree)):
            yield options


def _named_by(each: Each[Any]) -> list[Mapping[str, Any]]:
    from cowo._agents.mentions import mentioned_by

    mentioned = mentioned_by(each.make_task)
    words = {word for it in mentioned for word in _words_in(it) if type(word) is str}
    if not words.isdisjoint(_DECIDE_THE_PLACE):
        return []  # A set-up that fails here may work there.
    defaults = {**current_defaults(), **each.defaults}
    if "worktree" not in words:
        return [defaults]
    return [{**defaults, "worktree": it} for it in mentioned if type(it) is git.Worktree]


def _words_in(value: Any) -> Iterator[Any]:
    """Among them are the names of the options that it may give."""
    if type(value) is not CodeType:
        yield value
    elif "task" in value.co_names or "subprocess" not in value.co_names:  # That has a cwd too.
        for constant in value.co_consts:
            yield from constant if isinstance(constant, tuple) else [constant]
