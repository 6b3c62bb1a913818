"""A run is the work that shares one id and one journal, the database that lets it resume.

A gate is a task that waits for a person's answer. An implicit run holds the calls that an event
loop makes outside any other run. A halted run starts no more agent turns.
"""

import asyncio
import contextlib
import dataclasses
import logging
import math
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from cowo import _events as events
from cowo._admission.run_controls import RunControls
from cowo._backend import Json
from cowo._concurrency.wakeup import Wakeup
from cowo._errors import (
    BudgetExceeded,
    CowoError,
    FatalError,
    InvalidArgument,
    JournalError,
    PilotEnded,
    RunCancelled,
    name_run,
)
from cowo._events.encoding import RecordedError
from cowo._events.masking import masked_event
from cowo._journal.database import Database, journal_path
from cowo._journal.facts import Facts
from cowo._journal.journal import Journal
from cowo._journal.occurrences import Occurrences
from cowo._journal.projects import describe_project, project_folder, project_root
from cowo._journal.writer import Writer
from cowo._reuse.run_reuse import RunReuse
from cowo._runtime.base import BaseRuntime
from cowo._runtime.monitor import RunMonitor
from cowo._runtime.spend import RunSpend
from cowo._runtime.task_run import TaskList, TaskRun
from cowo._usage import Limit

log = logging.getLogger("cowo")


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


class Run:
    """A run in progress. It waits for the disk when it opens and ends, and queues other writes."""

    def __init__(
        self,
        runtime: BaseRuntime,
        run_id: str,
        outer: "Run | None",
        occurrences: Occurrences,
        open_runs: "Iterable[Run]",
        obey: "Callable[[Run, str, Json], Any]",
    ) -> None:
        self.runtime = runtime
        self.id = run_id
        self.outer = outer
        """The run whose code opened this one, and which also pays for, limits and cancels it."""
        self.occurrences = occurrences
        self.open_runs = open_runs
        """All the open runs of this process."""
        self.command: Json | None = None
        self.controls = RunControls(runtime.limiter, runtime.budget.slots, self.announce)
        self.folder = project_folder(runtime.home)
        self.tasks = TaskList(run_id, self.emit)
        self.once_steps: dict[str, TaskRun | None] = {}
        """The `once=` steps that have started, by key, each with the task running it or None."""
        self.value_readers: dict[str, Callable[[str], object]] = {}
        """The parser of each waiting gate, by key. It turns JSON into a valid value or raises."""
        self.gate_wakeups: set[Wakeup] = set()
        self.is_implicit = False
        self.ended = False
        self.cancelled: RunCancelled | None = None
        self.interrupt_script: Callable[[], None] | None = None
        """The function that stops the script's own code, if the run is a whole script."""
        self.refused: dict[str, BudgetExceeded] = {}
        """The calls that the budget refused, and that have not been made again."""
        self.at_end: list[Callable[[], object]] = []
        """The clean-up functions to call when the run ends."""
        self._once_lock = threading.Lock()
        self._halt: tuple[float, FatalError] | None = None

        path = journal_path(runtime.home, run_id)
        self._database = Database(path if runtime.journal_enabled else None)
        self.is_on_disk = runtime.journal_enabled
        self.resumed = not self._database.is_new
        self._monitor = RunMonitor(self)
        self._obey = obey
        try:
            journal = Journal(self._database)
            self.journal = Writer(journal)
            _note_start(journal)
            if self.is_on_disk:
                describe_project(self.folder)
            self.reuse: RunReuse = RunReuse(
                Facts(journal, self.journal),
                occurrences,
                runtime.reuse,
                runtime.env,
                runtime.home,
                rehearsal=runtime.rehearsal,
            )
            outer_spend = outer.spend if outer else None
            self.spend: RunSpend = RunSpend(runtime, journal, self.journal, outer_spend)
            self._announce_start()
            if outer:
                self._follow(outer)
            if self.is_on_disk:
                self._monitor.start()
        except BaseException:
            self._database.close()
            raise

    def emit(self, event: events.Event) -> None:
        event = masked_event(event)
        if self.is_on_disk:
            self._monitor.record(event)
        self.runtime.events.emit(event)

    def announce(self, limit: Limit, value: float | None) -> None:
        self.emit(events.LimitChanged(self.id, limit, value))

    def note(self, **values: Any) -> None:
        """Queue facts about the run for its journal."""
        self.journal.queue(Journal.note, **values)

    def note_command(self, command: Json) -> None:
        """Record how `cowo resume` can start the run again."""
        self.command = command
        self.journal.wait_for(Journal.note, command=command, ceilings=self.controls.ceilings)

    def family(self) -> "list[Run]":
        """Return this run and the open runs nested in it."""
        inner = [run for run in list(self.open_runs) if run.outer is self]
        return [self, *(member for run in inner for member in run.family())]

    def lineage(self) -> "list[Run]":
        """Return this run and the runs that enclose it, the outermost last."""
        return [self, *(self.outer.lineage() if self.outer else ())]

    def add_task(
        self,
        name: str,
        kind: events.Kind,
        upstream: tuple[int, ...] = (),
        parent: TaskRun | None = None,
    ) -> TaskRun:
        task = self.tasks.add(name, kind, upstream, parent)
        self.reuse.task_added(task, upstream)
        if self.cancelled:
            task.cancel(self.cancelled)
        return task

    def claim_once(self, key: str, task: TaskRun) -> TaskRun:
        """Return the task that runs the `once=` step `key`: `task`, unless another already does."""
        with self._once_lock:
            owner = self.once_steps.get(key) or task
            self.once_steps[key] = owner
        return owner

    @contextlib.contextmanager
    def noting_refusal(self, content: str) -> Iterator[None]:
        """Record it if the budget refuses the agent call in the block.

        Repeating the call, which `content` identifies, clears the record.
        """
        for run in self.lineage():
            run.refused.pop(content, None)
        try:
            yield
        except BudgetExceeded as refusal:
            for run in self.lineage():
                run.refused[content] = refusal
            raise

    def halt(self, error: FatalError) -> None:
        """Start no more agent turns, so that one fatal cause does not fail every queued task."""
        self._halt = time.monotonic(), error
        self.wake_gates()

    def wake_gates(self) -> None:
        """Have the gates that are waiting look for an answer, or a halt."""
        for wakeup in self.gate_wakeups.copy():
            wakeup.fire()

    def obey(self, verb: str, arguments: Json) -> Any:
        return self._obey(self, verb, arguments)

    def raise_if_halted(self, since: float = -math.inf) -> None:
        if self._halt and self._halt[0] >= since:
            raise self._halt[1].for_agent(None)

    def cancel(self) -> None:
        """Stop everything, from any thread. The run can be resumed."""
        reason = RunCancelled("the run was cancelled")
        self.halt(reason)
        if not self.is_implicit:  # A notebook's loop must stay usable.
            self.cancelled = reason
        for task in list(self.tasks.live.values()):
            task.cancel(reason)
        self.controls.drop_outside_holds()

    def mark(self, error: BaseException) -> None:
        """Tell the user, on `error`, how to resume this run."""
        if not self._resumable:
            return
        has_work = self.resumed or self.tasks.outcomes["done"]
        if isinstance(error, InvalidArgument) and not (
            has_work or self.runtime.budget.ledger.usage.total
        ):
            return  # Nothing was done or paid for, and a resume would be refused in the same way.
        if self.command is None:
            name_run(error, self.id)
            return
        if isinstance(error, CowoError):
            error.run_id = error.run_id or self.id
        note = f"Finished work is saved. To go on: cowo resume {self.command['run_id']}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)

    def end(self, status: events.RunStatus, error: BaseException | None) -> None:
        self.ended = True
        is_ctrl_c = status == "interrupted" and not self.cancelled
        self.reuse.close(finished=status == "succeeded", interrupted=is_ctrl_c)
        failure = _failure(error) if error and status not in ("succeeded", "interrupted") else None
        if self.cancelled:
            status = "interrupted"
        elif status == "succeeded" and self.refused:
            status = "out of budget"
        exit_code = failure["exit_code"] if failure else None
        self.emit(events.RunEnded(self.id, status, self.tasks.reused, exit_code))
        if self.is_on_disk:
            self._monitor.finish()
        try:
            self.journal.wait_for(
                Journal.note, status=status, ended_at=time.time(), failure=failure
            )
        except JournalError as trouble:
            log.warning("%s", trouble)
        self._database.close()
        for clear_away in self.at_end:
            clear_away()
        if self.command:  # The CLI says the same in its own words.
            return
        # These are warnings so that they show without any logging set-up.
        if self.resumed:
            log.warning("Run %s reused %d recorded result(s)", self.id, self.tasks.reused)
        if status == "interrupted" and self._resumable:
            log.warning("Run %s was interrupted. Resume it with COWO_RUN_ID=%s", self.id, self.id)

    @property
    def _resumable(self) -> bool:
        return self.is_on_disk and not self.runtime.rehearsal

    def _announce_start(self) -> None:
        budget = self.runtime.budget
        self.emit(events.RunStarted(self.id, self.resumed))
        self.controls.announce_concurrency()
        if budget.cap is not None:
            self.announce("tokens", budget.cap)
        if budget.cap_usd is not None:
            self.announce("usd", budget.cap_usd)

    def _follow(self, outer: "Run") -> None:
        outer.journal.wait_for(_note_inner_run, self.id)
        self.controls.ceilings |= outer.controls.ceilings
        self.controls.set_paused(outer.controls.paused)
        if outer.command:
            self.note_command(outer.command)
        if outer.cancelled:
            self.cancel()

    def is_at_work(self) -> bool:
        """Return False if the run is only waiting, for the concurrency limit or at gates."""
        tasks = list(self.tasks.live.values())
        return self.command is not None or any(task.state == "running" for task in tasks)

    def renew_leases(self) -> None:
        self.reuse.watcher.renew()

    def progress(self) -> Json:
        """Return a summary, so that a list of runs need not read each run's events."""
        prices = self.runtime.budget.ledger.prices.by_model.copy()
        return {
            "seen_at": time.time(),
            "counts": self.tasks.counts(),
            "paused": self.controls.held,
            "prices": {model: dataclasses.asdict(price) for model, price in prices.items()},
        }


def _note_start(journal: Journal) -> None:
    program = Path(sys.argv[0]).name if sys.argv else ""
    now = time.time()
    with journal.database.transaction():
        if "identity" not in journal.notes():
            journal.note(identity=secrets.token_hex(8), project=str(project_root()), created_at=now)
        journal.note(status="running", started_at=now, ended_at=None, program=program)
        journal.note(counts={}, paused=False)
        journal.close_gates()
        journal.clear_commands()  # Any pending commands were meant for a process that has gone.


def _note_inner_run(journal: Journal, run_id: str) -> None:
    journal.note(inner_runs=list(dict.fromkeys([*journal.notes().get("inner_runs", []), run_id])))


def _failure(error: BaseException) -> Json:
    recorded = RecordedError.of(error)
    code = error.code if isinstance(error, SystemExit) else None
    return {
        "error": [recorded.kind, recorded.message, recorded.trace],
        "exit_code": code if isinstance(code, int) else None,
    }


def status_of(error: BaseException | None) -> events.RunStatus:
    match error:
        case None | SystemExit(code=0 | None):
            return "succeeded"
        case PilotEnded():
            return "piloted"
        case BudgetExceeded():
            return "out of budget"
        case KeyboardInterrupt() | asyncio.CancelledError() | RunCancelled():
            return "interrupted"
        case BaseExceptionGroup(exceptions=members):
            statuses = {status_of(member) for member in members}
            for status in ("interrupted", "out of budget", "piloted"):
                if status in statuses:
                    return status
    return "failed"
