"""The budgets and concurrency limits, such as `Limits` blocks, that enclose the current code.

Agents count against these as well as the process's own. An account is a budget, and its pool holds
its slots, which are places in its concurrency limit.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from cowo._admission.accounts import Account
from cowo._admission.slots import SlotPool


class _Entered(NamedTuple):
    account: Account
    slots: SlotPool


_entered: ContextVar[tuple[_Entered, ...]] = ContextVar("cowo_limits", default=())
calling_tool: ContextVar[Callable[[], None] | None] = ContextVar("cowo_tool", default=None)
"""Inside an agent's Python tool, the function that reports that the tool waits for other agents."""


def enter(account: Account) -> None:
    _entered.set((*_entered.get(), _Entered(account, account.slots)))


def leave(account: Account) -> None:
    entered = list(_entered.get())
    with contextlib.suppress(ValueError):  # The account was entered in another task.
        del entered[-1 - [entry.account for entry in reversed(entered)].index(account)]
    _entered.set(tuple(entered))


def current_accounts() -> list[Account]:
    return list(dict.fromkeys(entry.account for entry in _entered.get()))


def current_pools() -> list[SlotPool]:
    return list(dict.fromkeys(entry.slots for entry in _entered.get()))


@contextlib.contextmanager
def with_slots_of_its_own() -> Iterator[None]:
    """Give the block fresh copies of the limited pools that are in use.

    The block stalls an event loop, whose tasks then cannot give back the slots that they hold.
    """
    own = {
        pool: SlotPool(pool.size)
        for pool in current_pools()
        if pool.in_use and pool.size < math.inf
    }
    token = _entered.set(
        tuple(entry._replace(slots=own.get(entry.slots, entry.slots)) for entry in _entered.get())
    )
    try:
        yield
    finally:
        _entered.reset(token)


def wait_for_agents() -> bool:
    """Report that this code is about to wait for an agent. Return True if it is an agent's tool.

    Near a cap, newer turns are held until older ones finish. Without this report, the awaited agent
    could be held for the tool's own agent, and neither would finish.
    """
    if tell := calling_tool.get():
        tell()
    return tell is not None
