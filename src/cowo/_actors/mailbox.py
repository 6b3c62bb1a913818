"""An actor's queue of messages, and the records of messages that failed.

A letter is a message together with its delivery state.
"""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from pydantic import BaseModel

from cowo._errors import CowoError

Message = str | BaseModel


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that was not handled to its end."""

    to: str
    message: Message
    sender: str | None
    """The name of the sending actor, or None if the program itself sent the message."""
    error: CowoError


@dataclass(frozen=True, slots=True)
class RecordedFailure:
    """The way in which an `ask` failed, saved so that a resumed run can reproduce it."""

    message: str
    crashed: bool
    """True if the receiver crashed. False if it was only interrupted, and kept its state."""


@dataclass(eq=False, slots=True, kw_only=True)
class Delivery:
    """The progress of one letter, and its answer or error once it is done."""

    admitted: asyncio.Event | None = None
    """The event that a sender waits on while the mailbox is full."""
    begun: bool = False
    done: bool = False
    answer: Any = None
    error: CowoError | None = None
    _settled: asyncio.Event | None = None

    @property
    def settled(self) -> asyncio.Event:
        """An event that is set once the letter is done. It is lazy, as few letters need it."""
        if self._settled is None:
            self._settled = asyncio.Event()
            if self.done:
                self._settled.set()
        return self._settled

    def settle(self, answer: Any = None, error: CowoError | None = None) -> None:
        if not self.done:
            self.done = True
            self.answer = answer
            self.error = error
            if self._settled:
                self._settled.set()

    def admit(self) -> None:
        if self.admitted:
            self.admitted.set()


class QueuedLetter(Protocol):
    """The parts of a letter that a mailbox uses."""

    admitted: asyncio.Event | None

    @property
    def worker(self) -> object: ...

    def admit(self) -> None: ...


L = TypeVar("L", bound=QueuedLetter)


class Mailbox(Generic[L]):
    """A bounded queue of letters.

    A letter beyond the capacity is queued too, but its sender waits on `letter.admitted` until the
    letter has moved up to within the capacity.
    """

    __slots__ = ("_letters", "capacity")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._letters: deque[L] = deque()

    def put(self, letter: L) -> None:
        if len(self._letters) >= self.capacity:
            letter.admitted = asyncio.Event()
        self._letters.append(letter)

    def next_for(self, worker: object) -> L | None:
        """Return the first letter that is not reserved for a different worker."""
        for letter in self._letters:
            if letter.worker is None or letter.worker is worker:
                return letter
        return None

    def remove(self, letter: L) -> None:
        self._letters.remove(letter)
        letter.admit()
        if len(self._letters) >= self.capacity:
            self._letters[self.capacity - 1].admit()

    def empty(self) -> list[L]:
        """Remove and return all letters, and release the senders that wait for room."""
        letters = list(self._letters)
        self._letters = deque()
        for letter in letters:
            letter.admit()
        return letters
