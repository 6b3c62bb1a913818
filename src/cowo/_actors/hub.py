"""What a system's actors share: their names, their limits, and the way it all ends."""

import asyncio
import contextlib
import contextvars
import difflib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from typing import Any

import anyio

from cowo._actors.cell import Cell
from cowo._actors.errors import ActorError, copy_of
from cowo._actors.mailbox import DeadLetter, Letter
from cowo._actors.supervision import Policy
from cowo._actors.waits import letter_in_hand, open_waits, wait_for
from cowo._agents.leaf import before_calling
from cowo._concurrency.bridges import loop_is_running
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import CowoError, InvalidArgument
from cowo._runtime.scope import Scope

log = logging.getLogger("cowo")

# A block whose asks have just failed gets this long to raise its own error, with its results.
_GRACE_SECONDS = 1
_MAX_DEPTH = 100

_open_hubs: contextvars.ContextVar[tuple["Hub", ...]] = contextvars.ContextVar(
    "cowo_hubs", default=()
)


class Hub:
    def __init__(
        self, name: str, scope: Scope, group: TaskGroup, policy: Policy, caps: dict[str, int | None]
    ) -> None:
        self.scope = scope
        self.group = group
        self.nesting: tuple[Hub, ...] = (self, *_open_hubs.get())
        """Itself, and the systems that it was opened in."""
        self.opened_for = letter_in_hand()
        self.cells: dict[str, Cell] = {}
        self.names_used: set[str] = set()
        self.busy: set[Cell] = set()
        self.watched: list[Cell] = []
        """The actors whose end another actor is waiting for."""
        self.dead_letters: list[DeadLetter] = []
        self.counts: Counter[str] = Counter()
        self.failure: CowoError | None = None
        self.root = Cell(self, None, name, policy)

        self._caps = caps
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._quiet = asyncio.Event()
        self._block: asyncio.Timeout | None = None
        self._closing = False
        self._lost_unnoticed = 0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        token, block = _open_hubs.set(self.nesting), asyncio.timeout(None)
        try:
            async with block:
                self._block = block
                try:
                    yield
                finally:
                    self._block = None
                self._closing = True
                await self.idle()
        except Exception as error:
            if self.failure:
                await self.root.ended.wait()  # Turns under way are paid for: let them be recorded.
            if not (isinstance(error, TimeoutError) and block.expired()):
                raise
        finally:
            _open_hubs.reset(token)
            self.root.kill(None)
            with anyio.CancelScope(shield=True):
                await self.root.ended.wait()
        if self.failure:
            raise self.failure
        if count := self._lost_unnoticed:
            log.warning("%d told message(s) were not handled; see system.dead_letters", count)

    def start(self, chore: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """In the system's own context, as no message is to answer for it."""
        return self._context.run(self.group.start, chore)

    def require_own_loop(self) -> None:
        if not loop_is_running() or asyncio.get_running_loop() is not self._loop:
            raise InvalidArgument(
                "actors can be used only on the event loop of their `async with cowo.actors()`; "
                "a handler or tool that uses them must be `async def`"
            )

    def add(self, cell: Cell) -> Cell:
        assert cell.parent
        self.require_own_loop()
        if refusal := self.refusal_by(cell.parent):
            raise copy_of(refusal)
        if cell.name in self.cells:
            raise InvalidArgument(f"there is already an actor named {cell.name!r}")
        if len(list(cell.parent.ancestry())) > _MAX_DEPTH:
            raise InvalidArgument(f"actors cannot be nested more than {_MAX_DEPTH} deep")
        self.cells[cell.name] = cell.parent.children[cell.name] = cell
        self.names_used.add(cell.name)
        return cell

    def remove(self, cell: Cell) -> None:
        if cell.parent:
            del self.cells[cell.name], cell.parent.children[cell.name]
        elif self._block:
            self._block.reschedule(self._loop.time() + _GRACE_SECONDS)

    def find(self, name: str) -> Cell:
        if cell := self.cells.get(name):
            return cell
        if self.failure:
            raise copy_of(self.failure)
        if name in self.names_used:
            raise ActorError("it has stopped", agent=name, reason="stopped")
        guess = difflib.get_close_matches(str(name), self.cells, n=1)
        hint = f"; did you mean {guess[0]!r}?" if guess else ""
        raise ActorError(f"there is no actor named {name!r}{hint}", reason="unknown")

    def refusal_by(self, cell: Cell) -> CowoError | None:
        if self.failure or not cell.stopping:
            return self.failure
        return ActorError("it has stopped", agent=cell.name, reason="stopped", cause=cell.error)

    def bury(self, letter: Letter, error: CowoError, *, sender_is_told: bool = False) -> None:
        if not letter.done:
            letter.settle(error=copy_of(error))
            sender = letter.sender.name if letter.sender else None
            self.dead_letters.append(DeadLetter(letter.to.name, letter.message, sender, error))
            self._lost_unnoticed += not (letter.asked or sender_is_told)

    def count(self, cap: str) -> bool:
        """Count one more against a cap. False, and the end of the system, if it is used up."""
        if self.counts[cap] == (limit := self._caps[cap]):
            message = f"the actors have used up {cap}={limit:,}; raise it if they are not in a loop"
            self.fail(ActorError(message, agent=self.root.name, reason="limit"))
            return False
        self.counts[cap] += 1
        return True

    def count_turn(self) -> None:
        """From any loop, since a sync handler calls agents on one of its own."""
        if asyncio.get_running_loop() is not self._loop:
            self._loop.call_soon_threadsafe(self.count, "max_turns")
        elif not self.count("max_turns") and self.failure:
            raise copy_of(self.failure)

    def fail(self, error: CowoError, *, spare_turns: bool = True) -> None:
        if not self.root.stopping:
            self.failure = error
            self.root.kill(error, spare_turns=spare_turns)

    async def idle(self) -> None:
        self.require_own_loop()
        self.review()
        while not self._is_idle():
            self._quiet.clear()
            await wait_for(self._quiet, lambda: [[cell] for cell in self.busy])
        if self.failure:
            raise copy_of(self.failure)

    def review(self) -> None:
        """Called when an actor runs out of work or starts to wait."""
        if self._is_idle():
            self._quiet.set()
        elif self._closing and self._only_watchers_left():
            for cell in self.watched:
                cell.stop()  # The program is past stopping it.

    def _is_idle(self) -> bool:
        return not self.busy or (not self._closing and self._only_watchers_left())

    def _only_watchers_left(self) -> bool:
        # Waits form no cycle, so if all are waiting, it is in the end for a watched actor.
        return any(not cell.stopping for cell in self.watched) and all(map(open_waits, self.busy))


@before_calling.append
def _count_handlers_turns() -> None:
    """A message counts as a turn if its Python handler calls any agent."""
    letter = letter_in_hand()
    while letter:
        if not letter.counted:
            letter.counted = True
            letter.to.hub.count_turn()
        letter = letter.to.hub.opened_for
