"""Waiting for a person. Every answer goes through the journal, whoever gives it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

import anyio

from cowo._errors import GateTimeout, InvalidArgument
from cowo._flows.tasks import Gate, Ups
from cowo._journal.database import Database, journal_path
from cowo._journal.journal import GateRecord, Journal
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun
from cowo._text import digest, printable

log = logging.getLogger("cowo")

_POLL_SECONDS = 0.1

Ask = Callable[[str], Coroutine[Any, Any, bool | None] | None]
"""Puts a question to the person at the terminal. Gives None if nobody is there."""


async def approved(
    gate: Gate[Any], question: str, upstream: str, task: TaskRun, scope: Scope, ask: Ask
) -> bool:
    run, journal = scope.run, scope.run.journal
    # An approval holds for what was approved: changed work upstream is asked about again.
    content = digest("gate", gate.label, question, upstream)
    key = digest(content, run.occurrences.claim(content)[0])
    if (verdict := await journal.call(Journal.open_gate, key, task.name, question)) is not None:
        task.reused = verdict
        return verdict

    def record(typed: "asyncio.Task[bool | None]") -> None:
        if not typed.cancelled() and (answer := typed.result()) is not None:
            journal.queue(Journal.answer_gate, key, answer)

    task.move_to("waiting")
    # A rehearsal answers as soon as it hears of the gate.
    if (verdict := await journal.call(Journal.verdict, key)) is not None:
        return verdict
    if asking := (typing := ask(question)) and asyncio.create_task(typing):
        asking.add_done_callback(record)
    else:
        how = f"`cowo approve {run.id}` or `cowo reject {run.id}`"
        how = how if run.is_on_disk else "cowo.approve(), as the journal is off"
        log.warning("%s\nWaiting for an answer: use %s", printable(question), how)
    try:
        with anyio.move_on_after(gate.timeout):
            while (verdict := await journal.call(Journal.verdict, key)) is None:
                run.raise_if_halted(scope.since)
                await anyio.sleep(_POLL_SECONDS)
            return verdict
        raise GateTimeout(f"nobody answered within {gate.timeout:g} s")
    finally:
        if asking:
            asking.cancel()


def passed_on(ups: Ups) -> Any:
    return True if not ups else ups[0] if len(ups) == 1 else ups


def approve(run_id: str, gate: str | None = None) -> str:
    """Approve a run's gate, in this process or another, live or not. Returns the gate's name."""
    return _answer(run_id, gate, True)


def reject(run_id: str, gate: str | None = None) -> str:
    """Reject a run's gate, so that what follows it is skipped. Returns the gate's name."""
    return _answer(run_id, gate, False)


def _answer(run_id: str, name: str | None, approval: bool) -> str:
    runtime = current_runtime()
    if run := runtime.live_run(run_id):
        return run.journal.wait_for(_record, run_id, name, approval)
    if not (path := journal_path(runtime.home, run_id)).exists():
        raise InvalidArgument(f"this project has no run {run_id!r}")
    database = Database(path, owner=False)
    try:
        return _record(Journal(database), run_id, name, approval)
    finally:
        database.close()


def _record(journal: Journal, run_id: str, name: str | None, approval: bool) -> str:
    gates = [gate for gate in journal.gates() if gate.open]
    waiting = [gate for gate in gates if gate.approved is None]
    # Named, a rejection can be taken back for the next resume. An approval has been acted on.
    named = [gate for gate in gates if gate.name == name and not gate.approved]
    chosen = waiting if name is None else [gate for gate in named if gate in waiting] or named
    if len(chosen) != 1:
        raise InvalidArgument(_why_not(run_id, name, waiting))
    journal.answer_gate(chosen[0].key, approval)
    return chosen[0].name


def _why_not(run_id: str, name: str | None, waiting: list[GateRecord]) -> str:
    if not waiting:
        return f"the run {run_id!r} has no gate waiting"
    problem = "name one" if name is None else f"{name!r} does not pick out one"
    return f"{problem} of the waiting gates: {', '.join(repr(gate.name) for gate in waiting)}"
