"""Pausing, cancelling and otherwise steering a live run, from its own process or another.

A command from another process travels through the run's journal, a file that only the user who owns
it can open. No network port is involved.
"""

import time
from dataclasses import dataclass
from typing import Any

from cowo._checks import require_concurrency
from cowo._errors import CowoError, InvalidArgument
from cowo._journal import doorbell
from cowo._journal.database import is_claimed
from cowo._runs import journals
from cowo._runs.records import LIVE, status_of
from cowo._runtime import commands
from cowo._runtime.runtime import current_runtime

_REPLY_SECONDS = 30
_POLL_SECONDS = 0.02


class RunNotLive(CowoError):
    """The run has ended, or its process does not answer."""


@dataclass(frozen=True, slots=True)
class RunLimits:
    concurrency: int
    paused: bool
    tokens: int | None
    usd: float | None


def set_limits(
    run_id: str, *, concurrency: int | None = None, budget: int | str | None = None
) -> RunLimits:
    """Change a live run's limits, and return them all.

    `budget` is a number of tokens, text such as "5usd", or "none" to lift both caps. It counts
    what has been spent already.
    """
    if concurrency is None and budget is None:
        raise InvalidArgument("give a concurrency, a budget or both")
    if concurrency is not None:
        require_concurrency(concurrency)
    if budget is not None:
        budget = str(budget)
        commands.parse_budget(budget)
    return RunLimits(**tell(run_id, "set", concurrency=concurrency, budget=budget))


def pause(run_id: str) -> RunLimits:
    """Stop a run from starting new agent turns. The turns that have begun continue."""
    return RunLimits(**tell(run_id, "pause", paused=True))


def unpause(run_id: str) -> RunLimits:
    return RunLimits(**tell(run_id, "pause", paused=False))


def cancel(run_id: str, task: int | str | None = None) -> str | None:
    """Cancel a run, or one task and everything that the task started.

    Return the task's name, or None for a whole run. A cancelled run can be resumed.
    """
    name: str | None = tell(run_id, "cancel", task=None if task is None else _task(task))
    return name


def steer(run_id: str, task: int | str, message: str) -> str:
    """Send a message to a working agent, and return the agent's name.

    The model sees the message in its next request.
    """
    return str(tell(run_id, "steer", task=_task(task), message=str(message)))


def _task(task: object) -> int | str:
    if not isinstance(task, int | str):
        raise InvalidArgument(f"task must be a task's number or name, not {task!r}")
    return task


def tell(run_id: str, verb: str, **arguments: Any) -> Any:
    """Send a command to a live run, wait for the reply, and return its result."""
    if run := current_runtime().live_run(run_id):
        return commands.obey(run, verb, arguments)

    path = journals.find(run_id)
    with journals.opened(path) as journal:
        if (status := status_of(path, journal)) not in LIVE:
            raise RunNotLive(f"the run {path.stem!r} is not live: its status is {status!r}")
        number = journal.send_command(verb, arguments)
        deadline = time.monotonic() + _REPLY_SECONDS
        try:
            doorbell.ring(path)
            while not journal.command_reply(number) and is_claimed(path):
                if time.monotonic() > deadline:
                    raise RunNotLive(
                        f"the run {path.stem!r} did not answer in {_REPLY_SECONDS} s, so the "
                        "command was withdrawn; is its process suspended?"
                    )
                time.sleep(_POLL_SECONDS)
            reply = journal.command_reply(number)
        finally:
            journal.withdraw_command(number)
    if reply is None:
        raise RunNotLive(f"the run {path.stem!r} ended before it took the command")
    if "error" in reply:
        raise InvalidArgument(reply["error"])
    return reply["result"]
