"""The basic operations on an actor: send it a message, await the answer, stop it, join it.

A letter is a message together with its delivery state and its answer.
"""

import asyncio
from typing import Any

from cowo._actors.errors import ActorError, AskTimeout, copy_of
from cowo._actors.mailbox import Message
from cowo._actors.state import ActorState, Letter, current_letter
from cowo._actors.waits import wait_for
from cowo._errors import CowoError, InvalidArgument
from cowo._runtime.scope import enclosing_scope


def post(actor: ActorState, message: Message, schema: Any = None, *, asked: bool = False) -> Letter:
    """Validate a message, put it in the actor's mailbox without waiting, and return its letter."""
    system = actor.system
    caller = current_letter()
    system.require_own_loop()
    if actor.recipe is None:
        raise InvalidArgument("a supervisor takes no messages; its children do", agent=actor.name)
    if not isinstance(message, Message):
        raise InvalidArgument(
            f"a message must be text or a pydantic model, not {type(message).__name__}",
            agent=actor.name,
        )
    letter = Letter(actor, message, caller.worker if caller else None, schema, asked)
    if caller:
        system.count("max_messages")
    if refusal := system.refusal_by(actor):
        system.fail_letter(letter, refusal, sender_is_told=True)
        raise copy_of(refusal)
    try:
        actor.recipe.prepare(letter)
    except InvalidArgument as error:
        raise error.for_agent(actor.name) from None
    actor.deliver(letter)
    return letter


async def tell(actor: ActorState, message: Message) -> Letter:
    """Post a message, and wait until the mailbox has room for it."""
    letter = post(actor, message)
    if letter.admitted:
        try:
            await wait_for(letter.admitted, lambda: [actor.workers])
        except BaseException as error:
            _give_up(letter, error)
            raise
        if letter.error and letter.worker is None:  # The actor ended before it had room.
            raise letter.error
    return letter


def refuse_from_plain_agent(actor: ActorState, message: Message) -> None:
    """Raise if the caller is a tool or check of an agent that is not an actor.

    Only actors record the messages that they send. A resumed run replays any other agent's answer
    without calling its tools, so the message would be lost.
    """
    scope = enclosing_scope()
    outside = actor.system.scope
    if scope is None or scope is outside:
        return
    for task in scope.tasks:
        if task.conversation and task not in outside.tasks:
            error = InvalidArgument(
                f"a tool or check of {task.name!r} cannot tell(), as a resumed run would lose the "
                "message; spawn that agent as an actor, or use ask()"
            )
            actor.system.fail_letter(Letter(actor, message, None), error)
            raise error


async def answer_within(letter: Letter, timeout: float | None) -> Any:
    """Return the letter's answer. Withdraw the letter on a timeout or a cancellation."""
    actor = letter.to

    def expire() -> None:
        text = f"no answer within the timeout of {timeout:g} s"
        actor.withdraw(letter, AskTimeout(text, agent=actor.name, reason="timeout"))

    timer = None if timeout is None else asyncio.get_running_loop().call_later(timeout, expire)
    try:
        return await answer_to(letter)
    except BaseException as error:
        _give_up(letter, error)
        raise
    finally:
        if timer:
            timer.cancel()


async def answer_to(letter: Letter) -> Any:
    await wait_for(letter.settled, letter.possible_workers)
    if letter.error:
        raise letter.error
    return letter.answer


async def stop(actor: ActorState, *, now: bool = False) -> None:
    actor.system.require_own_loop()
    caller = current_letter()
    if now and not actor.ended.is_set():
        actor.kill(None)
    actor.stop()
    # An actor that stops itself or an ancestor would deadlock if it waited for the end.
    if not (caller and caller.worker and actor in caller.worker.ancestry()):
        await _until_ended(actor)


async def join(actor: ActorState) -> None:
    actor.system.require_own_loop()
    watched = actor.system.watched if current_letter() else []
    watched.append(actor)
    try:
        await _until_ended(actor)
    finally:
        watched.remove(actor)
    if actor.error:
        raise copy_of(actor.error)


async def _until_ended(actor: ActorState) -> None:
    await wait_for(actor.ended, lambda: [[member] for member in actor.family()])


def _give_up(letter: Letter, error: BaseException) -> None:
    if letter.to.system.failure:
        return  # The system has failed, and is letting the model calls in progress finish.
    if not isinstance(error, CowoError):
        error = ActorError("its sender gave up", agent=letter.to.name, reason="interrupted")
    letter.to.withdraw(letter, error)
