"""Running a step."""

import asyncio
import inspect
from typing import Any

from cowo._admission.limiter import Slot
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument, JournalError
from cowo._flows.tasks import Step, Ups
from cowo._journal import stored_values
from cowo._journal.journal import Record
from cowo._runtime.scope import current_scope
from cowo._runtime.task_run import TaskRun
from cowo._text import digest

_POLL_SECONDS = 0.02


async def run_step(step: Step[Any], ups: Ups, task: TaskRun, slot: Slot) -> Any:
    if step.once is None:
        task.move_to("running")
        called = step.function(ups) if step.is_async else await in_thread(step.function, ups)
        return await slot.release_and_await(called)

    key, running = digest("once", step.once), task.run.step_records.running
    while (other := running.setdefault(key, task)) is not task:  # In another graph of the run.
        if other in current_scope().tasks:
            raise InvalidArgument(f"the step once={step.once!r} runs a graph with the same key")
        await asyncio.sleep(_POLL_SECONDS)
    try:
        return await _run_once(step, key, ups, task, slot)
    finally:
        del running[key]


async def _run_once(step: Step[Any], key: str, ups: Ups, task: TaskRun, slot: Slot) -> Any:
    records = task.run.step_records
    if record := records.find(key):
        value = _restored(step, record)
        task.reused = True
        return value

    def offered(value: Any) -> Any:
        if not inspect.isawaitable(value):
            records.offer(key, record := _record_of(value))
            if record.details:
                raise _unstorable(step, record)
        return value

    task.move_to("running")
    if step.is_async:
        value = step.function(ups)
    else:
        # Recorded on its own thread, and waited for, so that Ctrl-C cannot come in between.
        value = await in_thread(lambda: offered(step.function(ups)), patient=True)
    if inspect.isawaitable(value):
        value = offered(await slot.release_and_await(value))
    records.confirm(key)
    return value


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
