"""Listing, loading and deleting recorded runs.

Each run is recorded in a journal, an SQLite file whose *notes* are named values such as the status.
A journal is *claimed* while the run's process holds its lock. A run has one *start* at first, and
another for each resume. A *gate* is a task that waits for a person's approval.
"""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from cowo import _checks as checks
from cowo._admission.ledger import Ledger
from cowo._backend import Json
from cowo._errors import InvalidArgument, JournalError, RunInUse
from cowo._events import GateAsked, RunStatus, State, UsageReported
from cowo._events.encoding import RecordedError
from cowo._journal import gate_records
from cowo._journal.database import Database, claimed, is_claimed
from cowo._journal.journal import Journal
from cowo._runs import journals
from cowo._runs.board import Board, TaskRecord
from cowo._runs.index import Index, forget
from cowo._usage import Usage

Status = RunStatus | Literal["running", "paused", "died", "unreadable"]

LIVE = "running", "paused"
_DAY_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class RunSummary:
    id: str
    status: Status
    """The status. It is "died" if the process ended without recording one, as after `kill -9`."""
    program: str = ""
    started_at: float | None = None
    """The Unix time at which the run last started or resumed."""
    ended_at: float | None = None
    tasks: int = 0
    counts: dict[State, int] = field(default_factory=dict)
    """How many of the tasks have ended in each state."""
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    """The tokens that the run has used, including those from before any resume."""
    usd: float | None = None
    """The run's cost at list prices, or None if a model has no known price."""
    error: RecordedError | None = None
    """The error that ended the run, if it failed, ran out of budget or stopped after a pilot."""
    exit_code: int | None = None
    """The code that the script passed to `sys.exit`, if that ended the run."""
    estimated_usd: float | None = None
    """The part of `usd` that is for requests whose usage no provider reported."""
    inner_runs: tuple[str, ...] = ()
    """The ids of the runs that this run's code opened.

    Their tasks are not counted in `tasks`, but their tokens are counted in `usage`.
    """
    priced_usd: float = 0
    """The cost of the models that have a known price. It equals `usd` unless `usd` is None."""

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def exited_by_choice(self) -> bool:
        """Return True if the script ended the run with `sys.exit`, rather than by crashing."""
        return self.error is not None and self.error.kind == "SystemExit"


@dataclass(frozen=True, slots=True)
class ModelSpend:
    model: str
    usage: Usage
    usd: float | None
    """The cost, or None if the model has no known price."""


@dataclass(frozen=True, slots=True)
class WaitingGate:
    name: str
    task_id: int | None
    question: str
    schema: Json | None
    """The JSON Schema of the value that the gate asks for, or None if it takes no value."""
    how_to_answer: str


class RunRecord:
    """A run's summary, and the tasks of its latest start."""

    def __init__(
        self, summary: RunSummary, board: Board, ledger: Ledger, gates: list[WaitingGate]
    ) -> None:
        self.summary = summary
        self.tasks = list(board.tasks.values())
        self.result = board.result.text if board.result else None
        """The run's result as text, or None if it has given none."""
        self.result_is_markdown = bool(board.result and board.result.is_markdown)
        self.result_data: Any = None
        """The data from the result's `_repr_json_` method, or None if it has no such method."""
        if board.result and board.result.data:
            with contextlib.suppress(ValueError):  # The masking of a secret can break the JSON.
                self.result_data = json.loads(board.result.data)
        self.gates = gates
        """The gates that await an answer. They can be answered even if the run is not running."""
        self._board = board
        self._ledger = ledger
        self._spend: dict[TaskRecord, list[ModelSpend]] = {}

    def task(self, task: int | str) -> TaskRecord:
        """Return the task with the given number or name."""
        from cowo._runtime.commands import pick_task

        if (number := pick_task({known.id: known.name for known in self.tasks}, task)) is None:
            raise InvalidArgument(f"the run {self.summary.id!r} has no task {task!r}")
        return self._board.tasks[number]

    def gate_of(self, task: TaskRecord) -> WaitingGate | None:
        """Return the waiting gate that belongs to a task, or None if there is none.

        Journals of format 1 store no task number for a gate, so those are matched by name.
        """
        names = (task.id, task.name) if task.kind == "gate" else ()
        return next((gate for gate in self.gates if (gate.task_id or gate.name) in names), None)

    def usd(self, task: TaskRecord) -> float | None:
        return total_usd(self._ledger.price(*request) for request in task.requests)

    def spend(self, task: TaskRecord) -> list[ModelSpend]:
        """Return what the task cost for each model, including its work from before any resume."""
        if task not in self._spend:
            self._spend[task] = self._priced(task)
        return self._spend[task]

    def _priced(self, task: TaskRecord) -> list[ModelSpend]:
        bills: dict[str, list[UsageReported]] = {}
        for event in task.history:
            if isinstance(event, UsageReported):
                bills.setdefault(event.model, []).append(event)
        return [
            ModelSpend(
                model,
                sum((bill.usage for bill in used), Usage()),
                total_usd(self._ledger.price(model, bill.usage, bill.tier) for bill in used),
            )
            for model, used in bills.items()
        ]

    def cost(self, task: TaskRecord) -> tuple[float | None, int]:
        """Return the task's total dollars (None if a price is unknown) and total tokens."""
        spend = self.spend(task)
        return total_usd(part.usd for part in spend), sum(part.usage.total for part in spend)

    def __repr__(self) -> str:
        return f"<run {self.summary.id}: {self.summary.status}, {len(self.tasks)} tasks>"


def waiting_gates(journal: Journal, run_id: str) -> list[WaitingGate]:
    return [
        WaitingGate(gate.name, gate.task_id, gate.question, gate.schema, gate.how_to_answer(run_id))
        for gate in gate_records.reached(journal)
        if not gate.answer
    ]


def total_usd(prices: Iterable[float | None]) -> float | None:
    listed = list(prices)
    return None if None in listed else sum(price or 0.0 for price in listed)


def recent(limit: int | None = 20) -> list[RunSummary]:
    """Return summaries of this project's runs, the latest first."""
    if limit is not None:
        checks.count("limit", limit)
    with Index(journals.folder()) as index:
        paths = itertools.islice(index.newest_first(journals.started_at), limit)
        return [_summary_at(path, index) for path in paths]


@journals.collector_paused()
def load(run_id: str) -> RunRecord:
    """Load all that is recorded of a run, live or not. The id "last" names the latest run."""
    path = journals.find(run_id)
    from cowo._codex.config.known_secrets import learn_logins

    learn_logins(os.environ)  # Journals of the first release hold secrets unmasked.
    with journals.opened(path) as journal:
        follower = journals.Follower(journal, path.stem)
        board = Board(path.stem, detailed=True)
        ledger = follower.ledger()
        summary = summary_of(path, journal, totals_of(ledger))
        for event in follower.news():
            board.apply(event)
        gates = waiting_gates(journal, path.stem)
    if summary.status == "died":
        board.abandon(summary.ended_at or 0)
    run = RunRecord(summary, board, ledger, gates)
    for task in run.tasks if gates else ():
        # A waiting gate's `GateAsked` event may not be written yet, or may have been lost when the
        # process died, so it is rebuilt here.
        if not task.history and (gate := run.gate_of(task)):
            task.history.append(GateAsked(summary.id, task.id, task.name, gate.question))
    return run


def status_of(path: Path, journal: Journal) -> Status:
    # The lock is checked before and after, since a run can begin or end while its notes are read.
    was_claimed = is_claimed(path)
    notes = journal.notes()
    status: Status = notes.get("status", "running")
    if status != "running":
        return status
    if not (was_claimed or is_claimed(path)):
        return "died"
    return "paused" if notes.get("paused") else "running"


def prune(
    run_ids: Iterable[str] = (),
    *,
    days: float = 30,
    unfinished: bool = False,
    dry_run: bool = False,
) -> list[str]:
    """Delete runs, and return their ids. A live run is never deleted, nor is any git branch.

    With no ids, this deletes the runs that succeeded over `days` ago. `unfinished` adds those that
    did not succeed, whose paid work a resume could still use.
    """
    checks.number("a number, 0 or more", lambda n: n >= 0)("days", days)
    if named := [run_ids] if isinstance(run_ids, str) else list(run_ids):
        paths = list(dict.fromkeys(journals.find(run_id) for run_id in named))
        for path in filter(is_claimed, paths):
            raise RunInUse(f"the run {path.stem!r} is running; cancel it first")
    else:
        paths = sorted(journals.folder().glob("*.sqlite"))

    pruned = []
    for path in paths:
        # The decision is made under the lock, so that a run resumed meanwhile is left alone.
        if not is_claimed(path):
            with contextlib.suppress(RunInUse), claimed(path):
                if named or _is_stale(path, time.time() - days * _DAY_SECONDS, unfinished):
                    pruned.append(path.stem)
                    if not dry_run:
                        _delete(path)
    return pruned


def _is_stale(path: Path, before: float, unfinished: bool) -> bool:
    try:
        with contextlib.closing(Database(path, owner=False)) as database:
            notes = Journal(database).notes()
    except JournalError:  # An unreadable journal may belong to a newer cowo, so it is kept.
        return False
    last_used = notes.get("ended_at") or notes.get("seen_at") or notes.get("started_at", 0)
    return last_used <= before and (unfinished or notes.get("status") == "succeeded")


def _delete(path: Path) -> None:
    try:
        for suffix in (".sqlite", ".sqlite-wal", ".sqlite-shm", ".log", ".lock"):
            path.with_suffix(suffix).unlink(missing_ok=True)
        forget(path.parent)
    except OSError as error:
        raise JournalError(f"cannot delete the journal {path}: {error}") from error


def _summary_at(path: Path, index: Index) -> RunSummary:
    try:
        with journals.opened(path) as journal:
            follower = journals.Follower(journal, path.stem)
            totals = index.fact(path.stem, "spend", lambda: totals_of(follower.ledger()))
            return summary_of(path, journal, totals)
    except JournalError:
        return RunSummary(path.stem, "running" if is_claimed(path) else "unreadable")


def totals_of(ledger: Ledger) -> Json:
    """Return a run's total tokens and cost as JSON data, which the index of runs can cache.

    Computing them loads the price list and reads every request. If the shape of this data changes,
    cache it under a name other than "spend", so that old entries are not read.
    """
    return {
        "usage": asdict(ledger.usage),
        "usd": ledger.usd(),
        "priced_usd": ledger.priced_usd(),
        "estimated_usd": ledger.estimated_usd(),
    }


def summary_of(path: Path, journal: Journal, totals: Json) -> RunSummary:
    status = status_of(path, journal)
    notes = journal.notes()
    counts = notes.get("counts", {})
    # While a resumed run is live, the "failure" note still describes its previous start.
    failure = notes.get("failure") if status in ("failed", "out of budget", "piloted") else None
    return RunSummary(
        id=path.stem,
        status=status,
        program=program_of(journal),
        started_at=notes.get("started_at"),
        ended_at=notes.get("seen_at") if status == "died" else notes.get("ended_at"),
        tasks=counts.pop("all", 0),
        counts=counts,
        usage=Usage(**totals["usage"]),
        usd=totals["usd"],
        priced_usd=totals["priced_usd"],
        estimated_usd=totals["estimated_usd"],
        inner_runs=tuple(notes.get("inner_runs", ())),
        error=RecordedError(*failure["error"]) if failure else None,
        exit_code=failure["exit_code"] if failure else None,
    )


def program_of(journal: Journal) -> str:
    notes = journal.notes()
    return Path(notes["command"]["file"]).name if "command" in notes else notes.get("program", "")
