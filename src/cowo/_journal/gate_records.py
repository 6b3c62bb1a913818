"""A run's gates in its journal. Each function that takes a journal is a job for its writer."""

import itertools
import json
import shlex
from dataclasses import asdict, dataclass, field, replace

from cowo._backend import Json
from cowo._journal.journal import Journal, Record
from cowo._masking import masked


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
    name: str
    question: str
    task_id: int | None = None
    schema: Json | None = None
    """That of the value it asks for."""
    authors: list[str] = field(default_factory=list)
    """The agents whose work it asks about, and which can take feedback."""
    answer: Answer | None = None
    tries: int = 0
    """How often an answer could not be acted on, and it was asked again."""

    def how_to_answer(self, run_id: str) -> str:
        gate = f"{run_id} {'--gate=' * self.name.startswith('-')}{shlex.quote(self.name)}"
        lines = [f"cowo approve {gate}{' --value JSON' * (self.schema is not None)}"]
        lines += [f"cowo reject {gate}"]
        lines += [f"cowo reject {gate} --feedback TEXT"] * bool(self.authors)
        if self.schema is not None:
            lines += [f"The value's schema: {json.dumps(self.schema)}"]
        return "\n".join(lines)


def reached(journal: Journal, key: str | None = None) -> list[GateRecord]:
    """The gates that the run has reached since it last started, or the one with this key."""
    where = "WHERE open" if key is None else "WHERE key = ?"
    query = f"SELECT key, name, question, approved FROM gates {where}"
    gates = []
    for found, name, question, approved in journal.database.read(query, *filter(None, [key])):
        more = record.details if (record := journal.record(found)) else {}  # Format 1 has none.
        answer = None if approved is None else Answer(bool(approved), *more.get("answer", ()))
        about = more.get("task_id"), more.get("schema"), more.get("authors", [])
        gates.append(
            GateRecord(found, name, json.loads(question), *about, answer, more.get("tries", 0))
        )
    return gates


def open_gate(journal: Journal, gate: GateRecord) -> GateRecord:
    """Returns it with any earlier answer, and with a name that no other waiting gate has."""
    query = "SELECT name FROM gates WHERE open AND approved IS NULL AND key != ?"
    gate = replace(gate, name=masked(gate.name), question=masked(gate.question))
    with journal.database.transaction():
        taken = {name for (name,) in journal.database.read(query, gate.key)}
        names = itertools.chain([gate.name], (f"{gate.name} #{n}" for n in itertools.count(2)))
        gate = replace(gate, name=next(name for name in names if name not in taken))
        for earlier in reached(journal, gate.key):
            gate = replace(gate, answer=earlier.answer, tries=earlier.tries)
        _save(journal, gate)
    return gate


def reopen_gate(journal: Journal, gate: GateRecord) -> GateRecord:
    """Forget an answer that could not be acted on."""
    _save(journal, gate := replace(gate, answer=None, tries=gate.tries + 1))
    return gate


def _save(journal: Journal, gate: GateRecord) -> None:
    answer = gate.answer
    details = {name: asdict(gate)[name] for name in ("task_id", "schema", "authors", "tries")}
    details["answer"] = [answer.text, answer.to] if answer else []
    row = gate.key, gate.name, json.dumps(gate.question), answer.approved if answer else None
    with journal.database.transaction():
        journal.database.write("REPLACE INTO gates VALUES (?, ?, ?, ?, 1)", *row)
        journal.save(gate.key, Record("accepted", details=details))


def answer_gate(journal: Journal, gate: GateRecord, answer: Answer) -> bool:
    """False if the gate has been answered or closed since `gate` was read."""
    with journal.database.transaction():
        [now] = reached(journal, gate.key)
        if is_unchanged := _is_open(journal, gate.key) and now.answer == gate.answer:
            _save(journal, replace(now, answer=answer))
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
