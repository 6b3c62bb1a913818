"""A pilot: a sample of the agents runs, and the others are refused once those have finished."""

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
        """What each of its agents has cost, with the agents that their tools and checks started."""
        self.calls_left: dict[TaskRun, int] = {}
        """For each map whose length is known, the calls that its unanswered items need."""
        self._shared = admission.account
        self._calls: Counter[TaskRun] = Counter()
        """For each task, its calls that wait here or are at work."""
        self._candidates: set[TaskRun] = set()
        self._drawing = Limiter(1)
        self._watching = Limiter(1)

    @contextlib.asynccontextmanager
    async def admitting(self, tasks: Sequence[TaskRun], slot: Slot) -> AsyncIterator[None]:
        """Around the paid work of the last of `tasks`, which the others led to."""
        task = next((each for each in tasks if each in self.accounts), tasks[-1])
        with lock:
            self._calls[task] += 1
        try:
            if task not in self.accounts:
                await self._apply(task, slot, is_in_map=any(each.kind == "map" for each in tasks))
            scopes.enter(account := self.accounts[task])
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
            await self._wait_for_its_agents()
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

    async def _wait_for_its_agents(self) -> None:
        """An earlier refusal could make the user's code cancel them."""
        async with self._watching:
            stalled = 0
            while self._at_work() and not self.has_refused and stalled < _POLLS_OF_A_STALL:
                await anyio.sleep(_POLL_SECONDS)
                at_work = self._at_work()
                with lock:  # They may all be waiting for an actor that is waiting here.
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
