"""A run's gates in its journal. Each function that takes a journal is a job for its writer."""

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
    approved: bool
    text: str | None = None
    """An approval's value as JSON, or a rejection's feedback."""
    to: str | None = None
    """The one agent that the feedback is for."""


@dataclass(frozen=True, slots=True)
class GateRecord:
    key: str
    """Until it is opened, a digest of what it asks, which other gates may share."""
    name: str
    question: str
    task_id: int | None = None
    schema: Json | None = None
    """That of the value it asks for."""
    authors: list[str] = field(default_factory=list)
    """The agents whose work it asks about, and which can take feedback."""
    author_keys: list[str | None] = field(default_factory=list)
    place: list[str] = field(default_factory=list)
    """Digests that tell it from gates which ask the same, the surest first."""
    answer: Answer | None = None
    tries: int = 0
    """How often an answer could not be acted on, and it was asked again."""
    acted_on: bool = False
    """Whether its answer is feedback that has once led to revised work."""

    def how_to_answer(self, run_id: str) -> str:
        gate = f"{run_id} {'--gate=' * self.name.startswith('-')}{shlex.quote(self.name)}"
        lines = [f"cowo approve {gate}{' --value JSON' * (self.schema is not None)}"]
        lines += [f"cowo reject {gate}"]
        lines += [f"cowo reject {gate} --feedback TEXT"] * bool(self.authors)
        if self.schema is not None:
            lines += [f"The value's schema: {json.dumps(self.schema)}"]
        return "\n".join(lines)


Claimed = dict[str, GateRecord]
"""The gates of this start of a run, by key. A job that is run twice finds its own claim there."""


def reached(journal: Journal, key: str | None = None) -> list[GateRecord]:
    """The gates that the run has reached since it last started, or the one with this key."""
    where = "WHERE open" if key is None else "WHERE key = ?"
    query = f"SELECT key, name, question, approved FROM gates {where}"
    gates = []
    for found, name, question, approved in journal.database.read(query, *filter(None, [key])):
        more = record.details if (record := journal.record(found)) else {}  # Format 1 has none.
        answer = None if approved is None else Answer(bool(approved), *more.get("answer", ()))
        about = {detail: more[detail] for detail in _DETAILS if detail in more}
        gates.append(GateRecord(found, name, json.loads(question), answer=answer, **about))
    return gates


def open_gate(journal: Journal, gate: GateRecord, claimed: Claimed) -> GateRecord:
    """Returns it with its key, any earlier answer, and a name that no other waiting gate has."""
    claimed[key := _own_key(journal, gate, claimed)] = gate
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
    """That of the recorded gate which is most like it, or else a new one."""
    likeness: dict[str, list[bool]] = {}
    for number in itertools.count(1):
        if claimed.get(key := digest(gate.key, number), gate) is not gate:
            continue
        if not (place := (record := journal.record(key)) and record.details.get("place")):
            break  # It is new, or of format 1, where gates go by their order.
        if any(same := [then == now for then, now in zip(place, gate.place, strict=True)]):
            likeness[key] = same
        if all(same):
            break
    return max(likeness, key=likeness.__getitem__, default=key)


def _answer_to(earlier: GateRecord, gate: GateRecord) -> Answer | None:
    """Agents with one label are numbered as they come, which can differ from start to start."""
    if (answer := earlier.answer) and answer.to:
        keys = dict(zip(earlier.authors, earlier.author_keys, strict=False))
        names = dict(zip(gate.author_keys, gate.authors, strict=True))
        return replace(answer, to=names.get(keys.get(answer.to), answer.to))
    return answer


def reopen_gate(journal: Journal, gate: GateRecord) -> GateRecord:
    """Forget an answer that could not be acted on."""
    _save(journal, gate := replace(gate, answer=None, tries=gate.tries + 1))
    return gate


def note_acted_on(journal: Journal, gate: GateRecord) -> None:
    journal.amend(gate.key, acted_on=True)


def offer_again(journal: Journal, gate: GateRecord) -> None:
    """Its feedback stands, but can be taken back by name, like any rejection."""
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
    """False if the gate has been answered or closed since `gate` was read."""
    with journal.database.transaction():
        [now] = reached(journal, gate.key)
        if is_unchanged := _is_open(journal, gate.key) and now.answer == gate.answer:
            _save(journal, replace(now, answer=answer, acted_on=False))
    return is_unchanged


def take_answer(journal: Journal, key: str) -> Answer | None:
    """Feedback closes the gate, so that nobody can approve the work that is being replaced."""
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
