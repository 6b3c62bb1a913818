"""Messages on their way."""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from pydantic import BaseModel

from cowo._errors import CowoError

Message = str | BaseModel


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that was not handled to its end."""

    to: str
    message: Message
    sender: str | None
    """None for the program itself."""
    error: CowoError


@dataclass(frozen=True, slots=True)
class RecordedFailure:
    message: str
    crashed: bool
    """If not, it was interrupted, and the actor kept its state."""


class Queued(Protocol):
    admitted: asyncio.Event | None

    @property
    def worker(self) -> object: ...

    def admit(self) -> None: ...


L = TypeVar("L", bound=Queued)


class Mailbox(Generic[L]):
    """A queue. The letters past its capacity belong to senders that are still waiting."""

    __slots__ = ("_letters", "capacity")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._letters: deque[L] = deque()

    def __len__(self) -> int:
        return len(self._letters)

    def put(self, letter: L) -> None:
        if len(self._letters) >= self.capacity:
            letter.admitted = asyncio.Event()
        self._letters.append(letter)

    def next_for(self, worker: object) -> L | None:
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
        letters, self._letters = list(self._letters), deque()
        for letter in letters:
            letter.admit()
        return letters
