"""A run's background thread: it writes events down in batches, and takes commands from outside.

Nothing that a resume needs goes through here, so a crash costs the views a moment, and no work.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from cowo._backend import Json
from cowo._events import Event, encoding
from cowo._journal.journal import Journal
from cowo._journal.writer import Writer

log = logging.getLogger("cowo")

_ROUND_SECONDS = 0.2
_BATCH = 2000


class RunMonitor:
    def __init__(
        self,
        run_id: str,
        journal: Writer,
        progress: Callable[[], Json],
        obey: Callable[[str, Json], Any],
        on_round: Callable[[], None],
    ) -> None:
        self._run_id = run_id
        self._journal = journal
        self._progress = progress
        self._obey = obey
        self._on_round = on_round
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
            self._on_round()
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
                log.warning("The history of run %s will have gaps: %s", self._run_id, error)

    def _write(self) -> None:
        if not (left := len(self._events)):
            return
        for done in range(0, left, _BATCH):
            batch = [self._events.popleft() for _ in range(min(_BATCH, left - done))]
            self._journal.wait_for(Journal.add_events, encoding.encode(batch))
        self._journal.wait_for(Journal.note, **self._progress())

    def _take_commands(self) -> None:
        for number, verb, arguments in self._journal.wait_for(Journal.take_commands):
            try:
                reply = {"result": self._obey(verb, arguments)}
            except Exception as error:
                reply = {"error": str(error)}
            self._write()  # Whoever gets the reply may look at the run next.
            self._journal.wait_for(Journal.reply_to_command, number, reply)
