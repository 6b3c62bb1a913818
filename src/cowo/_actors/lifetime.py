"""Starting an actor system, waiting for it to become idle, and shutting it down."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import anyio

from cowo._actors.errors import copy_of
from cowo._actors.state import SystemState, current_letter, open_systems
from cowo._actors.waits import wait_for
from cowo._agents.leaf import before_calling

log = logging.getLogger("cowo")


@contextlib.asynccontextmanager
async def running(system: SystemState) -> AsyncIterator[None]:
    """Run the user's block, wait until the actors are idle, and then stop them all.

    If the system fails, it cancels the block by setting a deadline on `system.block`.
    """
    token = open_systems.set(system.nesting)
    block = asyncio.timeout(None)
    try:
        async with block:
            system.block = block
            try:
                yield
            finally:
                system.block = None
            system.closing = True
            await until_idle(system)
    except Exception as error:
        if system.failure:
            # Model calls in progress are already paid for, so let them finish and be saved.
            await system.root.ended.wait()
        if not (isinstance(error, TimeoutError) and block.expired()):
            raise
    finally:
        open_systems.reset(token)
        system.root.kill(None)
        with anyio.CancelScope(shield=True):
            await system.root.ended.wait()
    if system.failure:
        raise system.failure
    if count := system.lost_unnoticed:
        log.warning(
            "%d message(s) sent with tell() were not handled; see system.dead_letters", count
        )


async def until_idle(system: SystemState) -> None:
    system.require_own_loop()
    system.check_idle()
    while not system.is_idle():
        system.became_idle.clear()
        await wait_for(system.became_idle, lambda: [[actor] for actor in system.busy])
    if system.failure:
        raise copy_of(system.failure)


@before_calling.append
def _count_handlers_turns() -> None:
    """Count a message against `max_turns` when its Python handler first calls an agent.

    This runs before every agent call. With nested systems, the enclosing messages count too.
    """
    letter = current_letter()
    while letter:
        if not letter.counted:
            letter.counted = True
            _count_turn(letter.to.system)
        letter = letter.to.system.opened_for


def _count_turn(system: SystemState) -> None:
    """Count one turn on the system's loop. A sync handler calls this from a different loop."""
    if asyncio.get_running_loop() is not system.loop:
        system.loop.call_soon_threadsafe(system.count, "max_turns")
    elif not system.count("max_turns") and system.failure:
        raise copy_of(system.failure)
