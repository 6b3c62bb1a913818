"""The shape of a graph: its order, its names, and what makes it invalid."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from cowo._errors import InvalidArgument
from cowo._flows.tasks import AgentTask, Each, MergeTree, Step, Task

MAX_TASKS = 1_000_000


class Wiring:
    """A graph's edges. A task also waits for any that its options say it builds on."""

    def __init__(self, defaults: Mapping[str, Any]) -> None:
        self._defaults = defaults

    def option_dependencies(self, task: Task[Any]) -> dict[str, Task[Any]]:
        """Return the tasks that are given as this task's `context` and `worktree`."""
        agent = task.merger if isinstance(task, MergeTree) else task
        if not isinstance(agent, AgentTask):
            return {}
        options = {**self._defaults, **agent.defaults, **agent.options}
        return {
            name: source
            for name in ("context", "worktree")
            # A task that is the graph's default context or worktree does not depend on itself.
            if isinstance(source := options.get(name), Task) and source is not task
        }

    def upstream(self, task: Task[Any]) -> Mapping[Task[Any], bool]:
        option_dependencies = self.option_dependencies(task).values()
        implied = {source: False for source in option_dependencies if source not in task.upstream}
        return {**task.upstream, **implied} if implied else task.upstream

    def ancestry(
        self, terminals: Iterable[Task[Any]], known: Container[Task[Any]] = ()
    ) -> list[Task[Any]]:
        """Return `terminals` and their ancestors, except those `known`, in dependency order."""
        order: dict[Task[Any], None] = {}
        path: dict[Task[Any], None] = {}
        stack: list[Iterator[Task[Any]]] = [iter(terminals)]
        while stack:
            task = next(stack[-1], None)
            if task is None:
                stack.pop()
                if path:
                    order[path.popitem()[0]] = None
            elif task in path:
                loop = [*list(path)[list(path).index(task) :], task]
                raise InvalidArgument(
                    "the graph has a cycle: " + " >> ".join(repr(t.label) for t in reversed(loop))
                )
            elif task not in order and task not in known:
                path[task] = None
                stack.append(iter(self.upstream(task)))
        return list(order)


class Names:
    """A source of unique task names, which numbers the labels that repeat."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def unique(self, label: str) -> str:
        name = label
        while name in self._taken:
            self._repeats[label] += 1
            name = f"{label} #{self._repeats[label] + 1}"
        self._taken.add(name)
        return name


def require_sound(tasks: list[Task[Any]], size: int, once_keys: set[str]) -> None:
    """Check tasks that are to join a graph of `size`, and add their keys to `once_keys`."""
    require_room(size + len(tasks))
    keys: set[str] = set()
    for task in tasks:
        inputs = sum(task.upstream.values()) if task.takes_one_input else 1
        if inputs != 1 and not (inputs and task.join == "first"):
            needs = "then() needs exactly one upstream task"
            if isinstance(task, Each):
                needs = "each() needs exactly one upstream task, which yields its list"
            raise InvalidArgument(
                f"{needs}; wait for others with .after()",
                agent=task.label,
            )
        if isinstance(task, Step) and task.once is not None:
            if task.once in keys or task.once in once_keys:
                raise InvalidArgument(
                    f"two steps have once={task.once!r}, so only one would ever run; "
                    "put what sets them apart in the key",
                    agent=task.label,
                )
            keys.add(task.once)
    once_keys |= keys


def require_room(size: int) -> None:
    if size > MAX_TASKS:
        raise InvalidArgument(f"a graph can have {MAX_TASKS:,} tasks, and this one needs {size:,}")
