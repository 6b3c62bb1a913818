"""The versions of `tell`, `ask` and `stop` that an agent's tools and checks use.

Each call is recorded in the outbox, the log of what the agent did to other actors while it answered
one message, so that a resumed run can repeat the call.
"""

import dataclasses
from typing import Any

from cowo._actors import calls
from cowo._actors.agents import AgentRecipe
from cowo._actors.errors import ActorError
from cowo._actors.mailbox import Message, RecordedFailure
from cowo._actors.outbox import Outbox, stored
from cowo._actors.state import ActorState, Letter
from cowo._agents.arguments.options import validated
from cowo._backend import Json
from cowo._text import as_text


async def tell(outbox: Outbox, actor: ActorState, message: Message) -> None:
    async with outbox.acting():
        with outbox.recording("tell", actor, **_stored_for(actor, message)):
            outbox.uncollected.append(await calls.tell(actor, message))


async def ask(
    outbox: Outbox,
    actor: ActorState,
    message: Message,
    schema: Any = None,
    timeout: float | None = None,
) -> Any:
    # A schema class cannot be saved. Its JSON Schema is saved instead, and leads a resumed run to
    # the same recorded answer.
    agent_needs_schema = schema is not None and isinstance(actor.recipe, AgentRecipe)
    json_schema = validated({"schema": schema})["schema"].original if agent_needs_schema else None
    async with outbox.acting():
        with outbox.recording(
            "ask", actor, schema=json_schema, **_stored_for(actor, message)
        ) as call:
            letter = calls.post(actor, message, schema, asked=True)
            try:
                return await calls.answer_within(letter, timeout)
            except ActorError as error:
                if earlier_failure := _failure_to_record(letter, error):
                    call.update({"mishap": dataclasses.asdict(earlier_failure), "finished": True})
                raise


async def stop(outbox: Outbox, actor: ActorState, *, now: bool = False) -> None:
    async with outbox.acting():
        progress = {member.name: member.answered for member in actor.family()} if now else None
        with outbox.recording("stop", actor, cut_off_at=progress):
            await calls.stop(actor, now=now)


def _failure_to_record(letter: Letter, error: ActorError) -> RecordedFailure | None:
    """Return the failure if a resumed run must reproduce it, or else None.

    A crash or an interrupted agent changes the receiver's state, on which its later answers depend.
    """
    if not letter.begun or letter.to.system.failure:
        return None
    crashed = error.reason in ("crashed", "deadlock") and error.__cause__ is not None
    if crashed or isinstance(letter.to.recipe, AgentRecipe):
        return RecordedFailure(str(error.__cause__ or error), crashed)
    return None


def _stored_for(actor: ActorState, message: Message) -> Json:
    return stored(as_text(message) if isinstance(actor.recipe, AgentRecipe) else message)
