"""Which recorded call a new call is, where several ask the same.

Tools that carry other values make another call. Among the rest, such as three votes, each gets the
answer that was given at the same place in the program, whatever the order in which they arrive.
"""

import asyncio
import contextlib
import threading
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cowo._journal.facts import Facts
from cowo._journal.occurrences import Occurrences

ATTRIBUTE = "->."
"""In the name of a value, comes before that of an object's attribute."""

_branch = ContextVar("cowo_branch", default="")
_previous = ContextVar("cowo_previous_call", default="")


@contextlib.contextmanager
def branch(name: str | int) -> Iterator[None]:
    """Around one of several things that run side by side."""
    token = _branch.set(f"{_branch.get()}/{name}")
    try:
        yield
    finally:
        _branch.reset(token)


@dataclass
class Claim:
    """A call's place in the journal."""

    question: str
    """A digest of all that it asks. Its check is no part of that."""
    values: dict[str, str]
    """Digests of what its tools carry."""
    branch: str
    previous: str
    """The call before it in the same asyncio task, or in the one that started that."""
    content: str
    number: int = 0
    """These two go into its key, and stay as they first were."""
    key: str | None = None
    """The key of its latest record."""
    task: str = ""
    parts: dict[str, str] = field(default_factory=dict)
    """Digests of what it was made of, to tell a user which has changed."""

    @property
    def id(self) -> str:
        return f"{self.content}.{self.number}"

    def places(self, task: str) -> list[tuple[str | None, ...]]:
        """Ways to say where in the program it is, the closest first."""
        branch, previous = self.branch, self.previous
        after_another = [(None, branch, previous)] if previous else []
        return [(task, branch, previous), *after_another, (task, branch, None)]

    def likenesses(self, varying: set[str]) -> list[tuple[Any, ...]]:
        """What it may have in common with another call, the closest first."""
        values = sorted(item for item in self.values.items() if item[0] not in varying)
        places = (self.branch, self.previous), (None, self.previous), (self.branch, None), ()
        return [(self.question, *values, *place) for place in places]


class Claims:
    def __init__(self, facts: Facts, occurrences: Occurrences) -> None:
        self._facts, self._occurrences = facts, occurrences
        self._varying = self._now_varying = set(facts.of("varying"))
        self._recorded = {id: Claim(**it) for id, it in facts.of("claim").items()}
        self._by_place = {
            place: it for it in self._recorded.values() for place in it.places(it.task)
        }
        self._asked = Counter(it.question for it in self._recorded.values())
        self._unclaimed: dict[tuple[Any, ...], deque[Claim]] = defaultdict(deque)
        for claim in sorted(self._recorded.values(), key=lambda claim: claim.number):
            for likeness in claim.likenesses(self._varying):
                self._unclaimed[likeness].append(claim)
        self._failed: weakref.WeakKeyDictionary[Any, dict[Any, Claim]] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def claim(self, question: str, content: str, values: dict[str, str]) -> tuple[Claim, bool]:
        """The claim, and whether it is that of a call which has just failed."""
        asked = Claim(question, values, _branch.get(), _previous.get(), content)
        with self._lock:
            failed = self._failed.get(asyncio.current_task())
            repeated = failed.pop(self._identity(asked), None) if failed else None
            claim = repeated or self._match(asked) or self._numbered(asked)
        _previous.set(claim.id)
        return claim, repeated is not None

    def failed(self, claim: Claim) -> None:
        """A caller's own retry is the same call, so that a resumed first try finds its answer."""
        with self._lock:
            self._failed.setdefault(asyncio.current_task(), {})[self._identity(claim)] = claim

    def assign(self, claim: Claim, key: str, task: str, parts: dict[str, str]) -> None:
        claim.key, claim.task, claim.parts = key, task, parts
        self._facts.put("claim", {claim.id: dict(vars(claim))})

    def predecessor(self, claim: Claim, task: str) -> Claim | None:
        """The call that an earlier start of the run made in the same place."""
        if claim.parts:
            return claim
        found = filter(None, map(self._by_place.get, claim.places(task)))
        return next((it for it in found if it.id not in self._occurrences.taken), None)

    def differ_in_attributes(self, claim: Claim, earlier: Claim) -> bool:
        """Whether the only call of its kind has a tool whose object is a little different now.

        That may be another customer, or merely another random id.
        """
        names = {name for name, _ in claim.values.items() ^ earlier.values.items()} - self._varying
        return self._asked[claim.question] == 1 and all(ATTRIBUTE in name for name in names)

    def note_varying(self, before: dict[str, str], after: dict[str, str]) -> None:
        """A value that changes while an agent works is a tool's state, and sets no call apart."""
        with self._lock:
            if names := {name for name, _ in before.items() ^ after.items()} - self._now_varying:
                self._now_varying = self._now_varying | names
                self._facts.put("varying", dict.fromkeys(names, True))

    def _identity(self, claim: Claim) -> tuple[Any, ...]:
        return claim.likenesses(self._now_varying)[-1]

    def _match(self, asked: Claim) -> Claim | None:
        for likeness in asked.likenesses(self._varying) if self._unclaimed else ():
            queue = self._unclaimed.get(likeness)
            while queue:
                if (claim := queue.popleft()).id not in self._occurrences.taken:
                    self._occurrences.taken.add(claim.id)
                    claim.values = asked.values
                    return claim
        return None

    def _numbered(self, claim: Claim) -> Claim:
        while not claim.number or claim.id in self._recorded:
            claim.number = self._occurrences.claim(claim.content)
        self._occurrences.taken.add(claim.id)
        return claim
