"""Running a gate, which is a task that waits for a person to approve, reject or give a value.

Every answer goes through the run's journal, whoever gives it. A rejection with feedback sends the
work back to its authors, the upstream agents. `ups` are the upstream results.
"""

import asyncio
import functools
import json
import logging
import weakref
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import anyio

from cowo import _events as events, _git as git
from cowo._concurrency.bridges import settled
from cowo._concurrency.sync_calls import in_thread
from cowo._concurrency.wakeup import Wakeup
from cowo._errors import GateTimeout, InvalidArgument, fatal_part
from cowo._flows.node import Input, Node, Skip, inputs_for
from cowo._flows.revisions import Revisions
from cowo._flows.tasks import Gate, Ups
from cowo._journal import gate_records
from cowo._journal.gate_records import Answer, Claimed, GateRecord
from cowo._journal.occurrences import Occurrences
from cowo._reuse.claims import branch
from cowo._runtime.scope import Scope
from cowo._text import digest, exact_digest, printable, require_text

log = logging.getLogger("cowo")

# An answer's sender wakes the gate. The gate also polls, in case the sender was killed first.
_LOOK_ANYWAY_SECONDS = 60
_claimed = weakref.WeakKeyDictionary[Occurrences, Claimed]()

Ask = Callable[[GateRecord, Callable[[str], Any]], Coroutine[Any, Any, Answer | None] | None]
"""A function that asks at the terminal, given a value parser, or returns None if nobody is there.
"""


class GateRun:
    """A running gate. It asks until the work is approved or rejected, revising it on feedback."""

    def __init__(self, node: Node, scope: Scope, ask: Ask, revisions: Revisions) -> None:
        assert isinstance(node.task, Gate)
        self._gate: Gate[Any] = node.task
        self._node = node
        self._scope = scope
        self._journal = scope.run.journal
        self._about = scope.run.id, node.run.id, node.run.name
        self._ask = ask
        self._revisions = revisions
        self._read_value = functools.partial(read_value, self._gate.schema)
        self._asked: GateRecord | None = None
        self._has_waited = False

    async def run(self, inputs: list[Input] | Skip) -> None:
        task = self._node.run
        while not isinstance(inputs, Skip):
            ups = [value for _, value in inputs]
            answer = await self._answer_about(ups)
            if answer.approved:
                task.reused = not self._has_waited
                self._revisions.approve(self._node)
                task.succeed(self._read_value(answer.text) if answer.text else _passed_on(ups))
                return
            if not answer.text:
                break
            inputs = inputs_for(self._node)
        task.move_to("skipped")

    def withdraw(self) -> None:
        """Withdraw the question, as nothing needs its answer any more."""
        if self._asked:
            self._journal.queue(gate_records.close_gate, self._asked.key)

    async def _answer_about(self, ups: Ups) -> Answer:
        """Wait for an answer that can be acted on. If it is feedback, revise the work first."""
        new = await self._new_record(ups)
        claimed = _claimed.setdefault(self._scope.run.occurrences, {})
        asked = await self._journal.call(gate_records.open_gate, new, claimed)
        self._asked = asked
        self._scope.run.emit(events.GateAsked(*self._about, asked.question))
        trouble = ""
        while True:
            answer = await self._take_answer(asked) or await self._wait(asked, trouble)
            self._scope.run.emit(events.GateAnswered(*self._about, answer.approved, answer.text))
            try:
                if answer.text and answer.approved:
                    self._read_value(answer.text)
                elif answer.text:
                    with branch(f"try {asked.tries}"):
                        await self._revisions.revise(
                            self._node, answer.text, answer.to, self._scope
                        )
                    self._journal.queue(gate_records.note_acted_on, asked)
                return answer
            except Exception as error:
                if fatal_part(error):  # A resume acts on the same answer.
                    raise
                if asked.acted_on:  # To forget the feedback would lose the rounds that followed it.
                    await self._journal.call(gate_records.offer_again, asked)
                    raise
                trouble = f"That answer could not be acted on, so the question stands: {error}"
            self._scope.run.emit(events.Noted(*self._about, trouble))
            asked = await self._journal.call(gate_records.reopen_gate, asked)
            self._asked = asked

    async def _new_record(self, ups: Ups) -> GateRecord:
        gate = self._gate
        node = self._node
        if callable(gate.question):
            question = require_text("question", await settled(gate.question(list(ups))))
            shown = question
        else:
            question = gate.question
            shown = await in_thread(lambda: "\n".join([*_diffs(ups), question]))
        schema = gate.schema.original if gate.schema else None
        # An answer holds for what was asked about: changed work upstream is asked about again.
        at_stake = exact_digest([ups, node.effects])
        content = digest(
            "gate", gate.heading, question, at_stake, *([schema] if gate.schema else ())
        )
        authors = [author.run for author in self._revisions.authors_of(node)]
        names = [author.name for author in authors]
        keys = [author.key for author in authors]
        place = [digest([up.task.label for up in node.upstream]), digest(node.run.name)]
        # The name is put on one line, because people type it in a command.
        name = printable(" ".join(node.run.name.split()))
        return GateRecord(content, name, shown, node.run.id, schema, names, keys, place)

    async def _wait(self, asked: GateRecord, trouble: str) -> Answer:
        run = self._scope.run
        task = self._node.run
        timeout = self._gate.timeout
        asking = None
        self._has_waited = True
        try:
            run.value_readers[asked.key] = self._read_value
            task.move_to("waiting")
            # A trial run (`--rehearse`) answers as soon as it hears of the gate.
            if (answer := await self._take_answer(asked)) is None:
                asking = self._put_to_person(asked, trouble)
            with anyio.move_on_after(timeout):
                while answer is None:
                    answer = await self._take_answer_or_wait(asked)
        finally:
            del run.value_readers[asked.key]
            if asking:
                asking.cancel()
        if answer is None:
            raise GateTimeout(f"nobody answered within {timeout:g} s")
        return answer

    async def _take_answer_or_wait(self, asked: GateRecord) -> Answer | None:
        """Return the answer if there is one. Otherwise wait until there may be, and return None."""
        run = self._scope.run
        wakeup = Wakeup()
        run.gate_wakeups.add(wakeup)
        try:
            if answer := await self._take_answer(asked):
                return answer
            run.raise_if_halted(self._scope.since)
            with anyio.move_on_after(_LOOK_ANYWAY_SECONDS):
                await wakeup.wait()
            return None
        finally:
            run.gate_wakeups.discard(wakeup)

    async def _take_answer(self, asked: GateRecord) -> Answer | None:
        return await self._journal.call(gate_records.take_answer, asked.key)

    def _put_to_person(self, asked: GateRecord, trouble: str) -> "asyncio.Task[None] | None":
        async def record(typing: Coroutine[Any, Any, Answer | None]) -> None:
            if answer := await typing:
                await self._journal.call(gate_records.answer_gate, asked, answer)
                self._scope.run.wake_gates()

        if trouble:
            log.warning("%s", printable(trouble))
        if typing := self._ask(asked, self._read_value):
            asking = asyncio.create_task(record(typing))
            asking.add_done_callback(lambda _: typing.close())
            return asking
        run = self._scope.run
        how = asked.how_to_answer(run.id) if run.is_on_disk else "cowo.approve() or cowo.reject()"
        log.warning("%s\nWaiting for an answer: %s", printable(asked.question), _indented(how))
        return None


def read_value(schema: Any, text: str) -> Any:
    """Parse JSON text and return its value, or raise if it does not fit a gate's schema."""
    from cowo._schemas import Mismatch

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is no JSON number")

    try:
        data = json.loads(text.removeprefix("\ufeff"), parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f'the value is not JSON ({error}); text needs "quotes"') from None
    try:
        return schema.validate(data)
    except Mismatch as mismatch:
        raise InvalidArgument(f"the value does not fit the gate's schema:\n{mismatch}") from None


def _indented(how: str) -> str:
    return printable(how).replace("\n", "\n" + " " * len("Waiting for an answer: "))


def _diffs(value: Any) -> Iterator[str]:
    if isinstance(value, git.Changes) and value.changed:
        yield f"On the branch {value.branch}:\n{value.diff}"
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _diffs(item)


def _passed_on(ups: Ups) -> Any:
    return True if not ups else ups[0] if len(ups) == 1 else ups
