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
from collections import Counter, defaultdict, deque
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
    borrowed: bool = False
    """True if `outdated="keep"` has given this call the answer of its predecessor."""
    opaque: dict[str, str] | None = None
    """The types of the values that cannot be compared, by name. Journal format 2 has None."""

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

    def kinships(self, task: str, parts: dict[str, str]) -> list[tuple[str, ...]]:
        """Return the keys by which a predecessor is looked up, the closest match first."""
        position = self.branch, self.previous
        prompt = parts.get("prompt", "")
        return [
            ("question", self.question, *position),
            ("question", self.question, self.branch),
            ("question", self.question),
            ("prompt", task, prompt, *position),
            ("prompt", task, prompt),
            ("task", task, *position),
            ("task", task),
            ("task", _FROM_A_STAMP_ON.sub("\0", task)),
            ("position", *position),
        ]

    def marks(self, task: str, parts: dict[str, str]) -> set[tuple[str, ...]]:
        """Return what a changed call can be recognised by. Its position is no such thing."""
        return {
            ("question", self.question),
            ("prompt", task, parts.get("prompt", "")),
            ("task", task),
            ("task", _FROM_A_STAMP_ON.sub("\0", task)),
        }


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
            for kinship in claim.kinships(claim.task, claim.parts):
                self._by_kinship[kinship].append(claim)
        self._calls_with_mark = Counter(
            mark
            for claim in self.recorded.values()
            if not claim.replaced
            for mark in claim.marks(claim.task, claim.parts)
        )
        self._with_successor: set[str] = set()
        self._holders: dict[str, CallClaim] = {}
        """The first call of this sitting that was given each key."""
        self.may_stop: set[str] = set()
        """The ids of the calls that have a predecessor, and so may yet stop the run."""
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
            self.may_stop.discard(claim.id)
            if claim.id in self._replaying:
                self._replaying.remove(claim.id)
                self._replayed_at = time.monotonic()

    def may_yet_be_made(self, earlier: CallClaim, since: float) -> bool:
        """Return True if other code may be about to make this recorded call.

        Tasks that run side by side replay faster than they first ran, and so in another order. A
        new call must not pass for a changed form of one that another task is about to make. Other
        tasks get a moment after the last replay, and after the monotonic time `since`.
        """
        with self._lock:
            is_early = time.monotonic() < max(self._replayed_at, since) + _SECONDS_TO_NEXT_CALL
            return self.is_awaited(earlier) and (is_early or bool(self._replaying))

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

    def hold(self, claim: CallClaim, key: str) -> CallClaim | None:
        """Note that the call has the answer under `key`, and return any call that has it wrongly.

        If both a call and its seeming changed form are made, they are two different calls. The
        borrowed answer is then taken back.
        """
        with self._lock:
            first = self._holders.setdefault(key, claim)
            borrower = claim if claim.borrowed else first
            if first is claim or not borrower.borrowed:
                return None
            borrower.key = None
            borrower.borrowed = False
            self._save(borrower)
            return borrower

    def predecessor(
        self, claim: CallClaim, task: str, parts: dict[str, str], *, by_position: bool
    ) -> CallClaim | None:
        """Return the recorded call that this one may be a changed form of, if there is one.

        A predecessor has the same prompt and options, or the same name or, with `by_position`, the
        same place in the program. No recorded call is given to two new ones.
        """
        with self._lock:
            if earlier := self._closest_awaited(claim, task, parts, by_position=by_position):
                self._with_successor.add(earlier.id)
                self.may_stop.add(claim.id)
            return earlier

    def is_only_match(
        self, earlier: CallClaim, claim: CallClaim, task: str, parts: dict[str, str]
    ) -> bool:
        """Return True if the calls share a name or a prompt that no other recorded call has."""
        # Format 2 hashed less of a tool's values, so its like calls are known by their order.
        if earlier.opaque is None and earlier.question == claim.question:
            return True
        shared = earlier.marks(earlier.task, earlier.parts) & claim.marks(task, parts)
        return any(self._calls_with_mark[mark] == 1 for mark in shared)

    def opaque_types(self, claim: CallClaim) -> list[str]:
        """Return the types of the recorded call's values that a resume cannot compare."""
        return [kind for name, kind in (claim.opaque or {}).items() if name not in self._varying]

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
        self, claim: CallClaim, task: str, parts: dict[str, str], *, by_position: bool
    ) -> CallClaim | None:
        for kinship in claim.kinships(task, parts):
            if kinship[0] == "position" and not (by_position and claim.previous):
                break
            queue = self._by_kinship.get(kinship)
            while queue:
                earlier = queue.popleft()
                if (
                    earlier.key
                    and self.is_awaited(earlier)
                    and earlier.id not in self._with_successor
                ):
                    return earlier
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
