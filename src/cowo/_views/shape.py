"""The structure of a run: which tasks waited for which, which are alike, and which took the time.

A task's *parent* is the task that created it, such as a fan-out. A *junction* is a made-up node
where edges meet, which saves drawing an edge from each of many tasks to each of many others.
"""

import bisect
import graphlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from cowo._runs.board import TaskRecord

Tasks = Mapping[int, TaskRecord]

_MOST_DRAWN_SINGLY = 8


@dataclass(eq=False, slots=True)
class Group:
    """A node of the drawing: one task, or many of the same kind with equivalent inputs.

    A group with no tasks is a junction. `after` holds the groups that this one comes after.
    """

    depth: int
    tasks: list[TaskRecord] = field(default_factory=list)
    after: "dict[Group, None]" = field(default_factory=dict)


def precedence(tasks: Tasks) -> dict[int, list[int]]:
    """Map each task's id to the ids that come directly before it, in topological order.

    A parent comes after its children, since it ends when they do. The children come after the
    parent's inputs. If there are several of both, they are linked through a junction, whose id is
    the negative of the parent's.
    """
    before = {id: [up for up in task.upstream if up in tasks] for id, task in tasks.items()}
    families: dict[int, list[TaskRecord]] = defaultdict(list)
    for task in tasks.values():
        if task.parent and task.parent in tasks:
            families[task.parent].append(task)
    for parent, children in sorted(families.items()):
        ids = {child.id for child in children}
        inputs = before[parent]
        firsts = [child for child in children if ids.isdisjoint(child.upstream)]
        if len(inputs) > 1 and len(firsts) > 1:
            before[-parent] = inputs
            inputs = [-parent]
        for child in firsts:
            before[child.id] = list(dict.fromkeys([*inputs, *before[child.id]]))
        before[parent] = sorted(ids - {up for child in children for up in child.upstream})
    try:
        return {id: before[id] for id in graphlib.TopologicalSorter(before).static_order()}
    # Two fan-outs that share tasks can form a cycle, so only declared edges are used.
    except graphlib.CycleError:
        return {id: [up for up in task.upstream if up in tasks] for id, task in tasks.items()}


def grouped(tasks: Tasks) -> list[Group]:
    """Group the tasks for drawing. A large fan-out, and each later stage of it, is one group."""
    before = precedence(tasks)
    depths: dict[int, int] = {}
    places: dict[int, int] = {}
    known: dict[object, int] = {}
    members: dict[int, list[int]] = defaultdict(list)
    for id, earlier in before.items():
        depths[id] = 1 + max((depths[up] for up in earlier), default=-1)
        sort = (tasks[id].kind, tasks[id].parent in tasks) if id > 0 else None
        place = sort, frozenset(places[up] for up in earlier)
        places[id] = known.setdefault(place, len(known))
        members[places[id]].append(id)

    group_of: dict[int, Group] = {}
    for ids in map(sorted, members.values()):
        for batch in [ids] if len(ids) > _MOST_DRAWN_SINGLY else [[id] for id in ids]:
            group = Group(depths[batch[0]], [tasks[id] for id in batch if id > 0])
            group_of |= dict.fromkeys(batch, group)
    for id, earlier in before.items():
        group_of[id].after |= dict.fromkeys(group_of[up] for up in earlier)
    return sorted(dict.fromkeys(group_of.values()), key=lambda group: group.depth)


def critical_path(tasks: Tasks, *, interrupted: bool = False) -> list[int]:
    """Return the chain of tasks that decided how long the run took, the first one first.

    The chain leads back from the last task to end, each time to the input that ended last. Code
    that awaits one agent and then starts another declares no edge. There, the task that ended last
    before the other was created is taken as its cause.

    Nothing waits for a cancelled task, such as the loser of a race, so one counts only in a run
    that was `interrupted`.
    """
    before = precedence(tasks)
    ends = {
        id: task.ended_at
        for id, task in tasks.items()
        if task.ended_at and (interrupted or task.state != "cancelled")
    }
    # A task that never started, such as one that the budget refused, took none of the time.
    by_end = sorted((id for id in ends if tasks[id].started_at), key=lambda id: (ends[id], id))
    path: dict[int, None] = {}
    current = by_end[-1] if by_end else None
    while current is not None and current not in path:
        path[current] = None
        inputs = [up for id in before[current] for up in (before[id] if id < 0 else [id])]
        if not (causes := [up for up in inputs if up in ends and tasks[up].started_at]):
            made = bisect.bisect_right(by_end, tasks[current].added_at, key=ends.__getitem__)
            causes = by_end[:made][-1:]
        current = max(causes, key=ends.__getitem__, default=None)
    return list(reversed(path))
