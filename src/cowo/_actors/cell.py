"""One actor's life. It has a task only while it has messages, so an idle one costs only memory."""

import asyncio
import contextvars
import itertools
import logging
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from cowo._actors.errors import ActorError, crash_of
from cowo._actors.mailbox import Letter, Mailbox
from cowo._actors.supervision import Policy, report_crash
from cowo._actors.waits import handling, letter_in_hand, open_waits
from cowo._errors import CowoError, fatal_part
from cowo._runtime.scope import entered
from cowo._text import printable

if TYPE_CHECKING:
    from cowo._actors.actor import Actor
    from cowo._actors.hub import Hub

log = logging.getLogger("cowo")

# Handlers that never wait would otherwise keep timeouts and other actors off the loop.
_LETTERS_AT_A_STRETCH = 64


class Behaviour(Protocol):
    """All of an actor that a restart throws away."""

    async def handle(self, letter: Letter) -> Any: ...

    async def close(self) -> None: ...


class Recipe(Protocol):
    def prepare(self, letter: Letter) -> None:
        """Refuse a bad message while that is still its sender's error, and no crash."""

    def start(self, cell: "Cell") -> Behaviour: ...


class Cell:
    """An actor; without a recipe, a supervisor; with other cells for its workers, a pool."""

    def __init__(
        self,
        hub: "Hub",
        parent: "Cell | None",
        name: str,
        policy: Policy,
        *,
        recipe: Recipe | None = None,
        capacity: int = 1,
        restartable: bool = True,
    ) -> None:
        self.hub = hub
        self.parent = parent
        self.name = name
        self.policy = policy
        self.recipe = recipe
        self.restartable = restartable
        self.mailbox = Mailbox(capacity)
        self.address = self
        """Where its messages are sent: for a member of a pool, the pool."""
        self.workers = [self] if recipe else []
        self.children: dict[str, Cell] = {}
        self.handle: Actor | None = None
        caller = letter_in_hand()
        self.made_by_parent = caller is not None and caller.worker is parent

        self.task: asyncio.Task[None] | None = None
        self.letter: Letter | None = None
        self.answered = 0
        self.restarts = 0
        self.crashes_in_a_row = 0
        self.restart_times: deque[float] | None = None
        """When it restarted its children."""
        self.stopping = False
        self.ended = asyncio.Event()
        self.error: CowoError | None = None
        """What ended it, unless it was asked to stop."""

        self._context = contextvars.copy_context()
        self._behaviour: Behaviour | None = None
        self._suspensions = 0
        self._closings: set[asyncio.Task[None]] = set()
        self._rested: asyncio.Event | None = None

    def family(self) -> Iterator["Cell"]:
        """Its descendants, the youngest first, and then itself."""
        for child in reversed(list(self.children.values())):
            yield from child.family()
        yield self

    def ancestry(self) -> Iterator["Cell"]:
        cell: Cell | None = self
        while cell:
            yield cell
            cell = cell.parent

    def deliver(self, letter: Letter) -> None:
        self.mailbox.put(letter)
        for worker in [letter.worker] if letter.worker else self.workers:
            if worker.task is None and worker.wake():
                break

    def withdraw(self, letter: Letter, error: CowoError) -> None:
        """Nobody should work, or pay, for an answer that is no longer wanted."""
        if letter.worker and letter.worker.letter is letter:
            letter.worker.interrupt(error)
        elif not letter.done:
            self.mailbox.remove(letter)
            self.hub.bury(letter, error)
            for worker in self.workers:
                worker.wake()

    def wake(self) -> bool:
        """Start on the mailbox if need be, and tell the hub how things stand. True if it has."""
        has_mail = self.workers == [self] and self.mailbox.next_for(self) is not None
        starts = has_mail and not (self.task or self._suspensions or self.hub.group.cancelled)
        if starts:
            self.task = self._context.run(self.hub.group.start, self._serve())
            self.task.add_done_callback(self._rest)
        if self.task or has_mail:
            self.hub.busy.add(self)
        elif self in self.hub.busy:
            self.hub.busy.remove(self)
            if self.address._rested:
                self.address._rested.set()
            self.hub.review()
        return starts

    def interrupt(self, error: CowoError) -> None:
        if self.task and self.letter and not self.letter.done:
            self.hub.bury(self.letter, error)
            self.task.cancel()

    def suspend(self, error: CowoError) -> None:
        self._suspensions += 1
        self.restarts += 1
        self.restart_times = None
        self.interrupt(error)
        self.forget()

    def resume(self) -> None:
        self._suspensions -= 1
        self.wake()

    def forget(self) -> None:
        """The next message gets a new behaviour."""
        behaviour, self._behaviour = self._behaviour, None
        if behaviour:
            self._closings.add(closing := self.hub.start(self._close(behaviour)))
            closing.add_done_callback(self._closings.discard)

    def stop(self) -> None:
        """Take no more messages, finish those it has, and then stop its children."""
        if not self.stopping:
            self.stopping = True
            self.hub.start(self._wind_up()).add_done_callback(self._end)

    def kill(self, error: CowoError | None, *, spare_turns: bool = False) -> None:
        """Stop it and all below it now. A spared turn is one that needs no other actor."""
        for cell in list(self.family()):
            why = error or ActorError("it was stopped", agent=cell.name, reason="stopped")
            cell.error = cell.error or error
            for letter in cell.mailbox.empty():
                self.hub.bury(letter, why)
            if not (spare_turns and cell.letter and cell.letter.outbox and not open_waits(cell)):
                cell.interrupt(why)
            cell.stop()
            cell.wake()

    async def _serve(self) -> None:
        assert self.task
        with entered(self.hub.scope):
            for count in itertools.count(1):
                letter = self.mailbox.next_for(self)
                if letter is None or self._suspensions or self.task.cancelling():
                    return
                self.mailbox.remove(letter)
                letter.worker, letter.begun, self.letter = self, True, letter
                handling.set(letter)
                try:
                    await self._handle(letter)
                finally:
                    self.letter = None
                if count % _LETTERS_AT_A_STRETCH == 0:
                    await asyncio.sleep(0)

    async def _handle(self, letter: Letter) -> None:
        assert self.recipe
        try:
            self._behaviour = self._behaviour or self.recipe.start(self)
            letter.settle(await self._behaviour.handle(letter))
        except asyncio.CancelledError:
            if letter.done or not (stray := self.hub.group.stray_cancellation()):
                cancelled = ActorError("it was cancelled", agent=self.name, reason="interrupted")
                self.hub.bury(letter, cancelled)
                raise
            self._crash(letter, stray)
        except (Exception, SystemExit) as error:  # As argparse raises, on a model's text.
            if fatal := fatal_part(error):  # No restart would help.
                self.hub.bury(letter, fatal)
                self.hub.fail(fatal)
            elif not letter.done:
                self._crash(letter, error)
        else:
            self.answered += 1
            if self.crashes_in_a_row:
                for cell in self.ancestry():
                    cell.crashes_in_a_row = 0

    def _crash(self, letter: Letter, cause: BaseException) -> None:
        error = crash_of(self.name, cause)
        # An asker is told. Otherwise only a warning shows it, and that needs no logging set-up.
        log.log(logging.INFO if letter.asked else logging.WARNING, "%s", printable(str(error)))
        self.hub.bury(letter, error)
        if not self.hub.root.stopping:
            report_crash(self, error, replayed=letter.mishap is not None)

    def _rest(self, _: object) -> None:
        self.task = None
        self.wake()

    async def _wind_up(self) -> None:
        while any(worker in self.hub.busy for worker in self.workers):
            await self._until_a_worker_rests()
        for child in reversed(list(self.children.values())):
            child.stop()
            await child.ended.wait()
        self.forget()
        if self._closings:
            await asyncio.wait(self._closings)

    def _end(self, _: object) -> None:
        self.hub.remove(self)
        self.ended.set()

    async def _until_a_worker_rests(self) -> None:
        rested = self.address._rested = self.address._rested or asyncio.Event()
        rested.clear()
        await rested.wait()

    async def _close(self, behaviour: Behaviour) -> None:
        try:
            await behaviour.close()
        except CowoError as error:
            log.warning("%r was not cleaned up: %s", self.name, printable(str(error)))
