"""The nodes of a graph, and the edges between them. Building them runs nothing."""

import enum
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final, Generic, Literal, Self, TypeVar

from cowo import _checks as checks
from cowo._agents.context import TaskBase
from cowo._concurrency.bridges import can_take
from cowo._errors import InvalidArgument
from cowo._public import public
from cowo._text import require_text

T = TypeVar("T", covariant=True)
Other = TypeVar("Other", bound="Task[Any] | Sequence[Task[Any]]")

Ups = list[Any]
Prompt = str | Callable[[Ups], Any]
Join = Literal["all", "succeeded"]


class Skipped(enum.Enum):
    SKIPPED = "(skipped)"

    def __repr__(self) -> str:
        return "SKIPPED"

    def __bool__(self) -> bool:
        return False


SKIPPED: Final = Skipped.SKIPPED
"""Stands where the result of a skipped task would."""


@public
class Task(TaskBase, Generic[T]):
    """A node that yields a `T`. An edge is stored on its downstream end only."""

    __slots__ = ("join", "label", "upstream", "when")

    def __init__(self, label: str, when: Callable[[Ups], Any] | None, join: Join) -> None:
        self.label = require_text("label", label)
        self.when = None if when is None else takes_ups("when", when)
        self.join: Join = checks.one_of("all", "succeeded")("join", join)
        self.upstream: dict[Task[Any], bool] = {}
        """In the order declared, each with whether it passes its result."""

    def after(self, *tasks: "Task[Any] | Sequence[Task[Any]]") -> Self:
        """Wait for `tasks`, without taking their results."""
        for group in tasks:
            for task in as_tasks(group):
                self.upstream.setdefault(task, False)
        return self

    def __rshift__(self, downstream: Other) -> Other:
        for task in as_tasks(downstream):
            task._take(self)
        return downstream

    def __lshift__(self, upstream: Other) -> Other:
        self._take(upstream)
        return upstream

    def __rrshift__(self, upstream: "Sequence[Task[Any]]") -> Self:
        self._take(upstream)
        return self

    def __rlshift__(self, downstream: "Sequence[Task[Any]]") -> Self:
        self >> downstream
        return self

    def __repr__(self) -> str:
        return f"<{self.kind} {self.label!r}>"

    def _take(self, upstream: object) -> None:
        for task in as_tasks(upstream):
            if not self.upstream.get(task):
                self.upstream.pop(task, None)
                self.upstream[task] = True


class AgentTask(Task[T]):
    kind = "agent"
    __slots__ = ("defaults", "options", "prompt")

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        prompt: Prompt,
        options: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> None:
        super().__init__(label, when, join)
        self.prompt = prompt
        self.options = options
        self.defaults = defaults
        """Those of the `defaults` block that it was made in."""


class Step(Task[T]):
    kind = "step"
    __slots__ = ("function", "is_async", "once", "priority")

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        function: Callable[[Ups], Any],
        once: str | None,
        priority: float,
    ) -> None:
        super().__init__(label, when, join)
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.once = once
        self.priority = priority


class Each(Task[T]):
    kind = "each"
    __slots__ = ("defaults", "make_task")

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        make_task: Callable[[Any], Any],
        defaults: Mapping[str, Any],
    ) -> None:
        super().__init__(label, when, join)
        self.make_task = make_task
        self.defaults = defaults


class MergeTree(Task[T]):
    kind = "merge"
    __slots__ = ("merger", "width")

    def __init__(self, merger: AgentTask[T], width: int) -> None:
        super().__init__(merger.label, merger.when, merger.join)
        self.merger = merger
        """The pattern for each of the tree's agents."""
        self.width = width


class Gate(Task[T]):
    kind = "gate"
    __slots__ = ("question", "timeout")

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        question: Prompt,
        timeout: float | None,
    ) -> None:
        super().__init__(label, when, join)
        self.question = question
        self.timeout = timeout


def as_tasks(value: Any) -> list[Task[Any]]:
    tasks = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for task in tasks:
        if not isinstance(task, Task):
            hint = "step(function)" if callable(task) else "task(prompt)"
            raise InvalidArgument(f"{task!r:.60} is not a task; make one with {hint}")
    return tasks


def takes_ups(name: str, function: Any, argument: str = "ups") -> Any:
    checks.function(name, function)
    if not can_take(function, 1):
        raise InvalidArgument(f"{name} must take one argument, as in `lambda {argument}: ...`")
    return function
