"""The commands that steer a live run."""

import dataclasses

from cowo._cli.flags import Flag
from cowo._cli.output import print_json
from cowo._runs import steering
from cowo._views import words


def set_limits(
    run: str, /, *, concurrency: int | None = None, budget: str | None = None, json: Flag = False
) -> None:
    """Change a live run's concurrency or budget.

    Args:
        run: The run's id, or "last".
        concurrency: How many turns run at once. Lowering it interrupts nothing.
        budget: The most to spend in all: tokens (500000) or dollars (5usd). "none" lifts it.
        json: Print the run's limits as JSON.
    """
    _show(steering.set_limits(run, concurrency=concurrency, budget=budget), json)


def pause(run: str, /, *, json: Flag = False) -> None:
    """Start no more turns in a live run. Those under way go on.

    Args:
        run: The run's id, or "last".
        json: Print the run's limits as JSON.
    """
    _show(steering.pause(run), json)


def unpause(run: str, /, *, json: Flag = False) -> None:
    """Let a paused run go on.

    Args:
        run: The run's id, or "last".
        json: Print the run's limits as JSON.
    """
    _show(steering.unpause(run), json)


def cancel(run: str, task: str | None = None, /, *, json: Flag = False) -> None:
    """Cancel a live run, which can be resumed, or one of its tasks.

    Args:
        run: The run's id, or "last".
        task: A task's number or name. The rest of the run goes on.
        json: Print what was cancelled as JSON.
    """
    name = steering.cancel(run, task)
    if json:
        print_json({"cancelled": "run" if name is None else "task", "task": name})
    else:
        print("Cancelled the run." if name is None else f"Cancelled: {words.line(name)}")


def steer(run: str, task: str, message: str, /, *, json: Flag = False) -> None:
    """Send a message to a running agent. It reads it before its next request.

    Args:
        run: The run's id, or "last".
        task: The agent's number or name.
        message: What to tell it.
        json: Print the agent's name as JSON.
    """
    name = steering.steer(run, task, message)
    if json:
        print_json({"task": name})
    else:
        print(f"Sent to: {words.line(name)}")


def _show(limits: steering.RunLimits, json: bool) -> None:
    if json:
        print_json(dataclasses.asdict(limits))
        return
    caps = [] if limits.tokens is None else [f"{limits.tokens:,} tokens"]
    caps += [] if limits.usd is None else [words.dollars(limits.usd)]
    state = "Paused" if limits.paused else "Running"
    print(f"{state}. Concurrency: {limits.concurrency}. Budget: {' and '.join(caps) or 'none'}.")
