"""`Actor`, the user's handle on an actor."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from cowo import _checks as checks
from cowo._actors import calls, messaging, spawning
from cowo._actors.mailbox import Message
from cowo._actors.outbox import current_outbox
from cowo._actors.spawning import SpawnOptions, SupervisorOptions
from cowo._actors.state import ActorState
from cowo._public import public

T = TypeVar("T")
Handler = Callable[..., Any]


class ActorParent:
    """The methods for spawning children, which `ActorSystem` and `Actor` share."""

    def __init__(self, state: ActorState) -> None:
        self._state = state

    def spawn(
        self, name: str, handler: Handler | None = None, **options: Unpack[SpawnOptions]
    ) -> "Actor":
        """Make an agent or, given a handler, a Python actor. ACTORS.md lists the options.

        A handler takes `(message)` or `(message, me)`, and what it returns is the answer. If it is
        a class, its instance is the handler, and each restart makes a new one.
        """
        return handle_of(spawning.add_actor(self._state, name, handler, dict(options), handle_of))

    def pool(
        self,
        name: str,
        handler: Handler | None = None,
        *,
        size: int,
        **options: Unpack[SpawnOptions],
    ) -> "Actor":
        """Make `size` identical actors behind one address. The first free one takes a message."""
        checks.positive("size", size)
        pool = self.spawn(name, handler, **options)
        spawning.make_pool(pool._state, size)
        return pool

    def supervisor(self, name: str, **options: Unpack[SupervisorOptions]) -> "Actor":
        """Make an actor that takes no messages, and only restarts those spawned from it."""
        return handle_of(spawning.add_supervisor(self._state, name, dict(options)))

    @property
    def children(self) -> "list[Actor]":
        """The children that have not ended, in the order in which they were spawned."""
        return [handle_of(child) for child in self._state.children.values()]


@public
class Actor(ActorParent):
    """An actor's address, which stays the same through restarts.

    `spawn`, `pool` and `supervisor` each return an `Actor`.
    """

    @property
    def name(self) -> str:
        return self._state.name

    @property
    def parent(self) -> "Actor | None":
        parent = self._state.parent
        return handle_of(parent) if parent and parent.parent else None

    @property
    def sender(self) -> "Actor | None":
        """The sender of the message being handled, or None if the program itself sent it."""
        letter = self._state.letter
        return handle_of(letter.sender.address) if letter and letter.sender else None

    @property
    def alive(self) -> bool:
        """True if the actor still takes messages."""
        return not self._state.address.stopping

    @property
    def restarts(self) -> int:
        return self._state.restarts

    async def tell(self, message: Message) -> None:
        """Put a message in the mailbox, once there is room."""
        if outbox := current_outbox():
            await messaging.tell(outbox, self._state.address, message)
        else:
            calls.refuse_from_plain_agent(self._state.address, message)
            await calls.tell(self._state.address, message)

    @overload
    async def ask(self, message: Message, *, schema: type[T], timeout: float | None = ...) -> T: ...
    @overload
    async def ask(
        self, message: Message, *, schema: object = ..., timeout: float | None = ...
    ) -> Any: ...
    async def ask(
        self, message: Message, *, schema: object = None, timeout: float | None = None
    ) -> Any:
        """Send a message, and return the answer.

        `timeout` includes the time in the mailbox. When it passes, or the asker is cancelled, the
        message is withdrawn and any work on it is interrupted.
        """
        if timeout is not None:
            checks.seconds("timeout", timeout)
        if outbox := current_outbox():
            return await messaging.ask(outbox, self._state.address, message, schema, timeout)
        letter = calls.post(self._state.address, message, schema, asked=True)
        return await calls.answer_within(letter, timeout)

    async def stop(self, *, now: bool = False) -> None:
        """End the actor and its children after their queued messages or, with `now`, at once."""
        if outbox := current_outbox():
            await messaging.stop(outbox, self._state.address, now=now)
        else:
            await calls.stop(self._state.address, now=now)

    async def wait(self) -> None:
        """Wait for the actor to end. If a failure ended it, raise that failure."""
        await calls.join(self._state.address)

    def __repr__(self) -> str:
        return f"<actor {self.name!r}{'' if self.alive else ': stopped'}>"


def handle_of(state: ActorState) -> Actor:
    if not isinstance(state.handle, Actor):
        state.handle = Actor(state)
    return state.handle
