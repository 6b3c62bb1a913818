"""A pilot runs a sample of a program's agents, to estimate what the whole would cost.

The other agents are refused once the sample has finished. A slot is a place in the concurrency
limit.
"""

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence

import anyio

from cowo._admission import scopes
from cowo._admission.accounts import Account
from cowo._admission.admission import Admission
from cowo._admission.ledger import Ledger
from cowo._admission.limiter import Limiter, Slot, lock
from cowo._errors import PilotEnded
from cowo._runtime.task_run import TaskRun

_POLL_SECONDS = 0.1
_POLLS_OF_A_STALL = 30
_QUIET_SECONDS = 1
"""The sample is drawn once no further agent has asked to start for this long."""
_LONGEST_WAIT_FOR_QUIET = 60
_SEED = 0


class Pilot:
    def __init__(self, size: int, admission: Admission) -> None:
        self.size = size
        self.has_refused = False
        self.accounts: dict[TaskRun, Account] = {}
        """The cost of each sampled agent, including agents that its tools and checks started."""
        self.calls_left: dict[TaskRun, int] = {}
        """The number of calls still needed by each map whose length is known."""
        self._shared = admission.account
        self._calls: Counter[TaskRun] = Counter()
        """The number of each task's calls that are waiting here or running."""
        self._candidates: set[TaskRun] = set()
        self._drawing = Limiter(1)
        self._watching = Limiter(1)

    @contextlib.asynccontextmanager
    async def admitting(self, tasks: Sequence[TaskRun], slot: Slot) -> AsyncIterator[None]:
        """Let the block do an agent's paid work if it is in the sample, or raise `PilotEnded`.

        `tasks` ends with the agent's task, after the tasks whose code led to it.
        """
        task = next((caller for caller in tasks if caller in self.accounts), tasks[-1])
        with lock:
            self._calls[task] += 1
        try:
            if task not in self.accounts:
                is_in_map = any(caller.kind == "map" for caller in tasks)
                await self._apply(task, slot, is_in_map=is_in_map)
            account = self.accounts[task]
            scopes.enter(account)
            try:
                yield
            finally:
                scopes.leave(account)
        finally:
            with lock:
                self._calls[task] -= 1
                self._candidates.discard(task)

    async def _apply(self, task: TaskRun, slot: Slot, *, is_in_map: bool) -> None:
        """Return if the task gets a place in the sample, and raise if not."""
        if is_in_map:  # A map reads its items as a stream, so its sample is its first ones.
            await slot.take()
            self._enrol([task])
        elif len(self.accounts) < self.size:
            slot.release()  # The agents that wait for a slot can then become candidates too.
            with lock:
                self._candidates.add(task)
            async with self._drawing:
                if task in self._candidates:
                    await self._draw()
        if task not in self.accounts:
            slot.release()
            await self._wait_for_sample()
            self.has_refused = True
            raise PilotEnded("the pilot has ended")

    async def _draw(self) -> None:
        with anyio.move_on_after(_LONGEST_WAIT_FOR_QUIET):
            known = 0
            while known != len(self._candidates):
                known = len(self._candidates)
                await anyio.sleep(_QUIET_SECONDS)
        with lock:
            candidates = sorted(self._candidates, key=lambda task: task.id)
            self._candidates.clear()
        places = spread_sample(len(candidates), self.size - len(self.accounts))
        self._enrol(candidates[place] for place in places)

    def _enrol(self, tasks: Iterable[TaskRun]) -> None:
        with lock:
            for task in itertools.islice(tasks, self.size - len(self.accounts)):
                self.accounts[task] = Account(Ledger(self._shared.ledger.prices))

    async def _wait_for_sample(self) -> None:
        """Wait for the sampled agents, which the user's code might cancel on seeing a refusal."""
        async with self._watching:
            stalled = 0
            while self._at_work() and not self.has_refused and stalled < _POLLS_OF_A_STALL:
                await anyio.sleep(_POLL_SECONDS)
                at_work = self._at_work()
                with lock:  # The sampled agents may all be waiting for an actor that waits here.
                    resting = sum(turn.resting for turn in self._shared.turns)
                    is_stalled = resting == len(self._shared.turns) >= at_work
                stalled = stalled + 1 if is_stalled else 0

    def _at_work(self) -> int:
        with lock:
            return sum(self._calls[task] > 0 for task in self.accounts)


def spread_sample(count: int, size: int) -> list[int]:
    """Draw one number from each of `size` equal stretches of `range(count)`, with a fixed seed."""
    size = min(size, count)
    chance = random.Random(_SEED)
    return [chance.randrange(count * at // size, count * (at + 1) // size) for at in range(size)]
