"""The loop in which an actor handles the messages (letters) in its mailbox, one at a time."""

import asyncio
import itertools
import logging

from cowo._actors.errors import ActorError, crash_of
from cowo._actors.state import ActorState, Letter, handling
from cowo._actors.supervision import report_crash
from cowo._errors import fatal_part
from cowo._runtime.scope import entered
from cowo._text import printable

log = logging.getLogger("cowo")

# The loop yields this often. Otherwise a handler that never awaits would starve timeouts and other
# actors.
_LETTERS_BETWEEN_YIELDS = 64


async def serve(actor: ActorState) -> None:
    assert actor.task
    with entered(actor.system.scope):
        for count in itertools.count(1):
            letter = actor.mailbox.next_for(actor)
            if letter is None or actor.suspensions or actor.task.cancelling():
                return
            actor.mailbox.remove(letter)
            letter.worker = actor
            letter.begun = True
            actor.letter = letter
            handling.set(letter)
            try:
                await _handle(actor, letter)
            finally:
                actor.letter = None
            if count % _LETTERS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)


async def _handle(actor: ActorState, letter: Letter) -> None:
    assert actor.recipe
    try:
        actor.behaviour = actor.behaviour or actor.recipe.start(actor)
        letter.settle(await actor.behaviour.handle(letter))
    except asyncio.CancelledError:
        if letter.done or not (stray := actor.system.group.stray_cancellation()):
            cancelled = ActorError("it was cancelled", agent=actor.name, reason="interrupted")
            actor.system.fail_letter(letter, cancelled)
            raise
        _crash(actor, letter, stray)
    except (Exception, SystemExit) as error:
        # A handler may raise SystemExit, as argparse does on bad input. That is only a crash.
        if fatal := fatal_part(error):  # A restart would not help, so the system ends.
            actor.system.fail_letter(letter, fatal)
            actor.system.fail(fatal)
        elif not letter.done:
            _crash(actor, letter, error)
    else:
        actor.answered += 1
        if actor.crashes_in_a_row:
            for ancestor in actor.ancestry():
                ancestor.crashes_in_a_row = 0


def _crash(actor: ActorState, letter: Letter, cause: BaseException) -> None:
    error = crash_of(actor.name, cause)
    # The sender of an `ask` gets the error itself. For a `tell`, the log is the only sign of the
    # crash, so it is a warning, which Python prints without any logging set-up.
    log.log(logging.INFO if letter.asked else logging.WARNING, "%s", printable(str(error)))
    actor.system.fail_letter(letter, error)
    if not actor.system.root.stopping:
        report_crash(actor, error, replayed=letter.earlier_failure is not None)
