"""Who waits for whom, so that a deadlock is an error at once and never a hang."""

import asyncio

from cowo._actors.errors import ActorError, copy_of
from cowo._actors.state import ActorState, Needs, Wait, current_letter, open_waits
from cowo._admission.scopes import wait_for_agents


async def wait_for(event: asyncio.Event, needs: Needs) -> None:
    if not event.is_set():
        wait_for_agents()
    letter = current_letter()
    if letter is None or event.is_set():
        await event.wait()
        return
    if letter.error:  # It is being interrupted, and whoever it needs may be waiting for that.
        raise copy_of(letter.error)

    assert letter.worker
    letter.waits.append(wait := Wait(event, needs))
    try:
        if letter.outbox and letter.outbox.replaying:
            await _wait_unless_deadlocked(letter.worker, wait)
        else:
            _refuse_deadlock(letter.worker)
            await event.wait()
    finally:
        letter.waits.remove(wait)


async def _wait_unless_deadlocked(actor: ActorState, wait: Wait) -> None:
    try:
        async with asyncio.timeout(None) as wait.timeout:
            _refuse_deadlock(actor)
            await wait.event.wait()
    except TimeoutError:
        raise ActorError("it gave way to avoid a deadlock", reason="deadlock") from None


def _refuse_deadlock(waiter: ActorState) -> None:
    while cycle := _cycle_from(waiter):
        replayed = [wait for actor in cycle for wait in open_waits(actor) if wait.timeout]
        if not replayed:
            names = " -> ".join(actor.name for actor in cycle)
            raise ActorError(f"deadlock, as each waits for the next: {names}", reason="deadlock")
        _give_way(replayed[0])
    waiter.system.check_idle()


def _give_way(wait: Wait) -> None:
    assert wait.timeout
    wait.given_up = True
    wait.timeout.reschedule(asyncio.get_running_loop().time())


def _cycle_from(start: ActorState) -> list[ActorState] | None:
    stuck: dict[ActorState, list[list[ActorState]]] = {}
    unseen = [start]
    while unseen:
        if (actor := unseen.pop()) not in stuck and (waits := open_waits(actor)):
            stuck[actor] = [group for wait in waits for group in wait.needs()]
            unseen += (other for group in stuck[actor] for other in group)

    def obstacle(actor: ActorState) -> ActorState | None:
        """A pool is in the way only when all its members are."""
        blocked = (group for group in stuck[actor] if all(other in stuck for other in group))
        return next((group[0] for group in blocked), None)

    size = None
    while size != (size := len(stuck)):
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
