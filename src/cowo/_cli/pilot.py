"""`--pilot`: what the rest of a run will cost, judged by a few of its agents."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from cowo import _events as events
from cowo._errors import BudgetExceeded
from cowo._runtime.pilot import Pilot
from cowo._runtime.run import Run, status_of

_USUAL_SPREAD = 0.7
"""Agents' standard deviation over their mean. It counts as one more agent in the sample."""
_DEVIATIONS = 2


@contextlib.contextmanager
def piloting(run: Run, size: int | None) -> Iterator[None]:
    if size is None:
        yield
        return
    runtime = run.runtime
    runtime.pilot = pilot = Pilot(size, runtime.admission)
    unfinished: dict[tuple[str, int], events.TaskAdded] = {}

    def note(event: events.Event) -> None:
        match event:
            case events.TaskAdded():
                unfinished[event.run_id, event.task_id] = event
            case events.TaskChanged(state="done" | "skipped", error=None):
                unfinished.pop((event.run_id, event.task_id), None)

    runtime.events.subscribe(note, text=False)
    try:
        yield
    except Exception as error:
        if not (pilot.has_refused and status_of(error) == "out of budget"):
            raise
        raise BudgetExceeded(_summary(pilot, list(unfinished.values()))) from None
    finally:
        runtime.events.unsubscribe(note)
        runtime.pilot = None


def likely_total(costs: Sequence[float], count: int) -> tuple[float, float]:
    """The range of the sum of `count` more like these. It is skewed upwards, as bills are."""
    mean = statistics.fmean(costs)
    if not mean:
        return 0, 0
    variance = (sum((cost / mean - 1) ** 2 for cost in costs) + _USUAL_SPREAD**2) / len(costs)
    factor = math.exp(_DEVIATIONS * math.sqrt(variance * (1 / len(costs) + 1 / count)))
    return mean * count / factor, mean * count * factor


def _summary(pilot: Pilot, unfinished: Sequence[events.TaskAdded]) -> str:
    counted = {(task.id, task.name) for task in (*pilot.accounts, *pilot.calls_left)}
    counted_ids = {number for number, _ in counted}
    others = [
        task
        for task in unfinished
        if (task.task_id, task.name) not in counted and task.parent not in counted_ids
    ]
    parents = {task.parent for task in others if task.kind == "agent"}
    left = sum(task.kind == "agent" for task in others) + sum(pilot.calls_left.values())
    unknown = sum(
        task.kind in ("map", "land")
        or (task.kind in ("each", "merge") and task.task_id not in parents)
        for task in others
    )

    ledgers = [each.ledger for each in pilot.accounts.values() if each.ledger.usage.total]
    if not ledgers:
        return "the pilot has ended, but none of its agents was billed, so it has no estimate"
    units: list[tuple[list[float], Callable[[float], str], str]] = [
        ([ledger.usage.total for ledger in ledgers], "{:,.0f}".format, " tokens")
    ]
    if None not in (dollars := [ledger.usd() for ledger in ledgers]):
        units.insert(0, ([usd or 0 for usd in dollars], _dollars, ""))
    spent = ", ".join(shown(sum(costs)) + unit for costs, shown, unit in units)
    rest = ", ".join(
        " to ".join(map(shown, likely_total(costs, max(1, left)))) + unit
        for costs, shown, unit in units
    )
    lines = [
        f"the pilot ran {_count(len(ledgers), 'agent')}, for {spent}.",
        f"The known rest is {_count(left, 'agent')}. If like these, it will cost {rest}.",
    ]
    if unknown:
        lines.append(f"That leaves out {_count(unknown, 'task')} whose agents are not known yet.")
    return "\n".join(lines)


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
