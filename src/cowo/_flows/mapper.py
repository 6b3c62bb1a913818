"""Asking one question about each of a stream of items, a bounded number at a time.

Items with an answer in the journal are not asked again. The others go to the model in batches, and
an item whose batch gave no acceptable answer is then asked alone.
"""

import asyncio
import contextlib
import copy
import math
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from dataclasses import dataclass, field
from typing import Any

from cowo._agents.items import ItemAnswer, Question, text_of
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import (
    AgentError,
    CowoError,
    InvalidArgument,
    RequestRejected,
    TransientError,
    UnknownModel,
    fatal_part,
)
from cowo._flows.map_items import Items
from cowo._flows.map_progress import Progress
from cowo._reuse.claims import branch
from cowo._runtime.scope import Scope

# Several batches are read ahead for each concurrent agent, so a slow one leaves no others idle.
_BATCHES_AHEAD_PER_SLOT = 4
_ITEMS_PER_LOOKUP = 64
_SUSPICIOUS_FAILURES_IN_A_ROW = 20


@dataclass(eq=False, slots=True)
class PendingItem:
    """An item that has been read, as JSON, with its outcome once it has one."""

    index: int
    item: str = ""
    outcome: ItemAnswer | Exception | None = None
    duplicates: "list[PendingItem]" = field(default_factory=list)
    """The later occurrences of the same item, which share its answer."""


class Mapper:
    """The driver of one map, which passes each item to `deliver` once it has an outcome.

    A delivered item counts against the read-ahead limit until the consumer calls `make_room`.
    """

    def __init__(
        self, question: Question, scope: Scope, deliver: Callable[[PendingItem], None]
    ) -> None:
        assert scope.task
        self._group = TaskGroup()
        self._question = question
        self._batch = question.batch
        self._scope = scope
        self._name = scope.task.name
        self._deliver = deliver
        self._in_hand = 0
        self._read_so_far = 0
        self._progress: Progress
        self._room = asyncio.Event()
        self._stopped = False
        self._fetching: asyncio.Timeout | None = None
        self._fatal: CowoError | None = None
        self._failures_in_a_row = 0
        self._is_probing = False
        self._has_probed = False
        self._fault_of_all: CowoError | None = None
        self._unanswered: dict[str, PendingItem] = {}
        self._next_batch: list[PendingItem] = []

    async def run(self, items: Items) -> None:
        await self._question.prepare()
        total = len(items) if isinstance(items, Sized) else None
        self._progress = Progress(self._scope, total)
        self._progress.report()
        broken: Exception | None = None
        try:
            async with self._group:
                try:
                    await self._read(items)
                except Exception as error:  # What has been asked is paid for, so it may finish.
                    broken = error
                self._send_batch()
        finally:
            self._progress.report()
        pilot = self._scope.run.runtime.pilot
        if pilot and self._scope.task and total is not None:
            left = total - self._progress.done
            pilot.calls_left[self._scope.task] = math.ceil(left / self._batch)
        if failure := broken or self._fault_of_all:
            raise failure

    def make_room(self) -> None:
        self._in_hand -= 1
        self._room.set()

    def stop_reading(self) -> None:
        self._stopped = True
        if self._fetching and not self._fetching.expired():
            self._fetching.reschedule(0)
        self._room.set()

    def cancel(self) -> None:
        self.stop_reading()
        self._group.cancel()

    async def _read(self, items: Items) -> None:
        chunk: list[PendingItem] = []
        index = 0
        size = self._chunk_size(items)
        try:
            source = (
                self._until_stopped(items) if isinstance(items, AsyncIterable) else _each_of(items)
            )
            async for item in source:
                entry = PendingItem(index)
                chunk.append(entry)
                index += 1
                try:
                    entry.item = text_of(item)
                except InvalidArgument as error:
                    entry.outcome = error
                if len(chunk) == size:
                    full = chunk
                    chunk = []
                    await self._take(full)
                    size = self._chunk_size(items)
                    await self._wait_for_room(size)
                    if self._stopped:
                        return
        except Exception:
            await self._take(chunk)
            raise
        await self._take(chunk)

    def _chunk_size(self, items: Items) -> int:
        """Return how many items to look up in the journal at once, which is far quicker."""
        if not isinstance(items, Sized):  # An item must not wait for others that may never come.
            return self._batch
        batches = min(_ITEMS_PER_LOOKUP // self._batch, int(self._scope.limiter.limit))
        return self._batch * max(1, batches)

    async def _until_stopped(self, items: AsyncIterable[Any]) -> AsyncIterator[Any]:
        """Yield items until `stop_reading`, which also interrupts a wait for a slow source."""
        source = aiter(items)
        while not self._stopped:
            try:
                async with asyncio.timeout(None) as self._fetching:
                    item = await anext(source)
            except (StopAsyncIteration, TimeoutError) as end:
                if isinstance(end, TimeoutError) and not self._stopped:
                    raise
                return
            finally:
                self._fetching = None
            yield item

    async def _wait_for_room(self, size: int) -> None:
        while not self._stopped:
            most = self._batch * _BATCHES_AHEAD_PER_SLOT * max(1, self._scope.limiter.limit)
            room = self._batch + max(0, most - size)
            if self._in_hand < room:
                return
            if self._next_batch and self._next_batch[0].index + room <= self._read_so_far:
                self._send_batch()  # Recorded items have piled up behind this partial batch.
            self._room.clear()
            await self._room.wait()

    async def _take(self, entries: Sequence[PendingItem]) -> None:
        self._in_hand += len(entries)
        new = []
        for entry in entries:
            self._read_so_far = entry.index + 1
            if entry.outcome is not None:
                self._hand_over(entry)
            elif not self._question.rests_on_item_alone:
                self._start([entry], self._ask_alone(entry))
            elif (first := self._unanswered.setdefault(entry.item, entry)) is entry:
                new.append(entry)
            else:
                first.duplicates.append(entry)
        if not new:
            return
        texts = await self._question.recorded([entry.item for entry in new])
        recorded = []
        for entry, text in zip(new, texts, strict=True):
            if text is not None:
                recorded.append((entry, text))
                continue
            self._next_batch.append(entry)
            if len(self._next_batch) == self._batch:
                self._send_batch()
        # Recorded answers are checked in batches too, since a check may be slow.
        for at in range(0, len(recorded), self._batch):
            some = dict(recorded[at : at + self._batch])
            self._start(list(some), self._reuse(some))

    def _send_batch(self) -> None:
        entries = self._next_batch
        self._next_batch = []
        if entries:
            alone = len(entries) == 1
            self._start(
                entries, self._ask_alone(entries[0]) if alone else self._ask_together(entries)
            )

    def _start(self, entries: Sequence[PendingItem], work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            with branch(entries[0].index), self._failing(entries):
                await work

        self._group.start(guarded()).add_done_callback(lambda _: work.close())

    @contextlib.contextmanager
    def _failing(self, entries: Sequence[PendingItem]) -> Iterator[None]:
        """Make an error from the block the outcome of those entries that have none yet."""
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            failure = error if isinstance(error, Exception) else self._group.stray_cancellation()
            if failure is None:
                raise
            self._fatal = self._fatal or fatal_part(failure)
            for entry in entries:
                self._settle(entry, failure)
            if self._may_fail_all(failure, len(entries)):
                self._is_probing = True
                self._has_probed = True
                self._group.start(self._probe(entries[0].index, type(failure)))

    def _may_fail_all(self, failure: Exception, count: int) -> bool:
        """Return whether to find out now if every item would meet this failure."""
        # An agent that can act must not be given an item that the user never gave.
        if self._is_probing or self._fatal or not self._question.rests_on_item_alone:
            return False
        if isinstance(failure, InvalidArgument | UnknownModel) and not self._has_probed:
            return True
        if isinstance(failure, InvalidArgument | RequestRejected | TransientError):
            self._failures_in_a_row += count
        return self._failures_in_a_row >= _SUSPICIOUS_FAILURES_IN_A_ROW

    async def _probe(self, number: int, kind: type[Exception]) -> None:
        """Ask about a harmless item. If it fails in the same way, the items are not the cause."""
        # The number makes it a new question, which no earlier probe's record answers.
        item = text_of(f"Example {number}")
        try:
            await self._question.ask_alone(item, f"{self._name} [probe]")
        except Exception as error:
            if isinstance(error, CowoError) and type(error) is kind:
                self._fatal = error
                self._fault_of_all = error.for_agent(None)
                self.cancel()
                return
        self._failures_in_a_row = 0
        self._is_probing = False

    async def _reuse(self, texts: Mapping[PendingItem, str]) -> None:
        for entry, answer in (await self._accept_or_ask_alone(texts)).items():
            self._scope.run.tasks.reused += 1
            self._settle(entry, answer, reused=True)

    async def _ask_together(self, entries: Sequence[PendingItem]) -> None:
        self._raise_if_fatal()
        name = f"{self._name} [{entries[0].index}-{entries[-1].index}]"
        try:
            texts = await self._question.ask_together([entry.item for entry in entries], name)
        except (TransientError, UnknownModel):
            raise  # The items are not the cause, so asking them alone would not help.
        except (AgentError, InvalidArgument):
            texts = [None] * len(entries)
        answers = dict(zip(entries, texts, strict=True))
        # Answers are recorded before their check, which may raise. A resume checks them again.
        answered = {entry.item: text for entry, text in answers.items() if text is not None}
        await self._question.record(answered)
        for entry, answer in (await self._accept_or_ask_alone(answers)).items():
            self._settle(entry, answer)

    async def _accept_or_ask_alone(
        self, texts: Mapping[PendingItem, str | None]
    ) -> dict[PendingItem, ItemAnswer]:
        accepted = {}
        for entry, text in texts.items():
            with self._failing([entry]):
                if answer := await self._question.accepted(text):
                    accepted[entry] = answer
                else:
                    self._start([entry], self._ask_alone(entry))
        return accepted

    async def _ask_alone(self, entry: PendingItem) -> None:
        name = f"{self._name} [{entry.index}]"
        if self._question.rests_on_item_alone:
            self._raise_if_fatal()
            answer = await self._question.ask_alone(entry.item, name)
            await self._question.record({entry.item: answer.text})
            self._settle(entry, answer)
        else:  # The agent call keeps its own record, which may answer even after a fatal error.
            self._settle(entry, await self._question.ask_alone(entry.item, name))

    def _settle(
        self, entry: PendingItem, outcome: ItemAnswer | Exception, *, reused: bool = False
    ) -> None:
        if entry.outcome is not None:
            return
        self._unanswered.pop(entry.item, None)
        if isinstance(outcome, ItemAnswer) and not reused:
            self._failures_in_a_row = 0
        entry.outcome = outcome
        self._hand_over(entry, reused=reused)
        for duplicate in entry.duplicates:
            duplicate.outcome = (
                copy.deepcopy(outcome) if isinstance(outcome, ItemAnswer) else outcome
            )
            self._hand_over(duplicate, reused=True)

    def _hand_over(self, entry: PendingItem, *, reused: bool = False) -> None:
        self._progress.add(failed=isinstance(entry.outcome, Exception), reused=reused)
        self._deliver(entry)

    def _raise_if_fatal(self) -> None:
        if self._fatal:
            raise self._fatal.for_agent(None)


async def _each_of(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
