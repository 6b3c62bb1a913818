"""Help to call an agent from ordinary code, as opposed to from a graph."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from cowo._concurrency.sync_calls import cancelled_with_sync_caller
from cowo._errors import CowoError, InvalidArgument
from cowo._events import Kind
from cowo._runtime.scope import Scope, current_scope, entered
from cowo._text import headline, require_text

T = TypeVar("T")


def checked_name(prompt: object, label: str | None) -> str:
    """Check that the prompt can be sent, and return the name under which the agent is shown."""
    try:
        text = require_text("prompt", prompt)
    except InvalidArgument as error:
        error.agent = label
        raise
    return label or headline(text)


async def as_task(name: str, work: Callable[[Scope], Awaitable[T]], kind: Kind = "agent") -> T:
    """Run `work` as a task of the current run. Tasks that `work` starts become its children."""
    with cancelled_with_sync_caller():
        scope = await current_scope()
        task = scope.run.add_task(name, kind, parent=scope.task)
        try:
            with entered(scope.inside(task)) as inner:
                async with task.attempting():
                    task.succeed(value := await work(inner))
        except CowoError as error:
            # No enclosing `cowo.run` call is there to add the hint on how to resume.
            if scope.is_implicit:
                scope.run.mark(error)
            raise
        return value
