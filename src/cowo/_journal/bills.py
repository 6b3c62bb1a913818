"""This module stores a run's *bills*, the token counts of its model requests, in its journal."""

from collections.abc import Iterable
from typing import NamedTuple

from cowo._journal.journal import Journal
from cowo._masking import masked
from cowo._usage import Usage


class Bill(NamedTuple):
    """The tokens that one request to a model used."""

    id: str
    """An id that is the same in every journal which holds this bill."""
    model: str
    label: str
    usage: Usage
    tier: str | None = None
    budgets: str = ""
    """The `Limits` that the bill counts against, as NAME@MARK with spaces between them.

    The mark is a digest of the call's key, by which a resumed run recognises its limits.
    """


_TOKENS = "input", "cached", "output", "reasoning", "cache_write", "estimated"
_COLUMNS = ", ".join(["bill", "model", "label", "tier", "budgets", *_TOKENS])
_VALUES = f"({_COLUMNS}) VALUES ({', '.join('?' * (5 + len(_TOKENS)))})"


def add(journal: Journal, bills: Iterable[Bill]) -> None:
    """Store the bills that the journal does not have yet, and drop their estimates."""
    rows = list(map(_row, bills))
    ids = [row[:1] for row in rows]
    with journal.database.transaction():
        journal.database.write_many(f"INSERT OR IGNORE INTO spend {_VALUES}", rows)
        journal.database.write_many("DELETE FROM in_flight WHERE bill = ?", ids)


def expect(journal: Journal, estimate: Bill) -> None:
    """Store what to charge for a request if this process dies before the real bill comes."""
    journal.database.write(f"INSERT INTO in_flight {_VALUES}", *_row(estimate))


def cancel(journal: Journal, bill_id: str) -> None:
    """Drop the estimate that `expect` stored."""
    journal.database.write("DELETE FROM in_flight WHERE bill = ?", bill_id)


def take_over(journal: Journal) -> list[Bill]:
    """Charge the estimates that the run's last process left behind, and return all bills."""
    if abandoned := _read(journal, "in_flight"):
        add(journal, abandoned)
    return _read(journal, "spend")


def _read(journal: Journal, table: str) -> list[Bill]:
    rows = journal.database.read(f"SELECT {_COLUMNS} FROM {table} ORDER BY rowid")
    return [Bill(row[0], row[1], row[2], Usage(*row[5:]), row[3], row[4]) for row in rows]


def _row(bill: Bill) -> tuple[object, ...]:
    tokens = (getattr(bill.usage, name) for name in _TOKENS)
    return bill.id, bill.model, masked(bill.label), bill.tier, bill.budgets, *tokens
