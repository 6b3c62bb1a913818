"""Recording a run's bills, in its own journal and in that of each enclosing run.

A bill is the usage of a model request. An account tracks spending against one budget. Each bill
lists the accounts that paid it as `name@mark`, where the mark is a hash of the call and of the
account's nesting depth. A resumed run uses these to charge each budget what it spent before.
"""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from cowo._admission import scopes
from cowo._admission.accounts import Account
from cowo._journal import bills
from cowo._journal.bills import Bill
from cowo._journal.journal import Journal
from cowo._journal.writer import Writer
from cowo._runtime.base import BaseRuntime
from cowo._text import digest
from cowo._usage import Price, Usage


class RunSpend:
    def __init__(
        self, runtime: BaseRuntime, journal: Journal, writer: Writer, outer: "RunSpend | None"
    ) -> None:
        """Read what the run spent before it was resumed, and count it. This blocks on the disk."""
        notes = journal.notes()
        ledger = runtime.budget.ledger
        self._admission = runtime.admission
        self._writer = writer
        self._outer = outer
        self._calls: Counter[str] = Counter()
        self._earlier = bills.take_over(journal)
        self._paid_by: dict[str, list[Bill]] = defaultdict(list)
        self._payers: dict[str, set[str]] = defaultdict(set)
        for bill in self._earlier:
            for name, _, mark in (payer.partition("@") for payer in bill.budgets.split()):
                self._paid_by[name].append(bill)
                self._payers[mark].add(name)
        # Journal format 1 stored only a count of the bills copied from inner runs, not their ids.
        self._copied = {
            f"{identity}:{number + 1}"
            for identity, count in notes.get("inner_spend", {}).items()
            for number in range(count)
        }
        # A cap in dollars may come before the script has named its prices again.
        for model, rates in notes.get("prices", {}).items():
            if ledger.price(model, Usage(input=1)) is None:
                ledger.set_price(model, Price(**rates))
        self.count_earlier_in([runtime.budget])
        if outer and self._earlier:
            outer.add(self._earlier)

    def count_earlier_in(self, accounts: Iterable[Account]) -> None:
        for account in accounts:
            self._count(self._earlier, account, self._copied)

    def recognise(self, account: Account, call: object) -> None:
        """Charge `account` what a call with a `budget=` spent before the run was resumed.

        Identical calls are told apart by their order.
        """
        shape = digest(call)
        self._calls[shape] += 1
        name = digest(shape, self._calls[shape])[:12]
        account.name = name
        self._count(self._paid_by.pop(name, ()), account)

    def recognise_limits(self, key: str) -> None:
        """Charge each enclosing `Limits` what it spent before the run was resumed.

        A `Limits` has no lasting name, so it is recognised by having paid for the call `key`.
        """
        for account, mark in _marked(key) if self._paid_by else ():
            for name in self._payers.get(mark, ()):
                if paid := self._paid_by.pop(name, None):
                    account.name = account.name or name
                    self._count(paid, account)

    def add(
        self, new: Iterable[Bill], also: Callable[[Journal], None] = lambda _: None
    ) -> Future[None]:
        """Queue the bills for the journal, in one transaction with `also`."""
        fresh = [bill for bill in new if bill.id not in self._copied]

        def record(journal: Journal) -> None:
            with journal.database.transaction():
                bills.add(journal, fresh)
                also(journal)

        if self._outer:
            self._outer.add(fresh)
        return self._writer.queue(record)

    def _count(self, earlier: Iterable[Bill], account: Account, copied: Iterable[str] = ()) -> None:
        """Add to `account` the bills in `earlier` that it has not yet counted.

        Some of them duplicate the bills whose ids are in `copied`. Only their amounts tell which.
        """
        with self._admission.machine() as machine:
            originals = Counter(account.counted.get(bill_id) for bill_id in copied)
            account.counted.update(dict.fromkeys(copied))
            for bill in earlier:
                if bill.id not in account.counted:
                    amount = (bill.model, bill.label, bill.usage)
                    account.counted[bill.id] = amount
                    if originals[amount]:
                        originals[amount] -= 1
                    else:
                        account.ledger.add(*amount, bill.tier)
            machine.review()


def payers_of(key: str) -> str:
    """Return the current accounts as `name@mark` words, for the bills of the call `key`."""
    payers = []
    for account, mark in _marked(key):
        account.name = account.name or secrets.token_hex(6)
        payers.append(f"{account.name}@{mark}")
    return " ".join(payers)


def _marked(key: str) -> Iterator[tuple[Account, str]]:
    accounts = scopes.current_accounts()
    for depth, account in enumerate(accounts):
        yield account, digest(key, depth, len(accounts))[:12]
