"""What follows a crash, with Erlang/OTP's meanings."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

import anyio

from cowo import _checks as checks
from cowo._actors.errors import ActorError

if TYPE_CHECKING:
    from cowo._actors.cell import Cell

Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]

_pause = checks.number("a number of seconds, 0 or more", lambda n: n >= 0)
_RULES = {
    "strategy": checks.one_of("one_for_one", "one_for_all", "rest_for_one"),
    "max_restarts": checks.count,
    "period": checks.seconds,
    "backoff": _pause,
    "max_backoff": _pause,
}


class PolicyOptions(TypedDict, total=False):
    """How an actor, pool, supervisor or system treats the crashes of its children."""

    strategy: Strategy
    max_restarts: int
    period: float
    backoff: float
    max_backoff: float


@dataclass(frozen=True, slots=True)
class Policy:
    strategy: Strategy = "one_for_one"
    max_restarts: int = 10
    period: float = 60
    backoff: float = 0.05
    max_backoff: float = 2

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        given = [name for name in _RULES if name in options]
        return cls(**{name: _RULES[name](name, options.pop(name)) for name in given})

    def delay(self, crashes_in_a_row: int) -> float:
        return min(self.max_backoff, self.backoff * 2.0 ** min(crashes_in_a_row - 1, 64))

    def affected_by(self, cell: "Cell", siblings: "list[Cell]") -> "list[Cell]":
        match self.strategy:
            case "one_for_one":
                return [cell]
            case "one_for_all":
                return siblings
            case "rest_for_one":
                return siblings[siblings.index(cell) :]


def report_crash(cell: "Cell", error: ActorError, *, replayed: bool = False) -> None:
    """Replay brings crashes together that were far apart, so it does not count them."""
    parent = cell.parent
    if parent is None:
        cell.hub.fail(error, spare_turns=False)
    elif not cell.restartable:
        cell.error = error
        cell.kill(ActorError(f"stopped for good: {error}", reason="stopped", cause=error))
    elif not replayed and _is_one_too_many(parent):
        policy = parent.policy
        message = f"gave up after more than {policy.max_restarts} restarts in {policy.period:g} s"
        gave_up = ActorError(
            f"{message}; the last: {error}", agent=parent.name, reason="gave up", cause=error
        )
        report_crash(parent, gave_up)
    else:
        cell.crashes_in_a_row += 1
        affected = parent.policy.affected_by(cell, list(parent.children.values()))
        _restart(affected, error, parent.policy.delay(cell.crashes_in_a_row))


def _is_one_too_many(parent: "Cell") -> bool:
    now = time.monotonic()
    times = parent.restart_times = parent.restart_times or deque()
    times.append(now)
    while times[0] < now - parent.policy.period:
        times.popleft()
    return len(times) > parent.policy.max_restarts


def _restart(affected: "list[Cell]", cause: ActorError, delay: float) -> None:
    """Take them down from the last to the first, and bring them back from the first."""
    suspended: list[Cell] = []
    gone: list[asyncio.Event] = []

    def take_down(cell: "Cell", *, for_good: bool) -> None:
        error = ActorError(
            f"interrupted by a restart, after {cause}",
            agent=cell.name,
            reason="interrupted",
            cause=cause,
        )
        if for_good or not cell.restartable:
            cell.kill(error)
            gone.append(cell.ended)
            return
        for child in reversed(list(cell.children.values())):
            # What an actor made for itself is part of the state that it loses.
            take_down(child, for_good=child.made_by_parent)
        cell.suspend(error)
        suspended.append(cell)

    async def bring_back() -> None:
        if tasks := [cell.task for cell in suspended if cell.task]:
            await asyncio.wait(tasks)
        for event in gone:
            await event.wait()
        with anyio.move_on_after(delay):
            await hub.root.ended.wait()
        for cell in reversed(suspended):
            cell.resume()

    hub = affected[0].hub
    for cell in reversed(affected):
        take_down(cell, for_good=False)
    hub.start(bring_back())
