"""Running a step."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from cowo._admission.limiter import Slot
from cowo._concurrency.bridges import result_of
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument, JournalError
from cowo._flows.tasks import Step, Ups
from cowo._journal import stored_values
from cowo._journal.journal import Journal, Record
from cowo._journal.writer import Writer
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun
from cowo._text import digest

_POLL_SECONDS = 0.02


class _Recording(NamedTuple):
    value: Any
    record: Record
    committed: Future[None]


async def run_step(step: Step[Any], ups: Ups, task: TaskRun, scope: Scope, slot: Slot) -> Any:
    if step.once is None:
        task.move_to("running")
        called = step.function(ups) if step.is_async else await in_thread(step.function, ups)
        return await slot.release_and_await(called)

    run, key = scope.run, digest("once", step.once)
    may_be_recorded = run.resumed or key in run.once_steps
    while (other := run.claim_once(key, task)) is not task:  # It is in another graph of the run.
        if other in scope.tasks:
            raise InvalidArgument(f"the step once={step.once!r} runs a graph with the same key")
        may_be_recorded = True
        await asyncio.sleep(_POLL_SECONDS)
    try:
        if may_be_recorded and (record := await run.journal.call(Journal.record, key)):
            value = _restored(step, record)
            task.reused = True
            return value
        task.move_to("running")
        return await _run_and_record(step, key, ups, run.journal, slot)
    finally:
        run.once_steps[key] = None


async def _run_and_record(step: Step[Any], key: str, ups: Ups, journal: Writer, slot: Slot) -> Any:
    def record(value: Any, queue: Callable[..., Future[None]]) -> _Recording | Awaitable[Any]:
        if inspect.isawaitable(value):
            return value
        stored = _record_of(value)
        return _Recording(value, stored, queue(Journal.save, key, stored))

    if step.is_async:
        outcome = step.function(ups)
    else:
        # Recorded on its own thread, and waited for, so that Ctrl-C cannot come in between.
        outcome = await in_thread(
            lambda: record(step.function(ups), journal.queue_from_thread), join=True
        )
    while not isinstance(outcome, _Recording):
        outcome = record(await slot.release_and_await(outcome), journal.queue)
    await result_of(outcome.committed)
    if outcome.record.details:
        raise _unstorable(step, outcome.record)
    return outcome.value


def _record_of(value: Any) -> Record:
    try:
        return Record("accepted", stored_values.store(value))
    except Exception as error:
        # It has had its effect, so it must not run again even so.
        return Record("accepted", details={"lost": f"{type(value).__name__}: {error}"})


def _restored(step: Step[Any], record: Record) -> Any:
    if record.details:
        raise _unstorable(step, record)
    try:
        return stored_values.restore(record.answer)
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
