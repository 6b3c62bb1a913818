"""Restarting actors after a crash. The strategies mean what they do in Erlang/OTP."""

import asyncio
import time
from collections import deque

import anyio

from cowo._actors.errors import ActorError
from cowo._actors.state import ActorState


def report_crash(actor: ActorState, error: ActorError, *, replayed: bool = False) -> None:
    """Restart a crashed actor, stop it for good, or pass the crash up to its parent.

    A crash that a resumed run reproduces (`replayed`) does not count against `max_restarts`,
    because replay brings together crashes that were far apart in time.
    """
    parent = actor.parent
    if parent is None:
        actor.system.fail(error, spare_turns=False)
    elif not actor.restartable:
        actor.error = error
        actor.kill(ActorError(f"stopped for good: {error}", reason="stopped", cause=error))
    elif not replayed and _exceeds_restart_limit(parent):
        policy = parent.policy
        message = f"gave up after more than {policy.max_restarts} restarts in {policy.period:g} s"
        gave_up = ActorError(
            f"{message}; the last: {error}", agent=parent.name, reason="gave up", cause=error
        )
        report_crash(parent, gave_up)
    else:
        actor.crashes_in_a_row += 1
        affected = parent.policy.affected_by(actor, list(parent.children.values()))
        _restart(affected, error, parent.policy.delay(actor.crashes_in_a_row))


def _exceeds_restart_limit(parent: ActorState) -> bool:
    """Record a restart, and return True if the policy's period now holds too many."""
    now = time.monotonic()
    parent.restart_times = parent.restart_times or deque()
    times = parent.restart_times
    times.append(now)
    while times[0] < now - parent.policy.period:
        times.popleft()
    return len(times) > parent.policy.max_restarts


def _restart(affected: list[ActorState], cause: ActorError, delay: float) -> None:
    """Suspend the affected actors in reverse order, and resume them in order after `delay`."""
    suspended: list[ActorState] = []
    gone: list[asyncio.Event] = []

    def take_down(actor: ActorState, *, for_good: bool) -> None:
        error = ActorError(
            f"interrupted by a restart, after {cause}",
            agent=actor.name,
            reason="interrupted",
            cause=cause,
        )
        if for_good or not actor.restartable:
            actor.kill(error)
            gone.append(actor.ended)
            return
        for child in reversed(list(actor.children.values())):
            # A child that the actor spawned itself is part of the state that a restart discards, so
            # that child ends for good.
            take_down(child, for_good=child.made_by_parent)
        actor.suspend(error)
        suspended.append(actor)

    async def bring_back() -> None:
        if tasks := [actor.task for actor in suspended if actor.task]:
            await asyncio.wait(tasks)
        for event in gone:
            await event.wait()
        with anyio.move_on_after(delay):
            await system.root.ended.wait()
        for actor in reversed(suspended):
            actor.resume()

    system = affected[0].system
    for actor in reversed(affected):
        take_down(actor, for_good=False)
    system.start(bring_back())
