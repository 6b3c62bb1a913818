"""Deadlock detection.

Actors that wait for each other in a cycle get an error instead of hanging.
"""

import asyncio

from cowo._actors.errors import ActorError, copy_of
from cowo._actors.state import ActorState, Needs, Wait, current_letter, open_waits
from cowo._admission.scopes import wait_for_agents


async def wait_for(event: asyncio.Event, needs: Needs) -> None:
    """Wait for `event`, or raise `ActorError` if this wait would deadlock.

    `needs` returns the groups of actors that must make progress before the event can be set.
    """
    if not event.is_set():
        wait_for_agents()
    letter = current_letter()
    if letter is None or event.is_set():
        await event.wait()
        return
    if letter.error:
        # The caller is being interrupted, and the actors that it needs may be waiting for that
        # interruption to finish.
        raise copy_of(letter.error)

    assert letter.worker
    wait = Wait(event, needs)
    letter.waits.append(wait)
    try:
        if letter.outbox and letter.outbox.replaying:
            await _wait_during_replay(letter.worker, wait)
        else:
            _refuse_deadlock(letter.worker)
            await event.wait()
    finally:
        letter.waits.remove(wait)


async def _wait_during_replay(actor: ActorState, wait: Wait) -> None:
    """Wait as part of a call that a resumed run repeats. `_abandon` can end this wait early."""
    try:
        async with asyncio.timeout(None) as wait.timeout:
            _refuse_deadlock(actor)
            await wait.event.wait()
    except TimeoutError:
        raise ActorError("the wait was ended to avoid a deadlock", reason="deadlock") from None


def _refuse_deadlock(waiter: ActorState) -> None:
    """Raise if `waiter` waits on a cycle, unless abandoning replayed waits breaks the cycle."""
    while cycle := _cycle_from(waiter):
        replayed = [wait for actor in cycle for wait in open_waits(actor) if wait.timeout]
        if not replayed:
            names = " -> ".join(actor.name for actor in cycle)
            raise ActorError(f"deadlock, as each waits for the next: {names}", reason="deadlock")
        _abandon(replayed[0])
    waiter.system.check_idle()


def _abandon(wait: Wait) -> None:
    """End a replayed wait by making its timeout expire now."""
    assert wait.timeout
    wait.given_up = True
    wait.timeout.reschedule(asyncio.get_running_loop().time())


def _cycle_from(start: ActorState) -> list[ActorState] | None:
    """Return a cycle of waiting actors that blocks `start`, or None if `start` can proceed."""
    stuck: dict[ActorState, list[list[ActorState]]] = {}
    unseen = [start]
    while unseen:
        if (actor := unseen.pop()) not in stuck and (waits := open_waits(actor)):
            stuck[actor] = [group for wait in waits for group in wait.needs()]
            unseen += (other for group in stuck[actor] for other in group)

    def obstacle(actor: ActorState) -> ActorState | None:
        """Return a stuck actor that blocks `actor`. A pool blocks only if all its members do."""
        blocked = (group for group in stuck[actor] if all(other in stuck for other in group))
        return next((group[0] for group in blocked), None)

    # Drop the actors that can proceed, until only the deadlocked ones are left.
    previous_size = None
    while len(stuck) != previous_size:
        previous_size = len(stuck)
        for actor in reversed(list(stuck)):
            if obstacle(actor) is None:
                del stuck[actor]
    if start not in stuck:
        return None

    path = [start]
    while (following := obstacle(path[-1])) and following not in path:
        path.append(following)
    assert following
    return [*path[path.index(following) :], following]
