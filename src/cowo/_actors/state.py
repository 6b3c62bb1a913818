"""The state of a running system: its actors and their letters, which all refer to each other."""

import asyncio
import contextvars
import logging
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from cowo._actors.errors import ActorError, copy_of
from cowo._actors.mailbox import DeadLetter, Mailbox, Message, RecordedFailure
from cowo._actors.policy import RestartPolicy
from cowo._concurrency.bridges import loop_is_running
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import CowoError, InvalidArgument
from cowo._runtime.scope import Scope
from cowo._text import printable

log = logging.getLogger("cowo")

# A block whose asks have just failed gets this long to raise its own error, with its results.
_GRACE_SECONDS = 1


open_systems: contextvars.ContextVar[tuple["SystemState", ...]] = contextvars.ContextVar(
    "cowo_systems", default=()
)
handling: contextvars.ContextVar["Letter | None"] = contextvars.ContextVar(
    "cowo_letter", default=None
)

Needs = Callable[[], "list[list[ActorState]]"]
"""Who must make progress for a wait to end: one actor, at least, of every group."""


@dataclass(eq=False, slots=True)
class Wait:
    event: asyncio.Event
    needs: Needs
    timeout: asyncio.Timeout | None = None
    """For a wait that is only being replayed, and so can give way."""
    given_up: bool = False


class Replayer(Protocol):
    @property
    def replaying(self) -> bool: ...


@dataclass(eq=False, slots=True)
class Letter:
    """A message, from the moment it is sent until it is answered or given up."""

    to: "ActorState"
    message: Message
    sender: "ActorState | None"
    schema: Any = None
    asked: bool = False
    prompt: str = ""
    """The message as an agent will read it."""
    route: str = ""
    """The key under which the journal notes which member of a pool took it."""
    worker: "ActorState | None" = None
    """Who is handling it or, on resume, who must."""
    earlier_failure: RecordedFailure | None = None
    """On resume, how it failed before. Its sender has been told so, and has moved on."""
    admitted: asyncio.Event | None = None
    """For a sender that waits for room."""

    waits: list[Wait] = field(default_factory=list)
    """What its handler is waiting for."""
    outbox: Replayer | None = None
    """What its handler has sent, if that is an agent."""

    counted: bool = False
    """Whether it has been counted against `max_turns`."""
    begun: bool = False
    done: bool = False
    answer: Any = None
    error: CowoError | None = None
    _settled: asyncio.Event | None = None

    @property
    def settled(self) -> asyncio.Event:
        """Made on demand, as nobody waits for most messages."""
        if self._settled is None:
            self._settled = asyncio.Event()
            if self.done:
                self._settled.set()
        return self._settled

    def settle(self, answer: Any = None, error: CowoError | None = None) -> None:
        if not self.done:
            self.done, self.answer, self.error = True, answer, error
            if self._settled:
                self._settled.set()

    def admit(self) -> None:
        if self.admitted:
            self.admitted.set()

    def possible_workers(self) -> "list[list[ActorState]]":
        return [[self.worker] if self.worker else self.to.workers]


class Behaviour(Protocol):
    """All of an actor that a restart throws away."""

    async def handle(self, letter: Letter) -> Any: ...

    async def close(self) -> None: ...


class Recipe(Protocol):
    def prepare(self, letter: Letter) -> None:
        """Refuse a bad message while that is still its sender's error, and no crash."""

    def start(self, actor: "ActorState") -> Behaviour: ...


class ActorState:
    """An actor; without a recipe, a supervisor; with other actors as its workers, a pool.

    It has a task only while it has messages, so an idle one costs only memory.
    """

    def __init__(
        self,
        system: "SystemState",
        parent: "ActorState | None",
        name: str,
        policy: RestartPolicy,
        *,
        recipe: Recipe | None = None,
        capacity: int = 1,
        restartable: bool = True,
    ) -> None:
        self.system = system
        self.parent = parent
        self.name = name
        self.policy = policy
        self.recipe = recipe
        self.restartable = restartable
        self.mailbox = Mailbox[Letter](capacity)
        self.address = self
        """Where its messages are sent: for a member of a pool, the pool."""
        self.workers = [self] if recipe else []
        self.children: dict[str, ActorState] = {}
        self.handle: object = None
        """The `Actor` that users hold."""
        caller = current_letter()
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
        self.behaviour: Behaviour | None = None
        self.suspensions = 0
        self._closings: set[asyncio.Task[None]] = set()
        self._worker_idle: asyncio.Event | None = None

    def family(self) -> Iterator["ActorState"]:
        """Its descendants, the youngest first, and then itself."""
        for child in reversed(list(self.children.values())):
            yield from child.family()
        yield self

    def ancestry(self) -> Iterator["ActorState"]:
        actor: ActorState | None = self
        while actor:
            yield actor
            actor = actor.parent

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
            self.system.fail_letter(letter, error)
            for worker in self.workers:
                worker.wake()

    def wake(self) -> bool:
        """Start on the mailbox if need be, and update who is busy. True if it started."""
        has_mail = self.workers == [self] and self.mailbox.next_for(self) is not None
        starts = has_mail and not (self.task or self.suspensions or self.system.group.cancelled)
        if starts:
            self.task = self._context.run(self.system.group.start, self.system.serve(self))
            self.task.add_done_callback(self._on_task_done)
        if self.task or has_mail:
            self.system.busy.add(self)
        elif self in self.system.busy:
            self.system.busy.remove(self)
            if self.address._worker_idle:
                self.address._worker_idle.set()
            self.system.check_idle()
        return starts

    def interrupt(self, error: CowoError) -> None:
        if self.task and self.letter and not self.letter.done:
            self.system.fail_letter(self.letter, error)
            self.task.cancel()

    def suspend(self, error: CowoError) -> None:
        self.suspensions += 1
        self.restarts += 1
        self.restart_times = None
        self.interrupt(error)
        self.drop_behaviour()

    def resume(self) -> None:
        self.suspensions -= 1
        self.wake()

    def drop_behaviour(self) -> None:
        """The next message gets a new behaviour."""
        behaviour, self.behaviour = self.behaviour, None
        if behaviour:
            self._closings.add(closing := self.system.start(self._close(behaviour)))
            closing.add_done_callback(self._closings.discard)

    def stop(self) -> None:
        """Take no more messages, finish those it has, and then stop its children."""
        if not self.stopping:
            self.stopping = True
            self.system.start(self._shut_down()).add_done_callback(self._end)

    def kill(self, error: CowoError | None, *, spare_turns: bool = False) -> None:
        """Stop it and its descendants. `spare_turns` lets turns finish that wait for no one."""
        for actor in list(self.family()):
            why = error or ActorError("it was stopped", agent=actor.name, reason="stopped")
            actor.error = actor.error or error
            for letter in actor.mailbox.empty():
                self.system.fail_letter(letter, why)
            if not (spare_turns and actor.letter and actor.letter.outbox and not open_waits(actor)):
                actor.interrupt(why)
            actor.stop()
            actor.wake()

    def _on_task_done(self, _: object) -> None:
        self.task = None
        self.wake()

    async def _shut_down(self) -> None:
        while any(worker in self.system.busy for worker in self.workers):
            idle = self.address._worker_idle = self.address._worker_idle or asyncio.Event()
            idle.clear()
            await idle.wait()
        for child in reversed(list(self.children.values())):
            child.stop()
            await child.ended.wait()
        self.drop_behaviour()
        if self._closings:
            await asyncio.wait(self._closings)

    def _end(self, _: object) -> None:
        self.system.remove(self)
        self.ended.set()

    async def _close(self, behaviour: Behaviour) -> None:
        try:
            await behaviour.close()
        except CowoError as error:
            log.warning("%r was not cleaned up: %s", self.name, printable(str(error)))


class SystemState:
    def __init__(
        self,
        name: str,
        scope: Scope,
        group: TaskGroup,
        policy: RestartPolicy,
        caps: dict[str, int | None],
        serve: Callable[[ActorState], Coroutine[Any, Any, None]],
    ) -> None:
        self.scope = scope
        self.group = group
        self.serve = serve
        self.nesting: tuple[SystemState, ...] = (self, *open_systems.get())
        """Itself, and the systems that it was opened in."""
        self.opened_for = current_letter()
        self.actors: dict[str, ActorState] = {}
        self.names_used: set[str] = set()
        self.recorded_routes: dict[str, Any] = {}
        """Which member of a pool took each message, in the run's earlier starts."""
        self.busy: set[ActorState] = set()
        self.watched: list[ActorState] = []
        """The actors whose end another actor is waiting for."""
        self.dead_letters: list[DeadLetter] = []
        self.counts: Counter[str] = Counter()
        self.failure: CowoError | None = None
        self.root = ActorState(self, None, name, policy)

        self._caps = caps
        self.loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self.became_idle = asyncio.Event()
        self.block: asyncio.Timeout | None = None
        self.closing = False
        """Whether the body of the `async with` has ended."""
        self.lost_unnoticed = 0

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """In the system's own context, so that it is not taken for part of handling a message."""
        return self._context.run(self.group.start, work)

    def require_own_loop(self) -> None:
        if not loop_is_running() or asyncio.get_running_loop() is not self.loop:
            raise InvalidArgument(
                "actors can be used only on the event loop of their `async with cowo.actors()`; "
                "a handler or tool that uses them must be `async def`"
            )

    def remove(self, actor: ActorState) -> None:
        if actor.parent:
            del self.actors[actor.name], actor.parent.children[actor.name]
        elif self.block:
            self.block.reschedule(self.loop.time() + _GRACE_SECONDS)

    def refusal_by(self, actor: ActorState) -> CowoError | None:
        if self.failure or not actor.stopping:
            return self.failure
        return ActorError("it has stopped", agent=actor.name, reason="stopped", cause=actor.error)

    def fail_letter(
        self, letter: Letter, error: CowoError, *, sender_is_told: bool = False
    ) -> None:
        if not letter.done:
            letter.settle(error=copy_of(error))
            sender = letter.sender.name if letter.sender else None
            self.dead_letters.append(DeadLetter(letter.to.name, letter.message, sender, error))
            self.lost_unnoticed += not (letter.asked or sender_is_told)

    def count(self, cap: str) -> bool:
        """Count one more against a cap. False, and the end of the system, if it is used up."""
        if self.counts[cap] == (limit := self._caps[cap]):
            message = f"the actors have used up {cap}={limit:,}; raise it if they are not in a loop"
            self.fail(ActorError(message, agent=self.root.name, reason="limit"))
            return False
        self.counts[cap] += 1
        return True

    def fail(self, error: CowoError, *, spare_turns: bool = True) -> None:
        if not self.root.stopping:
            self.failure = error
            self.root.kill(error, spare_turns=spare_turns)

    def check_idle(self) -> None:
        """Called when an actor runs out of work or starts to wait."""
        if self.is_idle():
            self.became_idle.set()
        elif self.closing and self._only_watchers_left():
            for actor in self.watched:
                actor.stop()  # The program has left its block, and so will never stop it.

    def is_idle(self) -> bool:
        return not self.busy or (not self.closing and self._only_watchers_left())

    def _only_watchers_left(self) -> bool:
        # Waits form no cycle, so if all are waiting, it is in the end for a watched actor.
        return any(not actor.stopping for actor in self.watched) and all(map(open_waits, self.busy))


def current_letter() -> Letter | None:
    """The letter that the current code is handling. A task may outlast the one it came from."""
    letter = handling.get()
    return letter if letter and letter.worker and letter.worker.letter is letter else None


def open_waits(actor: "ActorState") -> list[Wait]:
    if actor.letter is None or actor.letter.done:
        return []
    return [wait for wait in actor.letter.waits if not (wait.event.is_set() or wait.given_up)]
