"""Run an agent's `check` option, the user's function or command that accepts or rejects an answer.

A *complaint* is the text with which a check rejects an answer. It is sent back to the model.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cowo._agents.shell.commands import CommandLine
from cowo._backend import ThreadSpec
from cowo._concurrency.bridges import settled
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._events import Checked
from cowo._runtime.scope import Scope
from cowo._text import encodable, shortened

_MAX_COMPLAINT_CHARS = 20_000
_checking = ContextVar("cowo_checking", default=False)
checked_spec: ContextVar[ThreadSpec | None] = ContextVar("cowo_checked_spec", default=None)
"""The thread settings of the agent under check. A `cowo.command` takes its environment from them.
"""


class CommandBase:
    """The base class of `cowo.command`, a check that runs a command line in a sandbox."""

    line: str
    identity: str
    command_line: CommandLine


async def complaint_of(
    check: Callable[..., Any], arguments: Sequence[Any], spec: ThreadSpec, scope: Scope
) -> str | None:
    """Run the check, and return its complaint, or None if it passes."""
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
        from cowo._agents.worktrees.run_worktrees import worktrees_of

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
        # Truthiness would mislead: an exit code of 0 is false, and a failed process object is true.
        raise InvalidArgument(
            f"check returned {type(verdict).__name__}; return None or True to accept the answer, "
            "and a complaint or False to reject it"
        )
    name = check.line if isinstance(check, CommandBase) else getattr(check, "__name__", "check")
    announce(scope, name, complaint)
    return complaint


def announce(scope: Scope, check: str, complaint: str | None) -> None:
    """Report a check's outcome to the run's listeners."""
    assert scope.task
    scope.run.emit(Checked(scope.run.id, scope.task.id, scope.task.name, check, complaint))


def in_a_worktree(check: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the programs that a check starts import the worktree's code."""
    from cowo._git import redirecting_subprocesses

    return (
        contextlib.nullcontext() if isinstance(check, CommandBase) else redirecting_subprocesses()
    )


def sendable(text: str) -> str:
    """Shorten text for a prompt. Both ends are kept, as test runners put their summary last."""
    return encodable(shortened(text, _MAX_COMPLAINT_CHARS))


async def _verdict(check: Callable[..., Any], arguments: Sequence[Any], scope: Scope) -> Any:
    if inspect.iscoroutinefunction(check) or isinstance(check, CommandBase):
        return await check(*arguments)
    # Only so many checks run at once. A check may call agents that have checks too, and those skip
    # the limit, because waiting behind the outer check could deadlock.
    async with contextlib.nullcontext() if _checking.get() else scope.run.runtime.checks:
        verdict = await in_thread(_as_check, check, *arguments)
    return await settled(verdict)


def _as_check(check: Callable[..., Any], *arguments: Any) -> Any:
    _checking.set(True)
    return check(*arguments)
