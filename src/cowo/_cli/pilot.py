"""The `--pilot` option, which runs a few agents, stops, and estimates what the rest will cost."""

import contextlib
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from cowo import _events as events
from cowo._errors import PilotEnded
from cowo._runtime.pilot import Pilot
from cowo._runtime.run import Run, status_of
from cowo._views.words import counted, dollars

_USUAL_SPREAD = 0.7
"""A typical ratio of the standard deviation of agents' costs to their mean.

It counts as one more observation, so that a small sample does not give too narrow a range.
"""
_DEVIATIONS = 2


class _PilotProgress:
    """The progress of the run's tasks, each of which is keyed by its run id and task id."""

    def __init__(self) -> None:
        self.tasks: dict[tuple[str, int], events.TaskAdded] = {}
        self.begun: set[tuple[str, int]] = set()
        self.finished: set[tuple[str, int]] = set()
        self.failed_agents = 0

    def note(self, event: events.Event) -> None:
        match event:
            case events.TaskAdded():
                self.tasks[event.run_id, event.task_id] = event
            case events.TaskChanged(state="running"):
                self.begun.add((event.run_id, event.task_id))
            case events.TaskChanged(state="done" | "skipped", error=None):
                self.finished.add((event.run_id, event.task_id))
            case events.TaskChanged(state="failed"):
                task = self.tasks.get((event.run_id, event.task_id))
                self.failed_agents += bool(task and task.kind == "agent")

    def agents_to_come(self) -> tuple[int, int]:
        """Estimate how many agents the tasks that have yet to begin will start.

        A task is assumed to start as many as the begun tasks of its kind did, on average. Return
        the estimate, and the number of tasks left out because none of their kind has begun.
        """
        children = Counter(
            (task.run_id, task.parent) for task in self.tasks.values() if task.kind == "agent"
        )
        likely = 0.0
        unknown = 0
        for kind in ("each", "step", "merge"):
            alike = {key for key, task in self.tasks.items() if task.kind == kind}
            waiting = len(alike - self.begun - self.finished)
            if begun := alike & self.begun:
                likely += waiting * statistics.fmean(children[key] for key in begun)
            elif kind != "step":  # Most steps start no agent.
                unknown += waiting
        return round(likely), unknown


@contextlib.contextmanager
def piloting(run: Run, size: int | None) -> Iterator[None]:
    if size is None:
        yield
        return
    runtime = run.runtime
    pilot = Pilot(size, runtime.admission)
    runtime.pilot = pilot
    work = _PilotProgress()
    runtime.events.subscribe(work.note)
    try:
        yield
    except Exception as error:
        if not (pilot.has_refused and status_of(error) == "piloted"):
            raise
        raise PilotEnded(_summary(pilot, work)) from None
    finally:
        runtime.events.unsubscribe(work.note)
        runtime.pilot = None


def likely_total(costs: Sequence[float], count: int) -> tuple[float, float]:
    """Return a likely range for the total of `count` more costs like `costs`.

    The range reaches further above the mean than below it, as real bills do.
    """
    mean = statistics.fmean(costs)
    if not mean:
        return 0, 0
    variance = (sum((cost / mean - 1) ** 2 for cost in costs) + _USUAL_SPREAD**2) / len(costs)
    factor = math.exp(_DEVIATIONS * math.sqrt(variance * (1 / len(costs) + 1 / count)))
    return mean * count / factor, mean * count * factor


def _summary(pilot: Pilot, work: _PilotProgress) -> str:
    unfinished = [task for key, task in work.tasks.items() if key not in work.finished]
    sampled = {(task.id, task.name) for task in (*pilot.accounts, *pilot.calls_left)}
    sampled_ids = {number for number, _ in sampled}
    others = [
        task
        for task in unfinished
        if (task.task_id, task.name) not in sampled and task.parent not in sampled_ids
    ]
    left = sum(task.kind == "agent" for task in others) + sum(pilot.calls_left.values())
    to_come, unknown = work.agents_to_come()
    unknown += sum(task.kind in ("map", "land") for task in others)

    ledgers = [account.ledger for account in pilot.accounts.values() if account.ledger.usage.total]
    if not ledgers:
        return "the pilot has ended, but none of its agents was billed, so it has no estimate"
    units: list[tuple[list[float], Callable[[float], str], str]] = [
        ([ledger.usage.total for ledger in ledgers], "{:,.0f}".format, " tokens")
    ]
    if None not in (prices := [ledger.usd() for ledger in ledgers]):
        units.insert(0, ([usd or 0 for usd in prices], dollars, ""))
    spent = ", ".join(shown(sum(costs)) + unit for costs, shown, unit in units)
    rest = ", ".join(
        " to ".join(map(shown, likely_total(costs, max(1, left + to_come)))) + unit
        for costs, shown, unit in units
    )
    more = f", and their answers will lead to about {to_come:,} more" if to_come else ""
    lines = [
        f"the pilot ran {counted(len(ledgers), 'agent')}, for {spent}.",
        f"Still to run: {counted(left, 'agent')}{more}. At this rate, the rest will cost {rest}.",
    ]
    if work.failed_agents:
        lines.append(f"{counted(work.failed_agents, 'agent')} FAILED. `cowo show last` says why.")
    if unknown:
        lines.append(f"That leaves out {counted(unknown, 'task')} whose agents are not known yet.")
    return "\n".join(lines)
