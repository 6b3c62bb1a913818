"""A run: the work that shares one id and one journal."""

import asyncio
import contextlib
import itertools
import logging
import math
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cowo import _events as events
from cowo._admission.run_controls import RunControls
from cowo._backend import Json
from cowo._errors import BudgetExceeded, CowoError, FatalError, JournalError, RunCancelled, name_run
from cowo._journal.database import Database, journal_path, project_folder, project_root
from cowo._journal.journal import Journal
from cowo._journal.occurrences import Occurrences
from cowo._journal.step_records import StepRecords
from cowo._runtime.monitor import RunMonitor
from cowo._runtime.task_run import TaskRun
from cowo._usage import Limit, Price, Usage

if TYPE_CHECKING:
    from cowo._runtime.runtime import Runtime

log = logging.getLogger("cowo")


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


class Run:
    def __init__(self, runtime: "Runtime", run_id: str, occurrences: Occurrences) -> None:
        self.runtime = runtime
        self.id = run_id
        self.occurrences = occurrences
        self.outer: Run | None = None
        """The run whose code opened this one."""
        self.command: Json | None = None
        self.controls = RunControls(runtime.limiter, self._announce)
        self.folder = project_folder(runtime.home)
        self.live: dict[int, TaskRun] = {}
        self.outcomes: Counter[events.State] = Counter()
        self.reused = 0
        self.ended = False
        self.cancelled: RunCancelled | None = None
        self.refused: dict[str, BudgetExceeded] = {}
        """The calls that the budget refused, and that have not been made again."""
        self._task_ids = itertools.count(1)
        self._halt: tuple[float, FatalError] | None = None
        self._lock = threading.Lock()

        path = journal_path(runtime.home, run_id)
        self.journal = Journal(Database(path if runtime.journal_enabled else None))
        self.step_records = StepRecords(self.journal)
        self.resumed = not self.journal.database.is_new
        self._monitor = RunMonitor(self) if self.journal.database.path else None
        try:
            self._begin()
        except BaseException:
            self.journal.database.close()
            raise

    def emit(self, event: events.Event) -> None:
        if self._monitor:
            self._monitor.record(event)
        self.runtime.events.emit(event)

    def nest_in(self, outer: "Run") -> None:
        """Be paused, limited and cancelled along with `outer`, and spend on its account too."""
        self.outer = outer
        with outer.journal.database.transaction():
            inner = outer.journal.notes().get("inner_runs", [])
            outer.journal.note(inner_runs=list(dict.fromkeys([*inner, self.id])))
        self._pass_spend_on()
        self.controls.ceilings |= outer.controls.ceilings
        self.controls.set_paused(outer.controls.paused)
        if outer.command:
            self.note_command(outer.command)
        if outer.cancelled:
            self.cancel()

    def note_command(self, command: Json) -> None:
        """Record how `cowo resume` can start it again."""
        self.command = command
        self.journal.note(command=command, ceilings=self.controls.ceilings)

    def family(self) -> "list[Run]":
        """This run, and those that are open inside it."""
        inner = [run for run in list(self.runtime.runs) if run.outer is self]
        return [self, *(member for run in inner for member in run.family())]

    def lineage(self) -> "list[Run]":
        """This run, and those that it is inside, the outermost last."""
        return [self, *(self.outer.lineage() if self.outer else ())]

    def counts(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        with self._lock:
            counts.update(self.outcomes.items(), all=self.outcomes.total() + len(self.live))
        return counts

    def add_task(
        self,
        name: str,
        kind: events.Kind,
        upstream: tuple[int, ...] = (),
        parent: TaskRun | None = None,
    ) -> TaskRun:
        parent_id = parent.id if parent else None
        task = TaskRun(self, next(self._task_ids), name, kind, parent_id)
        self.live[task.id] = task
        if self.cancelled:
            task.cancel(self.cancelled)
        self.emit(events.TaskAdded(self.id, task.id, name, kind, upstream, parent_id))
        return task

    def retire(self, task: TaskRun) -> None:
        with self._lock:
            self.live.pop(task.id, None)
            self.outcomes[task.state] += 1
            self.reused += task.reused

    @contextlib.contextmanager
    def noting_refusal(self, content: str) -> Iterator[None]:
        """Around an agent's paid work. Asking for the same again makes up for a refusal."""
        for run in self.lineage():
            run.refused.pop(content, None)
        try:
            yield
        except BudgetExceeded as refusal:
            for run in self.lineage():
                run.refused[content] = refusal
            raise

    def record_spend(self, model: str, label: str, usage: Usage) -> None:
        self.journal.add_spend(model, label, usage)
        with self._lock:
            self.runtime.spend_counted[self._identity] += 1
        self._pass_spend_on()

    def halt(self, error: FatalError) -> None:
        """Admit no more turns, so that one cause does not burn through the queue."""
        self._halt = time.monotonic(), error

    def raise_if_halted(self, since: float = -math.inf) -> None:
        if self._halt and self._halt[0] >= since:
            raise self._halt[1].for_agent(None)

    def cancel(self) -> None:
        """Stop everything, from any thread. The run can be resumed."""
        reason = RunCancelled("the run was cancelled")
        self.halt(reason)
        if not self.runtime.is_implicit(self):  # A notebook's loop must stay usable.
            self.cancelled = reason
        for task in list(self.live.values()):
            task.cancel(reason)
        self.controls.let_queues_drain()

    def mark(self, error: BaseException) -> None:
        if not self._resumable:
            return
        if self.command is None:
            name_run(error, self.id)
            return
        if isinstance(error, CowoError):
            error.run_id = error.run_id or self.id
        note = f"Finished work is saved. To go on: cowo resume {self.command['run_id']}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)

    def end(self, status: events.RunStatus) -> None:
        self.ended = True
        if self.cancelled:
            status = "interrupted"
        elif status == "succeeded" and self.refused:
            status = "out of budget"
        self.emit(events.RunEnded(self.id, status, self.reused))
        if self._monitor:
            self._monitor.finish()
        try:
            self.journal.note(status=status, ended_at=time.time())
        except JournalError as error:
            log.warning("%s", error)
        self.journal.database.close()
        # As warnings, these show without any logging set-up.
        if self.command:  # The CLI says the same in its own words.
            return
        if self.resumed:
            log.warning("Run %s reused %d recorded result(s)", self.id, self.reused)
        if status == "interrupted" and self._resumable:
            log.warning("Run %s was interrupted. Resume it with COWO_RUN_ID=%s", self.id, self.id)

    @property
    def _resumable(self) -> bool:
        return bool(self.journal.database.path) and not self.runtime.rehearsal

    def _pass_spend_on(self) -> None:
        """Copy to the outer run's journal the requests that it does not have yet."""
        if (outer := self.outer) is None or outer.ended:
            return
        taken = outer._inner_spend
        requests = self.journal.spend(skip=(start := taken[self._identity]))
        with outer.journal.database.transaction():
            fresh = requests[taken[self._identity] - start :]  # Another thread may have been first.
            for request in fresh:
                outer.journal.add_spend(*request)
            taken[self._identity] += len(fresh)
            outer.journal.note(inner_spend=taken)
        with outer._lock:
            self.runtime.spend_counted[outer._identity] += len(fresh)
        outer._pass_spend_on()

    def _begin(self) -> None:
        journal, budget = self.journal, self.runtime.budget
        notes = journal.notes()
        if not (identity := notes.get("identity")):
            identity = secrets.token_hex(8)
            journal.note(identity=identity, project=str(project_root()), created_at=time.time())
        self._identity: str = identity
        with journal.database.transaction():
            program = Path(sys.argv[0]).name if sys.argv else ""
            journal.note(status="running", started_at=time.time(), ended_at=None, program=program)
            journal.note(counts={}, paused=False)
            journal.close_gates()
            journal.clear_commands()  # They were meant for a process that has gone.

        # This process may have counted some of the earlier spend already.
        earlier = journal.spend(skip=self.runtime.spend_counted[identity])
        self.runtime.spend_counted[identity] += len(earlier)
        # How many of each inner run's requests are among those, and so must not count again.
        self._inner_spend: Counter[str] = Counter(notes.get("inner_spend", {}))
        self.runtime.spend_counted |= self._inner_spend
        with budget.lock:
            # A cap in dollars may come before the script has named its prices again.
            for model, rates in notes.get("prices", {}).items():
                if budget.ledger.price(model, Usage(input=1)) is None:
                    budget.ledger.set_price(model, Price(**rates))
            for request in earlier:
                budget.ledger.add(*request)
        self.emit(events.RunStarted(self.id, self.resumed))
        self.controls.announce_concurrency()
        if budget.cap is not None:
            self._announce("tokens", budget.cap)
        if budget.cap_usd is not None:
            self._announce("usd", budget.cap_usd)
        if self._monitor:
            self._monitor.start()

    def _announce(self, limit: Limit, value: float | None) -> None:
        self.emit(events.LimitChanged(self.id, limit, value))


def status_of(error: BaseException | None) -> events.RunStatus:
    match error:
        case None | SystemExit(code=0 | None):
            return "succeeded"
        case BudgetExceeded():
            return "out of budget"
        case KeyboardInterrupt() | asyncio.CancelledError() | RunCancelled():
            return "interrupted"
        case BaseExceptionGroup(exceptions=members):
            statuses = {status_of(member) for member in members}
            for status in ("interrupted", "out of budget"):
                if status in statuses:
                    return status
    return "failed"
