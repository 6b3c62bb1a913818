"""This module stores a run's gates in its journal.

A *gate* is a task that waits for a person to approve or reject the work before it. A rejection may
carry *feedback*, on which the agents revise their work. A gate is *open* once the current start of
the run has reached it. A live run calls these functions through its journal's writer.
"""

import itertools
import json
import shlex
from dataclasses import dataclass, field, replace

from cowo._backend import Json
from cowo._journal.journal import Journal, Record
from cowo._masking import masked
from cowo._text import digest

_DETAILS = "task_id", "schema", "authors", "author_keys", "place", "tries", "acted_on"


@dataclass(frozen=True, slots=True)
class Answer:
    """A person's answer to a gate."""

    approved: bool
    text: str | None = None
    """An approval's value as JSON, or a rejection's feedback."""
    to: str | None = None
    """The name of the agent that the feedback is for, if it is for only one."""


@dataclass(frozen=True, slots=True)
class GateRecord:
    """A gate's question and, once there is one, its answer."""

    key: str
    """The gate's key.

    Before `open_gate`, it is a digest shared by all gates with the same question.
    """
    name: str
    question: str
    task_id: int | None = None
    schema: Json | None = None
    """The JSON schema of the value that the gate asks for, if it asks for one."""
    authors: list[str] = field(default_factory=list)
    """The names of the agents whose work the gate asks about, and which can take feedback."""
    author_keys: list[str | None] = field(default_factory=list)
    place: list[str] = field(default_factory=list)
    """Digests that tell the gate from others which ask the same, the most reliable first."""
    answer: Answer | None = None
    tries: int = 0
    """The number of times the gate was asked again because an answer could not be acted on."""
    acted_on: bool = False
    """True if the answer is feedback that has already led to revised work."""

    def how_to_answer(self, run_id: str) -> str:
        """Return the commands with which a person can answer the gate."""
        flag = "--gate=" if self.name.startswith("-") else ""
        gate = f"{run_id} {flag}{shlex.quote(self.name)}"
        value = "" if self.schema is None else " --value JSON"
        lines = [f"cowo approve {gate}{value}", f"cowo reject {gate}"]
        if self.authors:
            lines.append(f"cowo reject {gate} --feedback TEXT")
        if self.schema is not None:
            lines.append(f"The value's schema: {json.dumps(self.schema)}")
        return "\n".join(lines)


Claimed = dict[str, GateRecord]
"""The gates that this start of the run has opened, by key.

The writer may run `open_gate` twice for a gate, and the second call finds the same key here.
"""


def reached(journal: Journal, key: str | None = None) -> list[GateRecord]:
    """Return the open gates or, given a key, the gate with that key."""
    where = "WHERE open" if key is None else "WHERE key = ?"
    query = f"SELECT key, name, question, approved FROM gates {where}"
    gates = []
    for found, name, question, approved in journal.database.read(query, *filter(None, [key])):
        record = journal.record(found)
        more = record.details if record else {}  # A journal of format 1 has no record of a gate.
        answer = None if approved is None else Answer(bool(approved), *more.get("answer", ()))
        about = {detail: more[detail] for detail in _DETAILS if detail in more}
        gates.append(GateRecord(found, name, json.loads(question), answer=answer, **about))
    return gates


def open_gate(journal: Journal, gate: GateRecord, claimed: Claimed) -> GateRecord:
    """Open the gate, and return it with its key, any earlier answer, and a unique name."""
    key = _own_key(journal, gate, claimed)
    claimed[key] = gate
    query = "SELECT name FROM gates WHERE open AND approved IS NULL AND key != ?"
    gate = replace(gate, key=key, name=masked(gate.name), question=masked(gate.question))
    with journal.database.transaction():
        taken = {name for (name,) in journal.database.read(query, gate.key)}
        names = itertools.chain([gate.name], (f"{gate.name} #{n}" for n in itertools.count(2)))
        gate = replace(gate, name=next(name for name in names if name not in taken))
        for earlier in reached(journal, gate.key):
            answer = _answer_to(earlier, gate)
            gate = replace(gate, answer=answer, tries=earlier.tries, acted_on=earlier.acted_on)
        _save(journal, gate)
    return gate


def _own_key(journal: Journal, gate: GateRecord, claimed: Claimed) -> str:
    """Return the key of the recorded gate that is most like this one, or else a new key."""
    likeness: dict[str, list[bool]] = {}
    for number in itertools.count(1):
        key = digest(gate.key, number)
        if claimed.get(key, gate) is not gate:
            continue
        record = journal.record(key)
        place = record.details.get("place") if record else None
        if not place:
            break  # The key is unused, or from journal format 1, which matched gates by order.
        same = [then == now for then, now in zip(place, gate.place, strict=True)]
        if any(same):
            likeness[key] = same
        if all(same):
            break
    return max(likeness, key=likeness.__getitem__, default=key)


def _answer_to(earlier: GateRecord, gate: GateRecord) -> Answer | None:
    """Return the earlier answer, addressed to the name that its agent has now.

    Agents with the same label are numbered as they come, which can differ from start to start.
    """
    if (answer := earlier.answer) and answer.to:
        keys = dict(zip(earlier.authors, earlier.author_keys, strict=False))
        names = dict(zip(gate.author_keys, gate.authors, strict=True))
        return replace(answer, to=names.get(keys.get(answer.to), answer.to))
    return answer


def reopen_gate(journal: Journal, gate: GateRecord) -> GateRecord:
    """Forget an answer that could not be acted on, and return the gate to ask again."""
    gate = replace(gate, answer=None, tries=gate.tries + 1)
    _save(journal, gate)
    return gate


def note_acted_on(journal: Journal, gate: GateRecord) -> None:
    journal.amend(gate.key, acted_on=True)


def offer_again(journal: Journal, gate: GateRecord) -> None:
    """Open the gate with its feedback kept, so that a person can still change that answer."""
    _save(journal, gate)


def _save(journal: Journal, gate: GateRecord) -> None:
    answer = gate.answer
    details = {name: getattr(gate, name) for name in _DETAILS}
    details["answer"] = [answer.text, answer.to] if answer else []
    row = gate.key, gate.name, json.dumps(gate.question), answer.approved if answer else None
    with journal.database.transaction():
        journal.database.write("REPLACE INTO gates VALUES (?, ?, ?, ?, 1)", *row)
        journal.save(gate.key, Record("accepted", details=details, kind="gate"))


def answer_gate(journal: Journal, gate: GateRecord, answer: Answer) -> bool:
    """Store the answer. Return False if the gate was answered or closed since it was read."""
    with journal.database.transaction():
        [now] = reached(journal, gate.key)
        is_unchanged = _is_open(journal, gate.key) and now.answer == gate.answer
        if is_unchanged:
            _save(journal, replace(now, answer=answer, acted_on=False))
    return is_unchanged


def take_answer(journal: Journal, key: str) -> Answer | None:
    """Return the gate's answer, or None if it has none yet.

    Feedback also closes the gate, so that nobody can approve the work that is being replaced.
    """
    if not journal.database.read("SELECT 1 FROM gates WHERE key = ? AND approved NOTNULL", key):
        return None
    with journal.database.transaction():
        [gate] = reached(journal, key)
        if gate.answer and gate.answer.text and not gate.answer.approved:
            close_gate(journal, key)
    return gate.answer


def close_gate(journal: Journal, key: str) -> None:
    journal.database.write("UPDATE gates SET open = 0 WHERE key = ?", key)


def _is_open(journal: Journal, key: str) -> bool:
    return bool(journal.database.read("SELECT 1 FROM gates WHERE key = ? AND open", key))
