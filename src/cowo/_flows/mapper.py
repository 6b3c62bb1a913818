"""Taking a stream of items through a question, a bounded number at a time."""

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

from cowo._agents.items import Answer, Question, text_of
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import (
    AgentError,
    FatalError,
    InvalidArgument,
    TransientError,
    UnknownModel,
    fatal_part,
)
from cowo._reuse.claims import branch
from cowo._runtime.scope import Scope

Items = Iterable[Any] | AsyncIterable[Any]
# More than one, so that a slow request does not leave the other slots idle.
_BATCHES_AHEAD_PER_SLOT = 4


@dataclass(eq=False, slots=True)
class Entry:
    index: int
    item: str = ""
    outcome: Answer | Exception | None = None
    duplicates: "list[Entry]" = field(default_factory=list)
    """Later entries of the same item, which share its answer."""


class Mapper:
    """Hands each entry to `deliver` once it has an outcome. It then counts until `make_room`."""

    def __init__(self, question: Question, scope: Scope, deliver: Callable[[Entry], None]) -> None:
        assert scope.task
        self._group = TaskGroup()
        self._question = question
        self._batch = question.batch
        self._scope = scope
        self._name = scope.task.name
        self._deliver = deliver
        self._in_hand = 0
        self._read_so_far = self._answered = 0
        self._room = asyncio.Event()
        self._stopped = False
        self._fetching: asyncio.Timeout | None = None
        self._fatal: FatalError | None = None
        self._unanswered: dict[str, Entry] = {}
        self._next_batch: list[Entry] = []

    async def run(self, items: Items) -> None:
        await self._question.prepare()
        async with self._group:
            try:
                await self._read(items)
            except Exception as error:  # What has been asked is paid for, so it may finish.
                broken: Exception | None = error
            else:
                broken = None
            self._send_batch()
        if (
            (pilot := self._scope.run.runtime.pilot)
            and self._scope.task
            and isinstance(items, Sized)
        ):
            pilot.calls_left[self._scope.task] = math.ceil(
                (len(items) - self._answered) / self._batch
            )
        if broken:
            raise broken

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
        chunk: list[Entry] = []
        index = 0
        try:
            source = (
                self._until_stopped(items) if isinstance(items, AsyncIterable) else _each_of(items)
            )
            async for item in source:
                chunk.append(entry := Entry(index))
                index += 1
                try:
                    entry.item = text_of(item)
                except InvalidArgument as error:
                    entry.outcome = error
                if len(chunk) == self._batch:
                    full, chunk = chunk, []
                    await self._take(full)
                    await self._wait_for_room()
                    if self._stopped:
                        return
        except Exception:
            await self._take(chunk)
            raise
        await self._take(chunk)

    async def _until_stopped(self, items: AsyncIterable[Any]) -> AsyncIterator[Any]:
        """The source may have nothing more for a long time, which must not hold up a failure."""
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

    async def _wait_for_room(self) -> None:
        while not self._stopped:
            room = self._batch * _BATCHES_AHEAD_PER_SLOT * max(1, self._scope.limiter.limit)
            if self._in_hand < room:
                return
            if self._next_batch and self._next_batch[0].index + room <= self._read_so_far:
                self._send_batch()  # Recorded items have piled up behind it.
            self._room.clear()
            await self._room.wait()

    async def _take(self, entries: Sequence[Entry]) -> None:
        self._in_hand += len(entries)
        new = []
        for entry in entries:
            self._read_so_far = entry.index + 1
            if entry.outcome is not None:
                self._deliver(entry)
            elif not self._question.rests_on_item_alone:
                self._start([entry], self._ask_alone(entry))
            elif (first := self._unanswered.setdefault(entry.item, entry)) is entry:
                new.append(entry)
            else:
                first.duplicates.append(entry)
        if not new:
            return
        texts = await self._question.recorded([entry.item for entry in new])
        recorded = {}
        for entry, text in zip(new, texts, strict=True):
            if text is not None:
                recorded[entry] = text
                continue
            self._next_batch.append(entry)
            if len(self._next_batch) == self._batch:
                self._send_batch()
        if recorded:
            self._start(list(recorded), self._reuse(recorded))

    def _send_batch(self) -> None:
        entries, self._next_batch = self._next_batch, []
        if entries:
            alone = len(entries) == 1
            self._start(
                entries, self._ask_alone(entries[0]) if alone else self._ask_together(entries)
            )

    def _start(self, entries: Sequence[Entry], work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            with branch(entries[0].index), self._failing(entries):
                await work

        self._group.start(guarded()).add_done_callback(lambda _: work.close())

    @contextlib.contextmanager
    def _failing(self, entries: Sequence[Entry]) -> Iterator[None]:
        """What the block raises is the outcome of those entries that have none."""
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            failure = error if isinstance(error, Exception) else self._group.stray_cancellation()
            if failure is None:
                raise
            self._fatal = self._fatal or fatal_part(failure)
            for entry in entries:
                self._settle(entry, failure)

    async def _reuse(self, texts: Mapping[Entry, str]) -> None:
        for entry, answer in (await self._accept_or_ask_alone(texts)).items():
            self._scope.run.tasks.reused += 1
            self._settle(entry, answer)

    async def _ask_together(self, entries: Sequence[Entry]) -> None:
        self._raise_if_fatal()
        name = f"{self._name} [{entries[0].index}-{entries[-1].index}]"
        try:
            texts = await self._question.ask_together([entry.item for entry in entries], name)
        except (TransientError, UnknownModel):
            raise  # Not the items' doing.
        except (AgentError, InvalidArgument):
            texts = [None] * len(entries)
        answers = dict(zip(entries, texts, strict=True))
        # Recorded before they are judged, as a check may raise. A resume judges them again.
        await self._question.record({e.item: it for e, it in answers.items() if it is not None})
        for entry, answer in (await self._accept_or_ask_alone(answers)).items():
            self._settle(entry, answer)

    async def _accept_or_ask_alone(self, texts: Mapping[Entry, str | None]) -> dict[Entry, Answer]:
        accepted = {}
        for entry, text in texts.items():
            with self._failing([entry]):
                if answer := await self._question.accepted(text):
                    accepted[entry] = answer
                else:
                    self._start([entry], self._ask_alone(entry))
        return accepted

    async def _ask_alone(self, entry: Entry) -> None:
        name = f"{self._name} [{entry.index}]"
        if self._question.rests_on_item_alone:
            self._raise_if_fatal()
            answer = await self._question.ask_alone(entry.item, name)
            await self._question.record({entry.item: answer.text})
            self._settle(entry, answer)
        else:  # The leaf keeps its record, and may have the answer even after a fatal error.
            self._settle(entry, await self._question.ask_alone(entry.item, name))

    def _settle(self, entry: Entry, outcome: Answer | Exception) -> None:
        if entry.outcome is not None:
            return
        self._unanswered.pop(entry.item, None)
        self._answered += (1 + len(entry.duplicates)) * isinstance(outcome, Answer)
        entry.outcome = outcome
        self._deliver(entry)
        for duplicate in entry.duplicates:
            duplicate.outcome = copy.deepcopy(outcome) if isinstance(outcome, Answer) else outcome
            self._deliver(duplicate)

    def _raise_if_fatal(self) -> None:
        if self._fatal:
            raise self._fatal.for_agent(None)


async def _each_of(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
