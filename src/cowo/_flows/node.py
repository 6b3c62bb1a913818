"""A node is a task while its graph runs.

Its upstream nodes decide whether it runs, and on what. `each` and `merge_tree` nodes expand into
further nodes, their parts. `Node.upstream` says of each edge whether it passes a result, or only
orders the two tasks.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cowo._agents.arguments.context import Snapshot
from cowo._agents.state.effects import tracking
from cowo._errors import fatal_part
from cowo._flows.tasks import SKIPPED, Each, Gate, Task
from cowo._runtime.task_run import TaskRun
from cowo._text import digest

Input = tuple[str, Any]
"""An upstream task's label and result."""


@dataclass(eq=False, slots=True)
class Node:
    task: Task[Any]
    run: TaskRun
    upstream: dict["Node", bool]
    option_dependencies: dict[str, "Node"]
    dependants: list["Node"] = field(default_factory=list)
    waiting_for: int = 0
    depth: int = 0
    """The length of the longest path from here to the end of the graph, not counting gates."""
    parts: "list[Node | None] | None" = None
    """The nodes that this one expanded into. None stands for an item that was already skipped."""
    forkable: bool = False
    snapshot: Snapshot | None = None
    effects: str = ""
    """A digest of what this node and its ancestors may have changed, such as files."""
    _digest: str | None = None

    @property
    def ended(self) -> bool:
        return self.run.ended_at is not None

    @property
    def done(self) -> bool:
        return self.run.state == "done"

    def outcome(self) -> Any:
        """Return the result, error or SKIPPED. For a failed `each`, return a list of those."""
        if self.done:
            return self.run.result
        if isinstance(self.task, Each) and self.parts is not None:
            return [part.outcome() if part else SKIPPED for part in self.parts]
        return self.run.error or SKIPPED

    def result_digest(self, hashed: Callable[..., str]) -> str:
        if self._digest is None and self.parts is not None:
            # Hash the parts, since a join may take some of them although the whole has failed.
            self._digest = digest([part and part.result_digest(hashed) for part in self.parts])
        elif self._digest is None:
            try:
                self._digest = hashed(self.run.state, self.run.result)
            except (RecursionError, TypeError, ValueError):  # A step may return anything.
                self._digest = type(self.run.result).__name__
        return self._digest

    def upstream_digest(self, hashed: Callable[..., str]) -> str:
        data = [node.result_digest(hashed) for node, passes in self.upstream.items() if passes]
        return digest(data, self.effects) if data or self.effects else ""

    @contextlib.contextmanager
    def tracking_effects(self, *, repeated: bool = True) -> Iterator[None]:
        """Add to `effects` whatever the agents called in the block may have changed."""
        with tracking(self.effects, repeated=repeated) as effects:
            yield
        self.inherit_effects([], own=digest(effects.made) if effects.made else "")

    def inherit_effects(self, sources: "list[Node]", own: str = "") -> None:
        effects = {self.effects, own, *(source.effects for source in sources)} - {""}
        self.effects = digest(effects) if len(effects) > 1 else "".join(effects)


@dataclass(frozen=True, slots=True)
class Skip:
    cause: Exception | None = None


def inputs_for(node: Node) -> list[Input] | Skip:
    """Decide, once all upstream tasks have ended, whether the node runs and on what."""
    lenient = node.task.join == "succeeded"
    inputs: list[Input] = []
    cause = None
    usable = not node.upstream
    vetoed = False
    for source, passes in node.upstream.items():
        error = source.run.error
        cause = cause or error
        # A graph that ran out of money is unfinished, which no join may paper over.
        if error and (not lenient or fatal_part(error)):
            return Skip(error)
        present, value = _successes(source) if lenient else (source.done, source.outcome())
        usable |= present
        vetoed |= not present and _is_essential(source, node, passes)
        if passes and (present or not lenient):
            inputs.append((source.task.heading, value))
    return inputs if usable and not vetoed else Skip(cause)


def _successes(source: Node) -> tuple[bool, Any]:
    if isinstance(source.task, Each) and source.parts is not None:
        results = [part.run.result for part in source.parts if part and part.done]
        return source.done or bool(results), results
    return source.done, source.run.result


def _is_essential(source: Node, node: Node, passes: bool) -> bool:
    return (
        isinstance(source.task, Gate)
        or source in node.option_dependencies.values()
        or (passes and node.task.takes_one_input)
    )
