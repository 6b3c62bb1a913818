"""A call to an agent from ordinary code, as opposed to from a graph."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from cowo._admission.limiter import Slot
from cowo._agents import leaf
from cowo._agents.conversation import Conversation
from cowo._agents.job import Job
from cowo._agents.options import Options
from cowo._concurrency.sync_calls import cancelled_with_sync_caller
from cowo._errors import CowoError, InvalidArgument
from cowo._runtime.scope import Scope, current_scope, entered
from cowo._text import headline, require_text


def checked_name(prompt: object, label: str | None) -> str:
    """The agent's name, once its prompt is known to be fit to send."""
    try:
        text = require_text("prompt", prompt)
    except InvalidArgument as error:
        error.agent = label
        raise
    return label or headline(text)


@contextlib.asynccontextmanager
async def as_task(name: str) -> AsyncIterator[Scope]:
    """Show the block as a task of the current run, and as the parent of what it starts."""
    with cancelled_with_sync_caller():
        scope = current_scope()
        task = scope.run.add_task(name, "agent", parent=scope.task)
        try:
            with entered(scope.inside(task)) as inner:
                async with task.attempting():
                    yield inner
        except CowoError as error:
            if scope.is_implicit:  # No `run` call is there to do it.
                scope.run.mark(error)
            raise


async def ask(scope: Scope, prompt: str, options: Options, conversation: Conversation) -> Any:
    assert scope.task
    slot = Slot(scope.limiter, options.priority)
    try:
        value = await leaf.answer(Job(prompt, options, conversation, scope, scope.task, slot))
        scope.task.succeed(value)
    finally:
        slot.release()
    return value
