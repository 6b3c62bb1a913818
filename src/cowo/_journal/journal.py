"""This module reads and writes the tables in which a run records its work, so that it can resume.

Every value is stored as JSON, with a placeholder for each known secret. A *key* is the digest of a
call, under which its result is recorded.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cowo._backend import Json
from cowo._errors import JournalError
from cowo._journal.database import Database
from cowo._masking import lost_secret, sealed_json, unsealed_json
from cowo._usage import Usage

Stage = Literal["working", "answered", "accepted"]
Kind = Literal["agent", "item", "gate", "value"]
"""The source of a result: an agent, an item of a map, a gate, or else, say, a `once=` step."""
_ROWS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Record:
    """The result that is recorded under one key."""

    stage: Stage
    """The work's progress: still in its turn, answered but not yet checked, or final."""
    answer: Any = None
    details: Json = field(default_factory=dict)
    flaw: str = ""
    """The reason, if any, why the answer cannot be read back as it was recorded."""
    kind: Kind = "value"


def _dump(value: Any, *, of_agent: bool = False) -> str:
    return sealed_json(json.dumps(value), environment_only=not of_agent)


class Journal:
    """The queries on a run's database. All of them block."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def note(self, /, **values: Any) -> None:
        """Store values that describe the run as a whole, by name."""
        rows = [(name, _dump(value)) for name, value in values.items()]
        self.database.write_many("REPLACE INTO meta VALUES (?, ?)", rows)

    def notes(self) -> Json:
        return {name: self._load(value) for name, value in self.database.read("SELECT * FROM meta")}

    def facts(self) -> list[tuple[str, str, Any]]:
        rows = self.database.read("SELECT * FROM facts ORDER BY rowid")
        return [(kind, name, self._load(value)) for kind, name, value in rows]

    def save_facts(self, facts: Sequence[Sequence[Any]], removed: Sequence[Sequence[str]]) -> None:
        rows = [(kind, name, _dump(value, of_agent=True)) for kind, name, value in facts]
        with self.database.transaction():
            self.database.write_many("REPLACE INTO facts VALUES (?, ?, ?)", rows)
            self.database.write_many("DELETE FROM facts WHERE kind = ? AND name = ?", removed)

    def record(self, key: str) -> Record | None:
        return self.records([key]).get(key)

    def records(self, keys: Sequence[str]) -> dict[str, Record]:
        """Return the records that the journal has of these keys."""
        found = {}
        for start in range(0, len(keys), _ROWS_AT_ONCE):
            some = keys[start : start + _ROWS_AT_ONCE]
            query = f"SELECT * FROM results WHERE key IN ({', '.join('?' * len(some))})"
            for key, stage, answer, details, *kind in self.database.read(query, *some):
                name = lost_secret(answer)
                flaw = name and f"its result held the secret {name}, which has changed or is unset"
                found[key] = Record(stage, self._load(answer), self._load(details), flaw, *kind)
        return found

    def save(self, key: str, record: Record) -> None:
        self.save_all({key: record})

    def save_all(self, records: Mapping[str, Record]) -> None:
        # Only the run's own process upgrades a journal, so `cowo approve` may find an old format.
        columns = 5 if self.database.version >= 3 else 4
        rows = [
            (
                key,
                record.stage,
                _dump(record.answer, of_agent=record.kind != "value"),
                _dump(record.details, of_agent=True) if record.details else "{}",
                record.kind,
            )[:columns]
            for key, record in records.items()
        ]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            places = ", ".join([f"({', '.join('?' * columns)})"] * len(some))
            self.database.write(f"REPLACE INTO results VALUES {places}", *itertools.chain(*some))

    def save_with_history(
        self, key: str, record: Record, items: Sequence[Json], start: int, *, afresh: bool
    ) -> None:
        """Save the record, and put `items` in its conversation's history from `start` on.

        `afresh` first drops all the history that `key` had.
        """
        rows = [(key, at, _dump(item, of_agent=True)) for at, item in enumerate(items, start)]
        with self.database.transaction():
            stale = 0 if afresh else start
            self.database.write("DELETE FROM history WHERE key = ? AND position >= ?", key, stale)
            self.database.write_many("INSERT INTO history VALUES (?, ?, ?)", rows)
            self.save(key, record)

    def amend(self, key: str, /, **details: Any) -> None:
        """Add these details to the record under `key`, if there is one."""
        with self.database.transaction():
            if record := self.record(key):
                amended = _dump(record.details | details, of_agent=True)
                self.database.write("UPDATE results SET details = ? WHERE key = ?", amended, key)

    def short_answers(self) -> dict[str, Any]:
        """Return all the short results of kind "value" by key, for code that cannot await."""
        query = "SELECT key, answer FROM results WHERE kind = 'value' AND length(answer) < 100000"
        return {key: self._load(answer) for key, answer in self.database.read(query)}

    def history(self, key: str, earlier: Sequence[Json]) -> list[Json]:
        """Return a conversation's history after the call with this key, given that before it."""
        query = "SELECT position, item FROM history WHERE key = ? ORDER BY position"
        rows = self.database.read(query, key)
        kept = earlier[: rows[0][0]] if rows else earlier
        return [*kept, *(self._load(item) for _, item in rows)]

    def forget(self, key: str) -> None:
        with self.database.transaction():
            self.database.write("DELETE FROM results WHERE key = ?", key)
            self.database.write("DELETE FROM history WHERE key = ?", key)

    def branch_for(self, key: str, proposal: str) -> str:
        """Return the name of the git branch for `key`, which is `proposal` if it had none."""
        self.database.write("INSERT OR IGNORE INTO branches VALUES (?, ?)", key, proposal)
        return str(self.database.read("SELECT name FROM branches WHERE key = ?", key)[0][0])

    def spend(self, skip: int = 0) -> list[tuple[str, str, Usage, str | None]]:
        """Return each request's model, task, usage and tier, leaving out the first `skip`."""
        rows = self.database.read("SELECT * FROM spend ORDER BY id LIMIT -1 OFFSET ?", skip)
        # In a journal of format 1, a row ends after the `reasoning` column.
        return [(row[1], row[2], Usage(*row[3:9]), row[9] if row[9:] else None) for row in rows]

    def close_gates(self) -> None:
        self.database.write("UPDATE gates SET open = 0 WHERE open")

    def add_events(self, batch: str) -> None:
        self.database.write("INSERT INTO events VALUES (NULL, ?)", batch)

    def events(self, after: int = 0) -> list[tuple[int, str]]:
        return self.database.read("SELECT * FROM events WHERE id > ? ORDER BY id", after)

    def send_command(self, verb: str, arguments: Json) -> int:
        """Leave a command for the live run, and return the number that its reply will have."""
        with self.database.transaction():
            insert = "INSERT INTO commands (verb, arguments) VALUES (?, ?)"
            self.database.write(insert, verb, _dump(arguments))
            return int(self.database.read("SELECT last_insert_rowid()")[0][0])

    def take_commands(self) -> list[tuple[int, str, Json]]:
        """Return the commands that the run has not taken yet, and mark them as taken."""
        query = "SELECT id, verb, arguments FROM commands WHERE NOT taken ORDER BY id"
        with self.database.transaction():
            rows = self.database.read(query)
            self.database.write("UPDATE commands SET taken = 1")
        return [(number, verb, self._load(arguments)) for number, verb, arguments in rows]

    def reply_to_command(self, number: int, reply: Json) -> None:
        self.database.write("UPDATE commands SET reply = ? WHERE id = ?", _dump(reply), number)

    def command_reply(self, number: int) -> Json | None:
        rows = self.database.read("SELECT reply FROM commands WHERE id = ?", number)
        return self._load(rows[0][0]) if rows and rows[0][0] else None

    def withdraw_command(self, number: int) -> None:
        self.database.write("DELETE FROM commands WHERE id = ?", number)

    def clear_commands(self) -> None:
        self.database.write("DELETE FROM commands")

    def _load(self, text: str) -> Any:
        try:
            return json.loads(unsealed_json(text))
        except ValueError as error:
            raise JournalError(f"the journal {self.database.path} is damaged: {error}") from error
