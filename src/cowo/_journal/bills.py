"""A run's bills in its journal."""

from collections.abc import Iterable
from typing import NamedTuple

from cowo._journal.journal import Journal
from cowo._masking import masked
from cowo._usage import Usage


class Bill(NamedTuple):
    id: str
    """The same in every journal that has the bill."""
    model: str
    label: str
    usage: Usage
    tier: str | None = None
    budgets: str = ""
    """The `Limits` that paid it, each as NAME@MARK with a mark of the call, between spaces."""


_TOKENS = "input", "cached", "output", "reasoning", "cache_write", "estimated"
_COLUMNS = ", ".join(["bill", "model", "label", "tier", "budgets", *_TOKENS])
_VALUES = f"({_COLUMNS}) VALUES ({', '.join('?' * (5 + len(_TOKENS)))})"


def add(journal: Journal, bills: Iterable[Bill]) -> None:
    """Those that it has already are left out."""
    rows = list(map(_row, bills))
    with journal.database.transaction():
        journal.database.write_many(f"INSERT OR IGNORE INTO spend {_VALUES}", rows)
        journal.database.write_many("DELETE FROM in_flight WHERE bill = ?", [r[:1] for r in rows])


def expect(journal: Journal, estimate: Bill) -> None:
    """Before a request leaves: what to charge if this process dies before its bill comes."""
    journal.database.write(f"INSERT INTO in_flight {_VALUES}", *_row(estimate))


def cancel(journal: Journal, bill_id: str) -> None:
    journal.database.write("DELETE FROM in_flight WHERE bill = ?", bill_id)


def take_over(journal: Journal) -> list[Bill]:
    """All of them, after charging the requests that the run's last process left in flight."""
    if abandoned := _read(journal, "in_flight"):
        add(journal, abandoned)
    return _read(journal, "spend")


def _read(journal: Journal, table: str) -> list[Bill]:
    rows = journal.database.read(f"SELECT {_COLUMNS} FROM {table} ORDER BY rowid")
    return [Bill(row[0], row[1], row[2], Usage(*row[5:]), row[3], row[4]) for row in rows]


def _row(bill: Bill) -> tuple[object, ...]:
    tokens = (getattr(bill.usage, name) for name in _TOKENS)
    return bill.id, bill.model, masked(bill.label), bill.tier, bill.budgets, *tokens
