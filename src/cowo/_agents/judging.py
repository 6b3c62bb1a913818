"""Whether an answer will do: its schema first, then the caller's `check`."""

import contextlib
import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cowo._agents.job import Job
from cowo._concurrency.bridges import required_arguments, settled
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import AgentError, CheckFailed, InvalidArgument, InvalidOutput
from cowo._text import encodable

_COMPLAINT_KEPT = 20_000
_checking = ContextVar("cowo_checking", default=False)


@dataclass(frozen=True, slots=True)
class Rejection:
    repair: str
    """What the model is told."""
    error: AgentError
    """What the caller is told, once repairs are used up."""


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
            f"Your answer does not match the schema:\n{_sendable(str(mismatch))}\n\n"
            f"Answer again with nothing but JSON that follows it:\n{json.dumps(schema.strict)}"
        )
        return Rejection(repair, error)


async def judge(job: Job, answer: str, cwd: Path) -> Any | Rejection:
    value = parse(job, answer)
    if isinstance(value, Rejection) or job.options.check is None:
        return value
    if (complaint := await _complaint(job, value, cwd)) is None:
        return value
    complaint = _sendable(complaint)
    error = CheckFailed(f"its check still fails: {complaint}")
    error.answer = value
    return Rejection(
        f"A check of your work failed:\n{complaint}\n\nFix it, and answer again.", error
    )


async def _complaint(job: Job, value: Any, cwd: Path) -> str | None:
    check = job.options.check
    assert check
    arguments = (value, cwd) if required_arguments(check) > 1 else (value,)
    job.slot.release()
    try:
        if inspect.iscoroutinefunction(check):
            verdict = await check(*arguments)
        else:
            # A check's own agents may have checks, which must not queue behind it.
            limit = contextlib.nullcontext() if _checking.get() else job.scope.run.runtime.checks
            async with limit:
                verdict = await in_thread(_as_check, check, *arguments)
            verdict = await settled(verdict)
    except AssertionError as failure:
        verdict = str(failure) or False

    if verdict is None or verdict is True or verdict == "":
        return None
    if verdict is False:
        return "The answer was not accepted."
    if isinstance(verdict, str):
        return verdict
    # An exit code of 0, or a failed process, would be read the wrong way round.
    raise InvalidArgument(
        f"check returned {type(verdict).__name__}; return None or True to accept the answer, "
        "and a complaint or False to reject it"
    )


def _as_check(check: Callable[..., Any], *arguments: Any) -> Any:
    _checking.set(True)
    return check(*arguments)


def _sendable(text: str) -> str:
    """Test runners put their summary last, so a long complaint keeps both ends."""
    if len(text) > _COMPLAINT_KEPT:
        text = f"{text[: _COMPLAINT_KEPT // 2]}\n[…]\n{text[-_COMPLAINT_KEPT // 2 :]}"
    return encodable(text)
