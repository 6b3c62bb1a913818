"""The functions that make a graph's nodes."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, Unpack, overload

from cowo import _checks as checks
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import WorktreeFrom, validated
from cowo._flows.tasks import (
    AgentTask,
    Approval,
    Conditions,
    Each,
    Gate,
    Join,
    MergeTree,
    Prompt,
    Step,
    Task,
    TaskOptions,
    Ups,
    label_for,
    name_of,
    takes_ups,
)
from cowo._text import require_text

if TYPE_CHECKING:
    from cowo._git import Changes

T = TypeVar("T")
# The alias is recursive, because mypy infers no T from a plain union, and only Any from overloads.
Eventually: TypeAlias = T | Awaitable["Eventually[T]"]


@overload
def task(
    prompt: Prompt,
    *,
    schema: None = None,
    worktree: Literal[False] | None = None,
    **options: Unpack[TaskOptions],
) -> Task[str]: ...
@overload
def task(
    prompt: Prompt,
    *,
    schema: type[T],
    worktree: Literal[False] | None = None,
    **options: Unpack[TaskOptions],
) -> Task[T]: ...
@overload
def task(
    prompt: Prompt,
    *,
    schema: object,
    worktree: Literal[False] | None = None,
    **options: Unpack[TaskOptions],
) -> Task[Any]: ...
@overload
def task(
    prompt: Prompt, *, schema: None = None, worktree: WorktreeFrom, **options: Unpack[TaskOptions]
) -> "Task[Changes[str]]": ...
@overload
def task(
    prompt: Prompt, *, schema: type[T], worktree: WorktreeFrom, **options: Unpack[TaskOptions]
) -> "Task[Changes[T]]": ...
@overload
def task(
    prompt: Prompt, *, schema: object, worktree: WorktreeFrom, **options: Unpack[TaskOptions]
) -> "Task[Changes[Any]]": ...
def task(prompt: Prompt, **options: Any) -> Task[Any]:
    """Make a task that runs an agent in a graph.

    `prompt` is text, to which upstream results are appended, or a function that makes it from
    `ups`: the upstream results, in the order their edges were declared.
    """
    return AgentTask.of(prompt, "task", **options)


def step(
    function: Callable[[Ups], Eventually[T]],
    *,
    once: str | None = None,
    label: str | None = None,
    priority: float = 0,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Task[T]:
    """Make a task that runs plain Python. It runs again on resume, unless `once` gives it a key."""
    takes_ups("a step", function)
    if once is not None:
        require_text("once", once)
    validated({"priority": priority})
    return Step(label or name_of(function, once or "step"), when, join, function, once, priority)


def each(
    make_task: Callable[[Any], Task[T]],
    *,
    label: str | None = None,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Task[list[T]]:
    """Run a task, or chain of tasks, for each item of the upstream list, and yield the results."""
    takes_ups("make_task", make_task, "item")
    return Each(label or name_of(make_task, "each"), when, join, make_task, current_defaults())


@overload
def merge_tree(
    prompt: Prompt, *, width: int = 8, schema: None = None, **options: Unpack[TaskOptions]
) -> Task[str]: ...
@overload
def merge_tree(
    prompt: Prompt, *, width: int = 8, schema: type[T], **options: Unpack[TaskOptions]
) -> Task[T]: ...
@overload
def merge_tree(
    prompt: Prompt, *, width: int = 8, schema: object, **options: Unpack[TaskOptions]
) -> Task[Any]: ...
def merge_tree(prompt: Prompt, *, width: int = 8, **options: Any) -> Task[Any]:
    """Merge the upstream results, or one upstream list, at most `width` to a prompt."""
    checks.number("a whole number, 2 or more", lambda n: isinstance(n, int) and n > 1)(
        "width", width
    )
    return MergeTree(AgentTask.of(prompt, "merge", **options), width)


@overload
def gate(
    question: Prompt,
    *,
    schema: None = None,
    label: str | None = None,
    timeout: float | None = None,
    **conditions: Unpack[Conditions],
) -> Approval: ...
@overload
def gate(
    question: Prompt,
    *,
    schema: type[T],
    label: str | None = None,
    timeout: float | None = None,
    **conditions: Unpack[Conditions],
) -> Task[T]: ...
@overload
def gate(
    question: Prompt,
    *,
    schema: object,
    label: str | None = None,
    timeout: float | None = None,
    **conditions: Unpack[Conditions],
) -> Task[Any]: ...
def gate(
    question: Prompt,
    *,
    schema: object = None,
    label: str | None = None,
    timeout: float | None = None,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Task[Any]:
    """Wait for a person. Approval passes the upstream result on; rejection skips what follows.

    With a `schema`, the person gives a value, and the gate yields that.
    """
    validated({"timeout": timeout})
    label = label_for(question, label, "gate")
    if schema is None:
        return Approval(label, when, join, question, None, timeout)
    from cowo._schemas import output_schema

    return Gate(label, when, join, question, output_schema(schema), timeout)
