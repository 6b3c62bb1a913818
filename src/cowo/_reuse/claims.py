"""This module matches each call of a resumed run with a call that the journal has recorded.

A *claim* is a call's place in the journal. Two calls that ask the same are different calls if their
tools carry different values. Among identical calls, such as three votes, each gets the answer that
was given at the same place in the program, whatever the order in which they arrive.

A call that matches no record may be a changed form of a recorded call, its *predecessor*. A
*sitting* is one start of a run.
"""

import asyncio
import contextlib
import math
import re
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Set
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cowo._journal.facts import Facts
from cowo._journal.occurrences import Occurrences

_SECONDS_TO_NEXT_CALL = 0.1
"""The time that code may take, after it gets a recorded answer, to make its next call."""
_FROM_A_STAMP_ON = re.compile(r"\S*(\d[-/]\d\d?[-/]\d|\d:\d\d|\d\.\d{4}|[\da-f]{8}).*")
"""This pattern matches the end of a task's name, from its first date, time or long id on."""

_branch = ContextVar("cowo_branch", default="")
_previous = ContextVar("cowo_previous_call", default="")


@contextlib.contextmanager
def branch(name: str | int) -> Iterator[None]:
    """Mark a block as one of several that run side by side."""
    token = _branch.set(f"{_branch.get()}/{name}")
    try:
        yield
    finally:
        _branch.reset(token)


@dataclass
class CallClaim:
    """One call to an agent, as the journal stores it."""

    question: str
    """A digest of all that the call asks, without its check."""
    values: dict[str, str]
    """Digests of the values that the call's tools carry, by name."""
    branch: str
    """The path of the `branch` blocks in which the call was made."""
    previous: str
    """The id of the call before this one in the same asyncio task, or in that task's parent."""
    content: str
    """The digest from which the call's key is made. It stays the same if the check changes."""
    number: int = 0
    """The call's place among the calls with the same content, counted from 1."""
    key: str | None = None
    """The key of the call's latest record, or None if the call is new."""
    task: str = ""
    parts: dict[str, str] = field(default_factory=dict)
    """Digests of the prompt, the options and so on, to tell the user which has changed."""
    replaced: bool = False
    """True if the program has since made another call in this one's place."""

    @property
    def id(self) -> str:
        return f"{self.content}.{self.number}"

    def likenesses(self, left_out: Set[str]) -> list[tuple[Any, ...]]:
        """Return the keys by which an identical call is looked up, the closest match first.

        The values whose names are in `left_out` are not compared.
        """
        values = sorted(item for item in self.values.items() if item[0] not in left_out)
        places = (self.branch, self.previous), (None, self.previous), (self.branch, None), ()
        return [(self.question, *values, *place) for place in places]

    def kinships(self, task: str) -> list[tuple[str, ...]]:
        """Return the keys by which a predecessor is looked up, the closest match first."""
        position = self.branch, self.previous
        return [
            ("question", self.question, *position),
            ("question", self.question, self.branch),
            ("question", self.question),
            ("task", task, *position),
            ("task", task),
            ("task", _FROM_A_STAMP_ON.sub("\0", task)),
            ("position", *position),
        ]


class Claims:
    """The calls that earlier sittings recorded, and which of them this sitting has made."""

    def __init__(self, facts: Facts, occurrences: Occurrences) -> None:
        self._facts = facts
        self._occurrences = occurrences
        self.recorded = {id: CallClaim(**stored) for id, stored in facts.of("claim").items()}
        """The calls of earlier sittings, by id."""
        self._varying = set(facts.of("varying"))
        """The names of the values that changed while an agent worked, such as a tool's counter."""
        self._varied_now: set[str] = set()
        self._seen_values = {
            item for claim in self.recorded.values() for item in claim.values.items()
        }
        self._seen_values.update(map(tuple, facts.of("tool's state").values()))
        self._unclaimed: dict[tuple[Any, ...], deque[CallClaim]] = defaultdict(deque)
        self._by_kinship: dict[tuple[str, ...], deque[CallClaim]] = defaultdict(deque)
        for claim in sorted(self.recorded.values(), key=lambda claim: claim.number):
            for likeness in {*claim.likenesses(set()), *claim.likenesses(self._varying)}:
                self._unclaimed[likeness].append(claim)
            for kinship in claim.kinships(claim.task):
                self._by_kinship[kinship].append(claim)
        self._with_successor: set[str] = set()
        self._replaying: set[str] = set()
        """The ids of the recorded calls that were made again, and are still being looked up."""
        self._replayed_at = -math.inf
        self._failed: weakref.WeakKeyDictionary[Any, dict[Any, CallClaim]] = (
            weakref.WeakKeyDictionary()
        )
        self._lock = threading.Lock()

    def claim(self, question: str, content: str, values: dict[str, str]) -> tuple[CallClaim, bool]:
        """Return the call's claim, and True if the call is a retry of one that has just failed."""
        asked = CallClaim(question, values, _branch.get(), _previous.get(), content)
        with self._lock:
            failed = self._failed.get(asyncio.current_task())
            repeated = failed.pop(self._identity(asked), None) if failed else None
            claim = repeated or self._match(asked) or self._numbered(asked)
            if claim.key:
                self._replaying.add(claim.id)
        _previous.set(claim.id)
        return claim, repeated is not None

    def end_replay(self, claim: CallClaim) -> None:
        """Note that the call has been given its recorded answer, has failed or is about to pay."""
        with self._lock:
            if claim.id in self._replaying:
                self._replaying.remove(claim.id)
                self._replayed_at = time.monotonic()

    def must_wait_for_replays(self, claim: CallClaim, task: str) -> bool:
        """Return True if the call's seeming predecessor may yet be made by other code.

        Pipelines that run side by side replay faster than they first ran, and so in another order.
        A new call must not pass for a changed form of one that another pipeline is about to make.
        """
        with self._lock:
            has_just_replayed = time.monotonic() < self._replayed_at + _SECONDS_TO_NEXT_CALL
            if claim.key or not (self._replaying or has_just_replayed):
                return False
            earlier = self._closest_awaited(claim, task, by_position=False)
        if not earlier:
            return False
        return (earlier.branch, earlier.previous) != (claim.branch, claim.previous)

    def failed(self, claim: CallClaim) -> None:
        """Note a failed call, so that the caller's own retry gets the same claim.

        On a resume the first try then finds the answer that the retry got.
        """
        with self._lock:
            self._failed.setdefault(asyncio.current_task(), {})[self._identity(claim)] = claim

    def assign(self, claim: CallClaim, key: str, task: str, parts: dict[str, str]) -> None:
        claim.key = key
        claim.task = task
        claim.parts = parts
        self._save(claim)

    def predecessor(self, claim: CallClaim, task: str, *, by_position: bool) -> CallClaim | None:
        """Return the recorded call that this one may be a changed form of, if there is one.

        A predecessor has the same prompt and options, or the same name or, with `by_position`, the
        same place in the program. No recorded call is given to two new ones.
        """
        if claim.key:
            return claim
        with self._lock:
            if earlier := self._closest_awaited(claim, task, by_position=by_position):
                self._with_successor.add(earlier.id)
            return earlier

    def is_awaited(self, claim: CallClaim) -> bool:
        """Return True if this sitting has yet to make the recorded call."""
        return not claim.replaced and claim.id not in self._occurrences.taken

    def replace(self, claim: CallClaim) -> None:
        with self._lock:
            if self.is_awaited(claim):
                claim.replaced = True
                self._save(claim)

    def note_varying(self, before: dict[str, str], after: dict[str, str]) -> None:
        """Note the values that changed while an agent worked.

        Such a value is a tool's own state, so it does not tell one call from another.
        """
        with self._lock:
            if names := {name for name, _ in before.items() ^ after.items()} - self._varied_now:
                self._varied_now |= names
                self._facts.put("varying", dict.fromkeys(names, True))
            if states := after.items() - before.items() - self._seen_values:
                self._seen_values |= states
                self._facts.put("tool's state", {" ".join(state): state for state in states})

    def _closest_awaited(
        self, claim: CallClaim, task: str, *, by_position: bool
    ) -> CallClaim | None:
        for kinship in claim.kinships(task):
            if kinship[0] == "position" and not (by_position and claim.previous):
                break
            queue = self._by_kinship.get(kinship)
            while queue:
                if self.is_awaited(queue[0]) and queue[0].id not in self._with_successor:
                    return queue[0]
                queue.popleft()
        return None

    def _save(self, claim: CallClaim) -> None:
        self._facts.put("claim", {claim.id: dict(vars(claim))})

    def _identity(self, claim: CallClaim) -> tuple[Any, ...]:
        return claim.likenesses(self._varying | self._varied_now)[-1]

    def _match(self, asked: CallClaim) -> CallClaim | None:
        if not self._unclaimed:
            return None
        likenesses = asked.likenesses(set())
        # A tool's state is left out of the match only if the run has seen that state before. Reused
        # answers call no tools, so a new state must belong to a different call.
        state = {
            item for item in asked.values.items() if item[0] in self._varying - self._varied_now
        }
        if self._varying and state <= self._seen_values:
            likenesses += asked.likenesses(self._varying)
        for likeness in likenesses:
            queue = self._unclaimed.get(likeness)
            while queue:
                if (claim := queue.popleft()).id not in self._occurrences.taken:
                    self._occurrences.taken.add(claim.id)
                    if claim.replaced:
                        claim.replaced = False
                        self._save(claim)
                    return claim
        return None

    def _numbered(self, claim: CallClaim) -> CallClaim:
        while not claim.number or claim.id in self.recorded:
            claim.number = self._occurrences.claim(claim.content)
        self._occurrences.taken.add(claim.id)
        return claim
