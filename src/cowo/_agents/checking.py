"""Running a `check`, and reading its verdict."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cowo._agents.commands import CommandLine
from cowo._backend import ThreadSpec
from cowo._concurrency.bridges import settled
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._events import Checked
from cowo._runtime.scope import Scope
from cowo._text import encodable, shortened

_COMPLAINT_KEPT = 20_000
_checking = ContextVar("cowo_checking", default=False)
checked_spec: ContextVar[ThreadSpec | None] = ContextVar("cowo_checked_spec", default=None)
"""That of the agent whose work is being checked. A `cowo.command` takes its environment."""


class CommandBase:
    """A check that runs in a sandbox, with an environment of its own."""

    line: str
    identity: str
    command_line: CommandLine


async def complaint_of(
    check: Callable[..., Any], arguments: Sequence[Any], spec: ThreadSpec, scope: Scope
) -> str | None:
    """None if it passes."""
    worktree = None if isinstance(check, CommandBase) else spec.env.get("COWO_WORKTREE")
    modules = set(sys.modules) if worktree else set()
    token = checked_spec.set(spec)
    try:
        verdict = await _verdict(check, arguments, scope)
    except AssertionError as failure:
        verdict = str(failure) or False
    finally:
        checked_spec.reset(token)
    if worktree:
        from cowo._agents.run_worktrees import worktrees_of

        imported = set(sys.modules) - modules
        await in_thread(
            worktrees_of(scope.run).require_own_code, check, imported, Path(worktree), join=True
        )

    complaint = None
    if verdict is False:
        complaint = "The answer was not accepted."
    elif isinstance(verdict, str):
        complaint = sendable(verdict) or None
    elif verdict is not None and verdict is not True:
        # An exit code of 0, or a failed process, would be read the wrong way round.
        raise InvalidArgument(
            f"check returned {type(verdict).__name__}; return None or True to accept the answer, "
            "and a complaint or False to reject it"
        )
    name = check.line if isinstance(check, CommandBase) else getattr(check, "__name__", "check")
    announce(scope, name, complaint)
    return complaint


def announce(scope: Scope, check: str, complaint: str | None) -> None:
    assert scope.task
    scope.run.emit(Checked(scope.run.id, scope.task.id, scope.task.name, check, complaint))


def in_a_worktree(check: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Around a check, so that the programs it starts import the worktree's code."""
    from cowo._git import redirecting_subprocesses

    return (
        contextlib.nullcontext() if isinstance(check, CommandBase) else redirecting_subprocesses()
    )


def sendable(text: str) -> str:
    """Test runners put their summary last, so a long complaint keeps both ends."""
    return encodable(shortened(text, _COMPLAINT_KEPT))


async def _verdict(check: Callable[..., Any], arguments: Sequence[Any], scope: Scope) -> Any:
    if inspect.iscoroutinefunction(check) or isinstance(check, CommandBase):
        return await check(*arguments)
    # A check's own agents may have checks, which must not queue behind it.
    async with contextlib.nullcontext() if _checking.get() else scope.run.runtime.checks:
        verdict = await in_thread(_as_check, check, *arguments)
    return await settled(verdict)


def _as_check(check: Callable[..., Any], *arguments: Any) -> Any:
    _checking.set(True)
    return check(*arguments)
