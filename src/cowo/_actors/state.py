"""The internal state of an actor system, its actors and their messages.

A letter is a message together with its delivery state and its answer. An actor's behaviour is the
object that handles its letters, and is built from a recipe. The journal is the run's saved record,
from which a resumed run replays the answers of agents.
"""

import asyncio
import contextvars
import logging
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from cowo._actors.errors import ActorError, copy_of
from cowo._actors.mailbox import DeadLetter, Delivery, Mailbox, Message, RecordedFailure
from cowo._actors.policy import RestartPolicy
from cowo._concurrency.bridges import loop_is_running
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import CowoError, InvalidArgument
from cowo._runtime.scope import Scope
from cowo._text import printable

log = logging.getLogger("cowo")

# After the system fails, the user's `async with` block has this long to raise an error of its own,
# which may carry partial results, before it is cancelled.
_GRACE_SECONDS = 1


open_systems: contextvars.ContextVar[tuple["SystemState", ...]] = contextvars.ContextVar(
    "cowo_systems", default=()
)
handling: contextvars.ContextVar["Letter | None"] = contextvars.ContextVar(
    "cowo_letter", default=None
)

Needs = Callable[[], "list[list[ActorState]]"]
"""A function that returns groups of actors.

A wait can end only if at least one actor in every group makes progress.
"""


@dataclass(eq=False, slots=True)
class Wait:
    """One wait of a handler on other actors, tracked to detect deadlocks."""

    event: asyncio.Event
    needs: Needs
    timeout: asyncio.Timeout | None = None
    """The means to abandon the wait and break a deadlock. Only a replayed wait has one."""
    given_up: bool = False


class Replayer(Protocol):
    @property
    def replaying(self) -> bool: ...


@dataclass(eq=False, slots=True)
class Letter(Delivery):
    """A message, from the moment it is sent until it is answered or given up."""

    to: "ActorState"
    message: Message
    sender: "ActorState | None"
    schema: Any = None
    asked: bool = False
    prompt: str = ""
    """The message as text, if the receiver is an agent."""
    route: str = ""
    """The key under which the journal records which member of a pool took the letter."""
    worker: "ActorState | None" = None
    """The actor that handles the letter or, in a resumed run, that it is reserved for."""
    earlier_failure: RecordedFailure | None = None
    """The way the letter failed before the run was resumed, which must be reproduced."""
    waits: list[Wait] = field(default_factory=list)
    """The waits that the letter's handler is in."""
    outbox: Replayer | None = None
    """The log of the handler's calls to other actors, if the handler is an agent."""

    counted: bool = False
    """True once the letter has been counted against `max_turns`."""

    def possible_workers(self) -> "list[list[ActorState]]":
        return [[self.worker] if self.worker else self.to.workers]


class Behaviour(Protocol):
    """The part of an actor that handles letters, and that a restart throws away."""

    async def handle(self, letter: Letter) -> Any: ...

    async def close(self) -> None: ...


class Recipe(Protocol):
    def prepare(self, letter: Letter) -> None:
        """Validate a letter as it is sent, so that a bad one fails its sender, not the actor."""

    def start(self, actor: "ActorState") -> Behaviour: ...


class ActorState:
    """The state of an actor, a supervisor or a pool.

    A supervisor has no recipe. A pool's `workers` are its members, and a plain actor is its own
    only worker. An actor has an asyncio task only while it has letters, so an idle one costs only
    memory.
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
        """The actor that receives this one's messages: its pool if it has one, or itself."""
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
        """The times at which this actor recently restarted its children."""
        self.stopping = False
        self.ended = asyncio.Event()
        self.error: CowoError | None = None
        """The failure that ended the actor, or None if it was asked to stop."""

        self._context = contextvars.copy_context()
        self.behaviour: Behaviour | None = None
        self.suspensions = 0
        self._closings: set[asyncio.Task[None]] = set()
        self._worker_idle: asyncio.Event | None = None

    def family(self) -> Iterator["ActorState"]:
        """Yield the actor's descendants, the youngest first, and then the actor itself."""
        for child in reversed(list(self.children.values())):
            yield from child.family()
        yield self

    def ancestry(self) -> Iterator["ActorState"]:
        """Yield the actor itself, and then its ancestors up to the root."""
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
        """Fail a letter that is no longer wanted, and interrupt any work on it."""
        if letter.worker and letter.worker.letter is letter:
            letter.worker.interrupt(error)
        elif not letter.done:
            self.mailbox.remove(letter)
            self.system.fail_letter(letter, error)
            for worker in self.workers:
                worker.wake()

    def wake(self) -> bool:
        """Start a task if mail is waiting, update `system.busy`, and return True if one started."""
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
        """Begin a restart: drop the behaviour, and handle no letters until `resume`."""
        self.suspensions += 1
        self.restarts += 1
        self.restart_times = None
        self.interrupt(error)
        self.drop_behaviour()

    def resume(self) -> None:
        self.suspensions -= 1
        self.wake()

    def drop_behaviour(self) -> None:
        """Close the behaviour in the background, so that the next letter gets a new one."""
        behaviour = self.behaviour
        self.behaviour = None
        if behaviour:
            closing = self.system.start(self._close(behaviour))
            self._closings.add(closing)
            closing.add_done_callback(self._closings.discard)

    def stop(self) -> None:
        """Refuse new letters, finish the queued ones, and then stop the children."""
        if not self.stopping:
            self.stopping = True
            self.system.start(self._shut_down()).add_done_callback(self._end)

    def kill(self, error: CowoError | None, *, spare_turns: bool = False) -> None:
        """Stop the actor and its descendants now, and fail their letters.

        With `spare_turns`, an agent that is not waiting for another actor finishes its answer.
        """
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
            idle = self.address._worker_idle or asyncio.Event()
            self.address._worker_idle = idle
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
        """This system, followed by the systems that it was opened in, the innermost first."""
        self.opened_for = current_letter()
        """The letter whose handler opened this system, if the system is nested in another."""
        self.actors: dict[str, ActorState] = {}
        self.names_used: set[str] = set()
        self.recorded_routes: dict[str, Any] = {}
        """The pool member that took each letter before the run was resumed, by `route`."""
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
        """A timeout around the body of the `async with`, with which a failure cancels it."""
        self.closing = False
        """True once the body of the `async with` has ended."""
        self.lost_unnoticed = 0
        """The number of letters that failed without their senders getting an error."""

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Start a task in the system's own context, so that it belongs to no letter."""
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
        """Return the reason why `actor` takes no more messages, or None if it still does."""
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
        """Count one use of a cap. If the cap is used up, fail the system and return False."""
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
        """Signal that the system is idle, if it is. Call this when an actor rests or waits."""
        if self.is_idle():
            self.became_idle.set()
        elif self.closing and self._only_watchers_left():
            for actor in self.watched:
                # The program has left its block, so nothing else would stop this actor.
                actor.stop()

    def is_idle(self) -> bool:
        return not self.busy or (not self.closing and self._only_watchers_left())

    def _only_watchers_left(self) -> bool:
        # Waits never form a cycle, so if every busy actor is waiting, each chain of waits ends at a
        # watched actor.
        return any(not actor.stopping for actor in self.watched) and all(map(open_waits, self.busy))


def current_letter() -> Letter | None:
    """Return the letter that the calling code is handling, or None.

    A task that a handler started can outlive the letter, and then gets None.
    """
    letter = handling.get()
    return letter if letter and letter.worker and letter.worker.letter is letter else None


def open_waits(actor: "ActorState") -> list[Wait]:
    """Return the waits that currently block the actor."""
    if actor.letter is None or actor.letter.done:
        return []
    return [wait for wait in actor.letter.waits if not (wait.event.is_set() or wait.given_up)]
