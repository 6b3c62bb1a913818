"""Running a step, which is a graph task that calls a plain Python function.

A step with a `once=` key has its result recorded in the journal, and does not run again on a
resume. `ups` are the upstream results, and a slot is a place in a concurrency limit.
"""

import asyncio
import inspect
import resource
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from subprocess import CompletedProcess
from typing import Any, NamedTuple

from cowo._admission.limiter import Slot
from cowo._agents.recall import reusing
from cowo._concurrency.bridges import result_of
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument, JournalError
from cowo._events import Outdated
from cowo._flows.tasks import Step, Ups
from cowo._journal import stored_values
from cowo._journal.journal import Journal, Record
from cowo._reuse.decision import Evidence, decide
from cowo._runtime.run import Run
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun
from cowo._text import digest

_POLL_SECONDS = 0.02
_ENDED_BY_CTRL_C = (-signal.SIGINT, 128 + signal.SIGINT)


class _Recording(NamedTuple):
    value: Any
    record: Record
    committed: Future[None]


async def run_step(step: Step[Any], ups: Ups, task: TaskRun, scope: Scope, slot: Slot) -> Any:
    try:
        if step.once is not None:
            return await _run_once(step, ups, task, scope, slot)
        _start(task, scope.run)
        called = step.function(ups) if step.is_async else await in_thread(step.function, ups)
        return await slot.release_and_await(called)
    finally:
        scope.run.reuse.watcher.end_code(task)


def _start(task: TaskRun, run: Run) -> None:
    task.move_to("running")
    run.reuse.watcher.begin_code(task)


async def _run_once(step: Step[Any], ups: Ups, task: TaskRun, scope: Scope, slot: Slot) -> Any:
    run = scope.run
    key = digest("once", step.once)
    may_be_recorded = run.resumed or key in run.once_steps
    # Wait for as long as another graph is running a step with this key.
    while (other := run.claim_once(key, task)) is not task:
        if other in scope.tasks:
            raise InvalidArgument(f"the step once={step.once!r} runs a graph with the same key")
        may_be_recorded = True
        await asyncio.sleep(_POLL_SECONDS)
    try:
        record = await run.journal.call(Journal.record, key) if may_be_recorded else None
        if record and not (reason := _why_again(key, record, task, run)):
            value = _restored(step, record, run)
            task.reused = True
            return value
        if record:
            run.emit(Outdated(run.id, task.id, task.name, reason))
            await run.journal.call(Journal.forget, key)
        run.reuse.trust_step(key)
        _start(task, run)
        return await _run_and_record(step, key, ups, run, slot)
    finally:
        run.once_steps[key] = None


def _why_again(key: str, record: Record, task: TaskRun, run: Run) -> str:
    """Return why the recorded step is to run again, or nothing if its result is reused."""
    flaw = record.flaw
    if key in run.reuse.interrupted_steps:
        flaw = "Ctrl-C came while it ran a command, which may not have finished"
    choices = run.reuse.choices
    # A `once=` step is redone only if `redo` names it, and not for following a redone task.
    is_named = task.name in choices.redo
    decision = decide(Evidence(True, flaw, redo=is_named, on_outdated=choices.outdated))
    if decision.action == "stop":
        reusing.stop(run, {task.name: decision})
    if decision.action == "keep":
        run.reuse.trust_step(key)
    return decision.reason if decision.action == "run again" else ""


async def _run_and_record(step: Step[Any], key: str, ups: Ups, run: Run, slot: Slot) -> Any:
    journal = run.journal
    children = _children_ended()
    results = []

    def record(value: Any, queue: Callable[..., Future[None]]) -> _Recording | Awaitable[Any]:
        if inspect.isawaitable(value):
            return value
        results.append(value)
        if isinstance(value, CompletedProcess) and value.returncode in _ENDED_BY_CTRL_C:
            run.reuse.doubt_step(key, if_interrupted=False)
        stored = _record_of(value, run)
        return _Recording(value, stored, queue(Journal.save, key, stored))

    try:
        if step.is_async:
            outcome = step.function(ups)
        else:
            # The step's own thread records the result, so that Ctrl-C cannot come in between.
            outcome = await in_thread(
                lambda: record(step.function(ups), journal.queue_from_thread), join=True
            )
        while not isinstance(outcome, _Recording):
            outcome = record(await slot.release_and_await(outcome), journal.queue)
        await result_of(outcome.committed)
    except asyncio.CancelledError:
        # A terminal sends Ctrl-C to the step's commands too, and the step may return all the same.
        may_be_cut_short = results and getattr(results[0], "returncode", None) != 0
        if may_be_cut_short and _children_ended() != children:
            run.reuse.doubt_step(key, if_interrupted=key not in run.reuse.interrupted_steps)
        raise
    if outcome.record.details:
        raise _unstorable(step, outcome.record)
    return outcome.value


def _children_ended() -> int:
    """Return a number that rises whenever a child process has ended."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _record_of(value: Any, run: Run) -> Record:
    try:
        return Record("accepted", run.reuse.facts.stored(stored_values.store(value)))
    except Exception as error:
        # The step has had its effect, so it must not run again although its result is lost.
        return Record("accepted", details={"lost": f"{type(value).__name__}: {error}"})


def _restored(step: Step[Any], record: Record, run: Run) -> Any:
    if record.details:
        raise _unstorable(step, record)
    try:
        return stored_values.restore(run.reuse.facts.restored(record.answer))
    except stored_values.NotImported as error:
        raise JournalError(
            f"the recorded result of once={step.once!r} is of a class from the module "
            f"{error.name!r}; import that before the graph runs"
        ) from None
    except Exception as error:
        raise JournalError(
            f"the recorded result of once={step.once!r} no longer fits its class ({error!r}); "
            "change the key to run the step again"
        ) from error


def _unstorable(step: Step[Any], record: Record) -> InvalidArgument:
    return InvalidArgument(
        f"the step once={step.once!r} ran, but its result could not be recorded "
        f"({record.details['lost']:.200}). Return plain data, a dataclass or a pydantic model, "
        "and change the key to run it again"
    )
