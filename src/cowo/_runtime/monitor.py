"""A run's background thread: it writes events down in batches, and takes commands from outside.

Nothing that a resume needs goes through here, so a crash costs the views a moment, and no work.
"""

import dataclasses
import logging
import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from cowo._events import Event, encoding
from cowo._runtime import commands

if TYPE_CHECKING:
    from cowo._runtime.run import Run

log = logging.getLogger("cowo")

_ROUND_SECONDS = 0.2
_BATCH = 2000


class RunMonitor:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._events: deque[Event] = deque()
        self.record = self._events.append
        self._warned = False
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._work, name="cowo-monitor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self._finished.set()
        self._thread.join()
        self._round(take_commands=False)

    def _work(self) -> None:
        while not self._finished.wait(_ROUND_SECONDS):
            self._round(take_commands=True)

    def _round(self, *, take_commands: bool) -> None:
        try:
            try:
                self._write()
            finally:
                if take_commands:
                    self._take_commands()
        except Exception as error:  # Whatever becomes of the views, the run goes on.
            if not self._warned:
                self._warned = True
                log.warning("The history of run %s will have gaps: %s", self._run.id, error)

    def _write(self) -> None:
        if not (left := len(self._events)):
            return
        run = self._run
        for done in range(0, left, _BATCH):
            batch = [self._events.popleft() for _ in range(min(_BATCH, left - done))]
            run.journal.add_events(encoding.encode(batch))
        # For a list of runs, which should not have to read each one's events.
        prices = run.runtime.budget.ledger.own_prices
        with run.journal.database.transaction():
            run.journal.note(
                seen_at=time.time(),
                counts=run.counts(),
                paused=run.controls.held,
                prices={model: dataclasses.asdict(price) for model, price in prices.items()},
            )

    def _take_commands(self) -> None:
        journal = self._run.journal
        for number, verb, arguments in journal.take_commands():
            try:
                reply = {"result": commands.obey(self._run, verb, arguments)}
            except Exception as error:
                reply = {"error": str(error)}
            self._write()  # Whoever gets the reply may look at the run next.
            journal.reply_to_command(number, reply)
