"""A pilot: a few agents run for real, and the others are refused once those have finished."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence

import anyio

from cowo._admission import scopes
from cowo._admission.accounts import Account
from cowo._admission.admission import Admission
from cowo._admission.ledger import Ledger
from cowo._admission.limiter import Limiter, Slot, lock
from cowo._errors import BudgetExceeded
from cowo._runtime.task_run import TaskRun

_POLL_SECONDS = 0.1
_POLLS_OF_A_STALL = 30


class Pilot:
    def __init__(self, size: int, admission: Admission) -> None:
        self.size = size
        self.has_refused = False
        self.accounts: dict[TaskRun, Account] = {}
        """What each of its agents has cost, with the agents that their tools and checks started."""
        self.calls_left: dict[TaskRun, int] = {}
        """For each map whose length is known, the calls that its unanswered items need."""
        self._shared = admission.account
        self._running: Counter[TaskRun] = Counter()
        self._watching = Limiter(1)

    @contextlib.asynccontextmanager
    async def admitting(self, tasks: Sequence[TaskRun], slot: Slot) -> AsyncIterator[None]:
        """Around the paid work of the last of `tasks`, which the others led to."""
        await slot.take()  # So that it is the most urgent agents that run.
        with lock:
            task = next((each for each in tasks if each in self.accounts), tasks[-1])
            if task not in self.accounts and len(self.accounts) < self.size:
                self.accounts[task] = Account(Ledger(self._shared.ledger.prices))
            if account := self.accounts.get(task):
                self._running[task] += 1
        if account is None:
            slot.release()
            await self._wait_for_its_agents()
            self.has_refused = True
            raise BudgetExceeded("the pilot has ended")
        scopes.enter(account)
        try:
            yield
        finally:
            scopes.leave(account)
            with lock:
                self._running -= Counter([task])

    async def _wait_for_its_agents(self) -> None:
        """An earlier refusal could make the user's code cancel them."""
        async with self._watching:
            stalled = 0
            while self._running and not self.has_refused and stalled < _POLLS_OF_A_STALL:
                await anyio.sleep(_POLL_SECONDS)
                with lock:  # They may all be waiting for an actor that is waiting here.
                    resting = sum(turn.resting for turn in self._shared.turns)
                    is_stalled = resting == len(self._shared.turns) >= len(self._running)
                stalled = stalled + 1 if is_stalled else 0
