"""The tasks of a graph, and the edges between them.

Building them runs nothing. `ups` is the list of a task's upstream results, in the order that their
edges were declared.
"""

import enum
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Final,
    Generic,
    Literal,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from cowo import _checks as checks
from cowo._agents.arguments.context import TaskBase
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import AgentOptions, WorktreeFrom, validated
from cowo._agents.calls import checked_name
from cowo._concurrency.bridges import can_take
from cowo._errors import InvalidArgument
from cowo._public import public
from cowo._text import Headline, require_text

if TYPE_CHECKING:
    from cowo._git import Changes
    from cowo._schemas import OutputSchema

T = TypeVar("T", covariant=True)
U = TypeVar("U")
Other = TypeVar("Other", bound="Task[Any] | Sequence[Task[Any]]")

Ups = list[Any]
Prompt = str | Callable[[Ups], Any]
PromptFrom = str | Callable[[U], str | Awaitable[str]]
Join = Literal["all", "succeeded", "first"]


class Conditions(TypedDict, total=False):
    when: Callable[[Ups], Any] | None
    """Skip the task unless this, given `ups`, is true."""
    join: Join
    """Run on all upstream results, on those that "succeeded", or on the "first" to succeed."""


class TaskOptions(AgentOptions, Conditions, total=False):
    pass


class Skipped(enum.Enum):
    SKIPPED = "(skipped)"

    def __repr__(self) -> str:
        return "SKIPPED"

    def __bool__(self) -> bool:
        return False


SKIPPED: Final = Skipped.SKIPPED
"""The value that stands in for the result of a skipped task."""


@public
class Task(TaskBase, Generic[T]):
    """A node that yields a `T`. An edge is stored on its downstream end only."""

    takes_one_input: ClassVar[bool] = False
    __slots__ = ("heading", "join", "label", "upstream", "when")

    def __init__(self, label: str, when: Callable[[Ups], Any] | None, join: Join) -> None:
        self.label = str(require_text("label", label))
        self.heading = label.unmasked if isinstance(label, Headline) else label
        """The label without secrets masked, as it is used in prompts and journal keys."""
        self.when = None if when is None else takes_ups("when", when)
        self.join: Join = checks.one_of(*get_args(Join))("join", join)
        self.upstream: dict[Task[Any], bool] = {}
        """The upstream tasks in the order declared, each with whether it passes its result."""

    def after(self, *tasks: "Task[Any] | Sequence[Task[Any]]") -> Self:
        """Wait for `tasks`, without taking their results."""
        for group in tasks:
            for task in as_tasks(group):
                self.upstream.setdefault(task, False)
        return self

    @overload
    def then(
        self,
        prompt: PromptFrom[T],
        *,
        schema: None = None,
        worktree: Literal[False] | None = None,
        **options: Unpack[TaskOptions],
    ) -> "Task[str]": ...
    @overload
    def then(
        self,
        prompt: PromptFrom[T],
        *,
        schema: type[U],
        worktree: Literal[False] | None = None,
        **options: Unpack[TaskOptions],
    ) -> "Task[U]": ...
    @overload
    def then(
        self,
        prompt: PromptFrom[T],
        *,
        schema: object,
        worktree: Literal[False] | None = None,
        **options: Unpack[TaskOptions],
    ) -> "Task[Any]": ...
    @overload
    def then(
        self,
        prompt: PromptFrom[T],
        *,
        schema: None = None,
        worktree: WorktreeFrom,
        **options: Unpack[TaskOptions],
    ) -> "Task[Changes[str]]": ...
    @overload
    def then(
        self,
        prompt: PromptFrom[T],
        *,
        schema: type[U],
        worktree: WorktreeFrom,
        **options: Unpack[TaskOptions],
    ) -> "Task[Changes[U]]": ...
    @overload
    def then(
        self,
        prompt: PromptFrom[T],
        *,
        schema: object,
        worktree: WorktreeFrom,
        **options: Unpack[TaskOptions],
    ) -> "Task[Changes[Any]]": ...
    def then(self, prompt: PromptFrom[T], **options: Any) -> "Task[Any]":
        """Add an agent after this task. A prompt function gets this task's typed result."""
        return self >> Continuation.of(prompt, "task", **options)

    @overload
    def __rshift__(self, downstream: "Approval") -> "Task[T]": ...
    @overload
    def __rshift__(self, downstream: Other) -> Other: ...
    def __rshift__(self, downstream: Any) -> Any:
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
        """The options of the `cowo.defaults` block in which the task was made."""

    @classmethod
    def of(
        cls,
        prompt: str | Callable[[Any], Any],
        fallback: str,
        /,
        *,
        when: Callable[[Ups], Any] | None = None,
        join: Join = "all",
        **options: Any,
    ) -> Self:
        given = validated(options)
        label = label_for(prompt, given.get("label"), fallback)
        return cls(label, when, join, prompt, given, current_defaults())


class Continuation(AgentTask[T]):
    """An agent task made by `then`, whose prompt function takes one result and not a list."""

    takes_one_input = True
    __slots__ = ()

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        if callable(function := self.prompt):
            self.prompt = lambda ups: function(ups[0])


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
    takes_one_input = True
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
        self.heading = merger.heading
        self.merger = merger
        """The pattern for each of the tree's agents."""
        self.width = width


class Gate(Task[T]):
    kind = "gate"
    __slots__ = ("question", "schema", "timeout")

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        question: Prompt,
        schema: "OutputSchema[Any] | None",
        timeout: float | None,
    ) -> None:
        super().__init__(label, when, join)
        self.question = question
        self.schema = schema
        self.timeout = timeout


class Approval(Gate[Any]):
    """A gate with no schema. Type checkers know from this class that it passes its input on."""

    __slots__ = ()


def as_tasks(value: Any) -> list[Task[Any]]:
    tasks = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for task in tasks:
        if not isinstance(task, Task):
            hint = "step(function)" if callable(task) else "task(prompt)"
            raise InvalidArgument(f"{task!r:.60} is not a task; make one with {hint}")
    return tasks


def label_for(prompt: Prompt, label: str | None, fallback: str) -> str:
    if not callable(prompt):
        return checked_name(prompt, label)
    takes_ups("a prompt function", prompt)
    return label or name_of(prompt, fallback)


def name_of(function: object, fallback: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else fallback


def takes_ups(name: str, function: Any, argument: str = "ups") -> Any:
    checks.function(name, function)
    if not can_take(function, 1):
        raise InvalidArgument(f"{name} must take one argument, as in `lambda {argument}: ...`")
    return function
