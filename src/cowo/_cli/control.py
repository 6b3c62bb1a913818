"""The commands that steer a live run."""

import dataclasses

from cowo._cli.flags import JsonFlag, RunId
from cowo._cli.output import print_outcome
from cowo._runs import steering
from cowo._views import words


def set_limits(
    run: RunId,
    /,
    *,
    concurrency: int | None = None,
    budget: str | None = None,
    json: JsonFlag = False,
) -> None:
    """Change a live run's concurrency or budget.

    Args:
        concurrency: How many turns run at once. Lowering it interrupts nothing.
        budget: The most to spend in all: tokens (500000) or dollars (5usd). "none" lifts it.
    """
    _show(steering.set_limits(run, concurrency=concurrency, budget=budget), json)


def pause(run: RunId, /, *, json: JsonFlag = False) -> None:
    """Start no more turns in a live run. Those under way go on."""
    _show(steering.pause(run), json)


def unpause(run: RunId, /, *, json: JsonFlag = False) -> None:
    """Let a paused run go on."""
    _show(steering.unpause(run), json)


def cancel(run: RunId, task: str | None = None, /, *, json: JsonFlag = False) -> None:
    """Cancel a live run, which can be resumed, or one of its tasks.

    Args:
        task: A task's number or name. The rest of the run goes on.
    """
    name = steering.cancel(run, task)
    text = "Cancelled the run." if name is None else f"Cancelled: {words.line(name)}"
    print_outcome(text, {"cancelled": "run" if name is None else "task", "task": name}, json=json)


def steer(run: RunId, task: str, message: str, /, *, json: JsonFlag = False) -> None:
    """Send a message to a running agent. The model sees it in the next request.

    Args:
        task: The agent's number or name.
        message: What to tell it.
    """
    name = steering.steer(run, task, message)
    print_outcome(f"Sent to: {words.line(name)}", {"task": name}, json=json)


def _show(limits: steering.RunLimits, json: bool) -> None:
    caps = [] if limits.tokens is None else [f"{limits.tokens:,} tokens"]
    caps += [] if limits.usd is None else [words.dollars(limits.usd)]
    state = "Paused" if limits.paused else "Running"
    text = f"{state}. Concurrency: {limits.concurrency}. Budget: {' and '.join(caps) or 'none'}."
    print_outcome(text, dataclasses.asdict(limits), json=json)
