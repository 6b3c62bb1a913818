"""The functions that make a graph's nodes."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, overload

from cowo import _checks as checks
from cowo._agents.calls import checked_name
from cowo._agents.defaults import current_defaults
from cowo._agents.options import AgentOptions, WorktreeFrom, validated
from cowo._flows.tasks import (
    AgentTask,
    Each,
    Gate,
    Join,
    MergeTree,
    Prompt,
    Step,
    Task,
    Ups,
    takes_ups,
)
from cowo._text import require_text

if TYPE_CHECKING:
    from cowo._git import Changes

T = TypeVar("T")


class Conditions(TypedDict, total=False):
    when: Callable[[Ups], Any] | None
    """Skip the task unless this, given `ups`, is true."""
    join: Join
    """With "succeeded", run on the upstream results that there are."""


class TaskOptions(AgentOptions, Conditions, total=False):
    pass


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
    """An agent in a graph.

    `prompt` is text, to which upstream results are appended, or a function that makes it from
    `ups`: the upstream results, in the order their edges were declared.
    """
    return _agent_task(prompt, "task", **options)


@overload
def step(
    function: Callable[[Ups], Awaitable[T]],
    *,
    once: str | None = None,
    label: str | None = None,
    priority: float = 0,
    **conditions: Unpack[Conditions],
) -> Task[T]: ...
@overload
def step(
    function: Callable[[Ups], T],
    *,
    once: str | None = None,
    label: str | None = None,
    priority: float = 0,
    **conditions: Unpack[Conditions],
) -> Task[T]: ...
def step(
    function: Callable[[Ups], Any],
    *,
    once: str | None = None,
    label: str | None = None,
    priority: float = 0,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Task[Any]:
    """Plain Python in a graph. It runs again on resume, unless `once` gives it a key."""
    takes_ups("a step", function)
    if once is not None:
        require_text("once", once)
    validated({"priority": priority})
    return Step(label or _name(function, once or "step"), when, join, function, once, priority)


def each(
    make_task: Callable[[Any], Task[T]],
    *,
    label: str | None = None,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Task[list[T]]:
    """One task, or chain of tasks, for each item of the upstream list. Yields their results."""
    takes_ups("make_task", make_task, "item")
    return Each(label or _name(make_task, "each"), when, join, make_task, current_defaults())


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
    return MergeTree(_agent_task(prompt, "merge", **options), width)


def gate(
    question: Prompt,
    *,
    label: str | None = None,
    timeout: float | None = None,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Task[Any]:
    """Wait for a person. Approval passes the upstream result on; rejection skips what follows."""
    validated({"timeout": timeout})
    return Gate(_label(question, label, "gate"), when, join, question, timeout)


def _agent_task(
    prompt: Prompt,
    fallback: str,
    /,
    *,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
    **options: Any,
) -> AgentTask[Any]:
    given = validated(options)
    label = _label(prompt, given.get("label"), fallback)
    return AgentTask(label, when, join, prompt, given, current_defaults())


def _label(prompt: Prompt, label: str | None, fallback: str) -> str:
    if not callable(prompt):
        return checked_name(prompt, label)
    takes_ups("a prompt function", prompt)
    return label or _name(prompt, fallback)


def _name(function: object, fallback: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else fallback
