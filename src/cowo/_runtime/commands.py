"""The commands that a live run accepts, from this process or another."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

from cowo import _events as events
from cowo._backend import Json
from cowo._checks import require_concurrency
from cowo._errors import InvalidArgument
from cowo._journal import steering_notes
from cowo._runtime import settings
from cowo._runtime.run import Run
from cowo._runtime.task_run import TaskRun
from cowo._text import first_few, require_text
from cowo._usage import Limit

NO_BUDGET = "none"
_STEER_SECONDS = 10
_MATCHES_SHOWN = 10


def obey(run: Run, verb: str, arguments: Json) -> Any:
    if verb not in _VERBS:
        raise InvalidArgument(f"the run's version of cowo does not know the command {verb!r}")
    return _VERBS[verb](run, **arguments)


def parse_budget(budget: str) -> tuple[int | None, float | None]:
    return (None, None) if budget == NO_BUDGET else settings.parse_budget(budget, "the budget")


def set_limits(run: Run, concurrency: int | None = None, budget: str | None = None) -> Json:
    if concurrency is not None:
        require_concurrency(concurrency)
    if budget is not None:
        set_budget(run, budget)
    if concurrency is not None:
        for member in run.family():
            member.controls.set_concurrency(concurrency)
    for member in list(run.open_runs):  # `cowo resume` applies the limits recorded here.
        member.note(ceilings=dict(member.controls.ceilings))
        if budget == NO_BUDGET:
            member.note(default_budget=None)
    return _limits(run)


def set_budget(run: Run, text: str) -> None:
    """Set the cap in tokens or in dollars, and leave the other. "none" removes both."""
    budget = run.runtime.budget
    tokens, usd = parse_budget(text)
    caps: dict[Limit, float | None] = {"tokens": tokens, "usd": usd}
    if tokens is not None:
        del caps["usd"]
        usd = budget.cap_usd
    elif usd is not None:
        del caps["tokens"]
        tokens = budget.cap
    run.runtime.admission.set_caps(budget, tokens, usd)
    for unit, cap in caps.items():
        for member in list(run.open_runs):  # All open runs share the budget.
            member.controls.ceilings.pop(unit, None)
            member.controls.ceilings |= {} if cap is None else {unit: cap}
            member.announce(unit, cap)
    run.runtime.on_budget_command(capped=text != NO_BUDGET)


def _pause(run: Run, paused: bool) -> Json:
    for member in run.family():
        if paused:
            member.controls.set_paused(True)
        else:
            member.controls.lift_hold()
            member.note(ceilings=dict(member.controls.ceilings))
    return _limits(run)


def _cancel(run: Run, task: int | str | None = None) -> str | None:
    if task is None:
        try:
            # Interrupt the script first, or the interrupt could hit the cancelled tasks' clean-up.
            interrupt = run.interrupt_script
            run.interrupt_script = None
            if interrupt:
                interrupt()
        finally:
            for member in run.family():
                member.cancel()
        return None
    owner, found = _live_task(run, task)
    doomed = {found.id}
    for other in list(owner.tasks.live.values()):  # A parent comes before its children.
        if other is found or other.parent_id in doomed:
            doomed.add(other.id)
            other.cancel()
    return found.name


def _check_value(run: Run, key: str, text: str) -> bool:
    """Raise if the value does not fit the gate `key`.

    Return False if no such gate is waiting. A gate is a task that waits for a person's answer.
    """
    if read := run.value_readers.get(key):
        read(text)
    return read is not None


def _steer(run: Run, task: int | str, message: str) -> str:
    require_text("the message", message)
    owner, found = _live_task(run, task)
    delivered = False
    note = steering_notes.worded(message)
    if (conversation := found.conversation) and (engine := run.runtime.running_engine):
        try:
            sent = engine.submit(lambda backend: backend.steer(conversation, note))
            delivered = sent.result(_STEER_SECONDS)
        except (RuntimeError, concurrent.futures.CancelledError):  # The engine has just closed.
            pass
        except TimeoutError:
            raise InvalidArgument("codex did not confirm the message", agent=found.name) from None
    if not delivered or not found.key:
        raise InvalidArgument("it is not an agent in the middle of a turn", agent=found.name)
    found.steering_notes += (note,)
    owner.journal.wait_for(steering_notes.keep, found.key, note)
    owner.emit(events.Steered(owner.id, found.id, found.name, message))
    return found.name


def _limits(run: Run) -> Json:
    return {
        "concurrency": run.controls.concurrency,
        "paused": run.controls.held,
        "tokens": run.runtime.budget.cap,
        "usd": run.runtime.budget.cap_usd,
    }


def _live_task(run: Run, task: int | str) -> tuple[Run, TaskRun]:
    """Find an unfinished task in `run` or a run nested in it, and return it with its run.

    Each run numbers its tasks from 1, so a number may be ambiguous.
    """
    found = []
    for member in run.family():
        live = dict(member.tasks.live)
        number = pick_task({id: candidate.name for id, candidate in live.items()}, task)
        if number is not None:
            found.append((member, live[number]))
    if not found:
        raise InvalidArgument(f"the run {run.id!r} has no unfinished task {task!r}")
    if len(found) > 1 and found[0][0] is not run:
        owners = ", ".join(first_few([repr(owner.id) for owner, _ in found], _MATCHES_SHOWN))
        raise InvalidArgument(f"the runs {owners} each have a task {task!r}; name one of them")
    return found[0]


def pick_task(names: dict[int, str], task: int | str) -> int | None:
    """Return the number of the task given by its number, by text like "#7", or by a unique name."""
    if isinstance(task, int):
        return task if task in names else None
    matches = [number for number, name in names.items() if name == task]
    if not matches and task.removeprefix("#").isdecimal():
        return pick_task(names, int(task.removeprefix("#")))
    if len(matches) > 1:
        numbers = ", ".join(first_few([f"#{number}" for number in matches], _MATCHES_SHOWN))
        raise InvalidArgument(f"{len(matches)} tasks are named {task!r}; give a number: {numbers}")
    return matches[0] if matches else None


_VERBS: dict[str, Callable[..., Any]] = {
    "set": set_limits,
    "pause": _pause,
    "cancel": _cancel,
    "steer": _steer,
    "check_value": _check_value,
}
