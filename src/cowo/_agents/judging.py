"""Accept or reject an agent's answer, first by its schema and then by the user's `check`.

A rejected answer leads to a *repair*: a further turn that tells the model what was wrong.
"""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cowo._agents.checking import CommandBase, announce, complaint_of, in_a_worktree, sendable
from cowo._agents.state.job import Job
from cowo._concurrency.bridges import required_arguments
from cowo._errors import AgentError, CheckFailed, GitError, InvalidOutput


@dataclass(frozen=True, slots=True)
class Rejection:
    repair: str
    """The prompt that asks the model to fix its answer."""
    error: AgentError
    """The error to raise if no repairs are left."""


def parse(job: Job, answer: str) -> Any | Rejection:
    if (schema := job.options.schema) is None:
        return answer
    from cowo._schemas import Mismatch

    try:
        return schema.parse(answer)
    except Mismatch as mismatch:
        error = InvalidOutput(f"the answer does not match the schema: {mismatch}")
        error.answer = answer
        repair = (
            f"Your answer does not match the schema:\n{sendable(str(mismatch))}\n\n"
            f"Answer again with nothing but JSON that follows it:\n{json.dumps(schema.strict)}"
        )
        return Rejection(repair, error)


async def judge(job: Job, answer: str, cwd: Path) -> Any | Rejection:
    """Return the parsed answer if it passes the schema and the check, or else a `Rejection`."""
    if isinstance(value := parse(job, answer), Rejection):
        announce(job.scope, "schema", value.error.message)
        return value
    check = job.options.check
    if check is None or (complaint := await _complaint(job, check, value, cwd)) is None:
        return value
    error = CheckFailed(f"its check still fails: {complaint}")
    error.answer = value
    return Rejection(
        f"A check of your work failed:\n{complaint}\n\nFix it, and answer again.", error
    )


async def final_error(job: Job, rejection: Rejection) -> AgentError:
    """Return the error to raise when no repairs are left.

    If the check is a command that also fails on the commit that the agent started from, the message
    says so.
    """
    error = rejection.error
    check = job.options.check
    workspace = job.conversation.workspace
    if isinstance(error, CheckFailed) and isinstance(check, CommandBase) and workspace:
        with contextlib.suppress(GitError):
            if base := await workspace.failing_base(check, job.scope):
                error.message = f"the check already fails on its base, {base:.12}; {error.message}"
                error.args = (error.message,)  # A graph's list of failures is made from `args`.
    return error


def takes_folder(check: Callable[..., Any]) -> bool:
    """Return True if the check wants the agent's working folder as a second argument."""
    return required_arguments(check) > 1


async def _complaint(job: Job, check: Callable[..., Any], value: Any, cwd: Path) -> str | None:
    job.slot.release()
    workspace = job.conversation.workspace
    spec = job.options.thread_spec()
    if not takes_folder(check):
        return await complaint_of(check, [value], spec, job.scope)
    if not workspace or not workspace.is_open:
        return await complaint_of(check, [value, cwd], spec, job.scope)
    async with workspace.leaving_no_trace():
        with in_a_worktree(check):
            spec = workspace.thread_spec(job.options)
            return await complaint_of(check, [value, cwd], spec, job.scope)
