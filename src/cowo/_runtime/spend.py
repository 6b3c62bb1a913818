"""A run's bills: in its own journal, and in that of each run that it is inside."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from cowo._journal.journal import Journal
from cowo._journal.writer import Writer
from cowo._runtime.base import BaseRuntime
from cowo._usage import Price, Usage

Bill = tuple[str, str, Usage]
"""One request's model, task and usage."""


class RunSpend:
    def __init__(
        self, runtime: BaseRuntime, journal: Journal, writer: Writer, outer: "RunSpend | None"
    ) -> None:
        """Blocks, to count what the run spent in its earlier starts."""
        notes, bills, budget = journal.notes(), journal.spend(), runtime.budget
        self._counted = runtime.spend_counted
        self._writer = writer
        self._outer = outer
        self._identity: str = notes["identity"]
        self._recorded = len(bills)
        self._copied: Counter[str] = Counter(notes.get("inner_spend", {}))
        """How many of each inner run's bills are among this one's."""
        self._lock = threading.Lock()

        uncounted = bills[self._counted[self._identity] :]
        self._counted |= self._copied + Counter({self._identity: len(bills)})
        with budget.lock:
            # A cap in dollars may come before the script has named its prices again.
            for model, rates in notes.get("prices", {}).items():
                if budget.ledger.price(model, Usage(input=1)) is None:
                    budget.ledger.set_price(model, Price(**rates))
            for bill in uncounted:
                budget.ledger.add(*bill)
        if outer:
            outer._copy(self._identity, 0, bills)

    def add(self, bills: Sequence[Bill], also: Callable[[Journal], None]) -> Future[None]:
        """Queue the bills for the journal, in one transaction with `also`."""

        def record(journal: Journal) -> None:
            with journal.database.transaction():
                for bill in bills:
                    journal.add_spend(*bill)
                also(journal)

        def pass_on(recorded: Future[None]) -> None:
            if not recorded.exception():
                with self._lock:
                    first, self._recorded = self._recorded, self._recorded + len(bills)
                    self._counted[self._identity] += len(bills)
                    if self._outer:
                        self._outer._copy(self._identity, first, bills)

        (recorded := self._writer.queue(record)).add_done_callback(pass_on)
        return recorded

    def _copy(self, inner: str, first: int, bills: Sequence[Bill]) -> None:
        """Take those of an inner run's bills, numbered from `first`, that are not here yet."""
        with self._lock:
            fresh = bills[max(0, self._copied[inner] - first) :]
            self._copied[inner] += len(fresh)
            copied = dict(self._copied)
        self.add(fresh, lambda journal: journal.note(inner_spend=copied))
