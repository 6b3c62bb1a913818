"""Writing a run's events to its journal in batches, and taking commands from other processes.

One thread serves all runs, in rounds. Each round visits the busy runs and a few of the idle ones,
so a run that only waits costs nothing. Another process rings a run's doorbell to say that it has
left a command or an answer in the journal.

Nothing that a resume needs goes through here, so a crash loses only the latest display events.
"""

import contextlib
import itertools
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Protocol

from cowo._backend import Json
from cowo._concurrency.bridges import start_thread
from cowo._concurrency.shortages import start_daemon
from cowo._events import Event, encoding
from cowo._journal import doorbell
from cowo._journal.journal import Journal
from cowo._journal.writer import Writer

log = logging.getLogger("cowo")

_ROUND_SECONDS = 0.2
_IDLE_RUNS_A_ROUND = 20
_SIGN_OF_LIFE_SECONDS = 2
_BATCH = 2000


class MonitoredRun(Protocol):
    id: str
    folder: Path
    journal: Writer

    def is_at_work(self) -> bool: ...

    def progress(self) -> Json: ...

    def renew_leases(self) -> None: ...

    def obey(self, verb: str, arguments: Json) -> Any: ...

    def wake_gates(self) -> None: ...


class RunMonitor:
    def __init__(self, run: MonitoredRun) -> None:
        self.run = run
        self._events: deque[Event] = deque()
        self._lock = threading.Lock()
        self._is_open = False
        self._warned = False
        self._last_written_at = 0.0
        self._obeying: Future[None] | None = None

    def start(self) -> None:
        self._is_open = True
        _rounds.add(self)

    def record(self, event: Event) -> None:
        self._events.append(event)
        if self._is_open:
            _rounds.due.add(self)

    def finish(self) -> None:
        """Queue the last events. This blocks while a command is being obeyed."""
        _rounds.remove(self)
        with self._lock:
            self._is_open = False
        if self._obeying:
            wait([self._obeying])
        with self._ignoring_errors():
            self._queue_events()

    def visit(self) -> bool:
        """Return whether the run needs a visit in the next round too."""
        with self._lock, self._ignoring_errors():
            if not self._is_open:
                return False
            self.run.renew_leases()
            is_at_work = self.run.is_at_work()
            is_overdue = (
                is_at_work and time.monotonic() > self._last_written_at + _SIGN_OF_LIFE_SECONDS
            )
            if self._events or is_overdue:
                self._queue_events()
            return is_at_work
        return True

    def answer_doorbell(self) -> None:
        with self._lock, self._ignoring_errors():
            # While earlier commands are being obeyed, the ring is left for a later round.
            if self._is_open and (self._obeying is None or self._obeying.done()):
                doorbell.silence(self.run.folder, self.run.id)
                self.run.wake_gates()
                self._obeying = start_thread(self._obey_commands)

    def _queue_events(self) -> None:
        journal = self.run.journal
        left = len(self._events)
        for queued in range(0, left, _BATCH):
            batch = [self._events.popleft() for _ in range(min(_BATCH, left - queued))]
            journal.queue(Journal.add_events, encoding.encode(batch)).add_done_callback(self._check)
        journal.queue(Journal.note, **self.run.progress()).add_done_callback(self._check)
        self._last_written_at = time.monotonic()

    def _obey_commands(self) -> None:
        with self._ignoring_errors():
            for number, verb, arguments in self.run.journal.wait_for(Journal.take_commands):
                try:
                    reply = {"result": self.run.obey(verb, arguments)}
                except Exception as error:
                    reply = {"error": str(error)}
                with self._lock:  # Whoever gets the reply may look at the run next.
                    self._queue_events()
                self.run.journal.wait_for(Journal.reply_to_command, number, reply)

    def _check(self, written: Future[None]) -> None:
        with self._ignoring_errors():
            written.result()

    @contextlib.contextmanager
    def _ignoring_errors(self) -> Iterator[None]:
        """Swallow errors and log only the first, as a gap in its history must not stop a run."""
        try:
            yield
        except Exception as error:
            if not self._warned:
                self._warned = True
                log.warning("The history of run %s will have gaps: %s", self.run.id, error)


class _Rounds:
    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.due: set[RunMonitor] = set()
        """The monitors to visit in the next round."""
        self._by_project: dict[Path, dict[str, RunMonitor]] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, monitor: RunMonitor) -> None:
        with self._changed:
            self._thread = self._thread or start_daemon("monitor", self._keep_going)
            self._by_project.setdefault(monitor.run.folder, {})[monitor.run.id] = monitor
            self.due.add(monitor)
            self._changed.notify()

    def remove(self, monitor: RunMonitor) -> None:
        with self._changed:
            self.due.discard(monitor)
            del self._by_project[monitor.run.folder][monitor.run.id]
            if not self._by_project[monitor.run.folder]:
                del self._by_project[monitor.run.folder]

    def _keep_going(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._by_project)
            time.sleep(_ROUND_SECONDS)
            self._make_round()

    def _make_round(self) -> None:
        with self._changed:
            projects = list(self._by_project.items())
            for _, monitors in projects:
                for run_id in list(itertools.islice(monitors, _IDLE_RUNS_A_ROUND)):
                    monitors[run_id] = monitors.pop(run_id)  # Move the run to the end.
                    self.due.add(monitors[run_id])
        for monitor in self.due.copy():
            self.due.discard(monitor)
            if monitor.visit():
                self.due.add(monitor)
        for folder, monitors in projects:
            for rung_for in filter(None, map(monitors.get, doorbell.rung(folder))):
                rung_for.answer_doorbell()


_rounds = _Rounds()
