"""What the current code's agents count against, besides the process's own limits."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from cowo._admission.accounts import Account
from cowo._admission.slots import Pool


class _Entered(NamedTuple):
    account: Account
    slots: Pool


_entered: ContextVar[tuple[_Entered, ...]] = ContextVar("cowo_limits", default=())
calling_tool: ContextVar[Callable[[], None] | None] = ContextVar("cowo_tool", default=None)
"""Set in an agent's Python tool: how to say that the tool now waits for other agents."""


def enter(account: Account) -> None:
    _entered.set((*_entered.get(), _Entered(account, account.slots)))


def leave(account: Account) -> None:
    entered = list(_entered.get())
    with contextlib.suppress(ValueError):  # It was entered in another task.
        del entered[-1 - [each.account for each in reversed(entered)].index(account)]
    _entered.set(tuple(entered))


def current_accounts() -> list[Account]:
    return list(dict.fromkeys(each.account for each in _entered.get()))


def current_pools() -> list[Pool]:
    return list(dict.fromkeys(each.slots for each in _entered.get()))


@contextlib.contextmanager
def with_slots_of_its_own() -> Iterator[None]:
    """For work that blocks a loop, whose tasks cannot give back the slots that they hold."""
    own = {
        pool: Pool(pool.size) for pool in current_pools() if pool.in_use and pool.size < math.inf
    }
    token = _entered.set(
        tuple(each._replace(slots=own.get(each.slots, each.slots)) for each in _entered.get())
    )
    try:
        yield
    finally:
        _entered.reset(token)


def wait_for_agents() -> bool:
    """Call before waiting for another agent. True if this code is an agent's tool.

    Near a cap, other turns are held for the sake of that agent, which would then never finish.
    """
    if tell := calling_tool.get():
        tell()
    return tell is not None
