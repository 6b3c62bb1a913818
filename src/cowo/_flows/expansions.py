"""The tasks that `each` and `merge_tree` turn into, once their inputs are known."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from cowo._agents.arguments.defaults import applying
from cowo._concurrency.bridges import settled
from cowo._errors import InvalidArgument
from cowo._flows.agent_nodes import text_for
from cowo._flows.graph import require_room
from cowo._flows.node import Input
from cowo._flows.tasks import SKIPPED, AgentTask, Each, MergeTree, Task, Ups
from cowo._text import MAX_PROMPT_CHARS, as_text

# This leaves room for the merge prompt's own words, and for a function that quotes its inputs.
_CHARS_PER_MERGE = MAX_PROMPT_CHARS // 2


async def fan_out(task: Each[Any], items: Any, size: int) -> list[Task[Any] | None]:
    if isinstance(items, Set):
        items = sorted(items, key=as_text)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Sequence):
        raise InvalidArgument(
            f"each() needs a list, and its upstream task gave {type(items).__name__}; "
            "ask for one with schema=list[str], or pick it out in a step"
        )
    require_room(size + len(items))
    with applying(task.defaults):
        return [None if item is SKIPPED else await _task_for(task, item) for item in items]


async def _task_for(task: Each[Any], item: Any) -> Task[Any]:
    made = await settled(task.make_task(item))
    if not isinstance(made, Task):
        raise InvalidArgument(
            f"make_task must return a task, or a chain that ends in one, not {made!r:.60}"
        )
    return made


def merge_levels(tree: MergeTree[Any], inputs: list[Input]) -> Task[Any]:
    """Build a tree of merging agents over the inputs, and return its root."""
    if len(inputs) == 1 and isinstance(items := inputs[0][1], list | tuple):
        inputs = [(f"{inputs[0][0]} {number}", item) for number, item in enumerate(items, 1)]
    inputs = [(label, value) for label, value in inputs if value is not SKIPPED]
    if not inputs:
        raise InvalidArgument("there is nothing to merge; skip the merge with when=")

    level = [_merger(tree, _prompt_over(tree, group)) for group in _groups(inputs, tree.width)]
    while len(level) > 1:
        groups = [level[at : at + tree.width] for at in range(0, len(level), tree.width)]
        level = [
            group >> _merger(tree, tree.merger.prompt) if len(group) > 1 else group[0]
            for group in groups
        ]
    return level[0]


def _groups(inputs: list[Input], width: int) -> Iterator[list[Input]]:
    group: list[Input] = []
    chars = 0
    for entry in inputs:
        size = len(as_text(entry[1]))
        if group and (len(group) == width or chars + size > _CHARS_PER_MERGE):
            yield group
            group = []
            chars = 0
        group.append(entry)
        chars += size
    yield group


def _prompt_over(tree: MergeTree[Any], group: list[Input]) -> Any:
    def prompt(_: Ups) -> Any:
        return text_for(tree.merger.prompt, group)

    return prompt


def _merger(tree: MergeTree[Any], prompt: Any) -> Task[Any]:
    merger = tree.merger
    part = AgentTask[Any](
        f"{tree.label} part", None, "all", prompt, merger.options, merger.defaults
    )
    part.heading = f"{tree.heading} part"
    return part
