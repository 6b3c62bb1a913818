"""All the errors that cowo raises, arranged by what a caller would catch.

CowoError
├── InvalidArgument          refused before any turn
├── AgentError               one agent failed; others are unaffected
│   ├── TransientError       retried before you see it
│   │   └── RateLimited, ProviderError, TurnStalled, ServerDied
│   ├── RequestRejected      never retried
│   │   └── ContextTooLong, UnknownModel
│   └── AgentTimeout, TokenCapExceeded, NoAnswer, InvalidOutput, CheckFailed
├── FatalError               no further agent can run
│   └── BudgetExceeded, UsageLimitReached, AuthError, CodexUnavailable, JournalError,
│       OutdatedRun, RunCancelled, ProviderUnreachable (a TransientError too)
├── WorkFailed               some of a graph, `parallel` or `pipeline` failed
└── GitError, BrokenBase, CommandFailed, GateTimeout, RunInUse, TaskCancelled
"""

from collections.abc import Mapping
from typing import Any, Self

from cowo._masking import masked
from cowo._public import public

_FAILURES_SHOWN = 5


class CowoError(Exception):
    """The base of all cowo's errors."""

    def __init__(self, message: str, *, agent: str | None = None) -> None:
        self.message = masked(message)
        super().__init__(self.message)
        self.agent = agent
        """The label of the agent or task that failed, if it was one."""
        self.run_id: str | None = None
        """The id to resume with, once the error has left its run."""
        self.results: dict[Any, Any] = {}
        """The finished results: by task name for a graph, by index for `parallel` and `pipeline`.
        """
        self.failures: dict[Any, Exception] = {}
        """Every failure, keyed like `results`."""

    def __str__(self) -> str:
        return self.message if self.agent is None else f"{self.agent!r}: {self.message}"

    def for_agent(self, agent: str | None) -> Self:
        """Return a copy of this error for another agent that the same cause stops."""
        twin = type(self)(self.message)
        vars(twin).update(vars(self), agent=agent, run_id=None, results={}, failures={})
        twin.__notes__ = []
        return twin


class InvalidArgument(CowoError, ValueError):
    """A prompt, option, schema or graph that cannot work."""


class AgentError(CowoError):
    """One agent failed."""


class TransientError(AgentError):
    """A fault that may pass. It is raised only once `retries` are used up."""


class RateLimited(TransientError):
    """The provider asked for fewer requests."""


class ProviderError(TransientError):
    """The provider failed, was overloaded, or cut its answer short."""


class TurnStalled(TransientError):
    """A turn showed no sign of life for `idle_timeout` seconds."""


class ServerDied(TransientError):
    """The app-server ended during a turn."""


class RequestRejected(AgentError):
    """Codex or the provider refused the request, and would refuse it again."""

    forbidden: bool = False
    """True if the status was 403, which may concern this request alone or every request."""


class ContextTooLong(RequestRejected):
    """The conversation does not fit the model's context window."""


class UnknownModel(RequestRejected):
    """The provider has no model of that name."""


class AgentTimeout(AgentError, TimeoutError):
    """The agent worked for longer than its `timeout`."""


class TokenCapExceeded(AgentError):
    """The agent reached its own `max_tokens`."""


class NoAnswer(AgentError):
    """The turn ended without a final message."""


class InvalidOutput(AgentError):
    """The answer did not match the schema, even after repairs."""

    answer: str = ""
    """The last answer, as text."""


class CheckFailed(AgentError):
    """`check` still complained after the last repair."""

    answer: Any = None
    """The last answer."""
    changes: Any = None
    """If the agent had a worktree, its work as a `Changes`."""


class FatalError(CowoError):
    """A cause that stops every further agent. Finished work is in `results`."""

    stops_others = True
    """True unless the error has left the `Limits` block whose own budget ran out."""


class BudgetExceeded(FatalError):
    """The budget cannot pay for another request."""

    account_id: int | None = None


class PilotEnded(BudgetExceeded):
    """`--pilot` has run its agents. A script sees this as a budget that has run out."""


class UsageLimitReached(FatalError):
    """The account's plan or quota is used up."""

    resets_at: float | None = None
    """When the limit lifts, as a Unix time, if the provider said."""


class AuthError(FatalError):
    """There is no credential, or the provider refused it."""


class CodexUnavailable(FatalError):
    """The codex binary is missing or will not start."""


class JournalError(FatalError):
    """The journal cannot be read or written."""

    answer: str | None = None
    """The answer that could not be saved, if there was one."""


class OutdatedRun(FatalError):
    """A run cannot resume: tasks that changed files or called tools relied on things that changed.

    Pass `outdated="redo"` to run those tasks again, or `outdated="keep"` to keep their results.
    """

    tasks: Mapping[str, list[str]] = {}
    """The names of those tasks, each with the files that have changed."""


class ProviderUnreachable(TransientError, FatalError):
    """No connection to the provider could be made, in any retry."""


class RunCancelled(FatalError):
    """Somebody cancelled the run."""


class TaskCancelled(CowoError):
    """Somebody cancelled this task."""


class RunInUse(CowoError):
    """Another live process holds this run id."""


class GitError(CowoError):
    """A worktree or a merge could not be made."""


class BrokenBase(CowoError):
    """The check of a `land` fails even without the changes."""


class CommandFailed(CowoError):
    """A `command` that was a step exited with an error, or ran out of time."""

    exit_code: int | None = None
    """The command's exit code, or None if it timed out."""
    output: str = ""


class GateTimeout(CowoError, TimeoutError):
    """Nobody answered a gate in time."""


class WorkFailed(CowoError):
    """Part of the work failed. See `failures` and `results`."""


class Postponed(CowoError):
    """A turn was stopped, and will queue to start again. This error never reaches a user."""


for _kind in list(globals().values()):
    _is_error = isinstance(_kind, type) and issubclass(_kind, CowoError)
    if _is_error and _kind not in (PilotEnded, Postponed):
        public(_kind)


def name_run(error: BaseException, run_id: str) -> None:
    """Add the run's id to `error`, with a note on how to resume."""
    if isinstance(error, CowoError):
        error.run_id = run_id
    note = f"Finished work is saved. Resume with run_id={run_id!r} or COWO_RUN_ID={run_id}"
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def fatal_part(error: BaseException | None) -> FatalError | None:
    """Return the fatal error that stops other work, if `error` is one or contains one."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(fatal_part, error.exceptions)), None)
    return error if isinstance(error, FatalError) and error.stops_others else None


def combined(failures: Mapping[Any, Exception], results: Mapping[Any, Any]) -> CowoError:
    """Return one error for many failures. It has the type of a fatal failure, if there is one."""
    fatal = next(filter(None, map(fatal_part, failures.values())), None)
    others = [(key, error) for key, error in failures.items() if type(error) is not type(fatal)]
    lines = [f"{len(failures)} failed, {len(results)} finished"]
    lines += [_describe(key, error) for key, error in others[:_FAILURES_SHOWN]]
    if len(others) > _FAILURES_SHOWN:
        lines.append(f"and {len(others) - _FAILURES_SHOWN} more, in .failures")
    summary = "\n  ".join(lines)

    error: CowoError
    if fatal is None:
        error = WorkFailed(summary)
    else:
        error = fatal.for_agent(fatal.agent)
        error.message = f"{fatal.message}\n{summary}"
    error.failures = dict(failures)
    error.results = dict(results)
    error.__cause__ = fatal or next(iter(failures.values()))
    return error


def text_of(error: BaseException) -> str:
    """Return `str(error)`, or a placeholder if the error's own `__str__` fails."""
    try:
        return str(error)
    except Exception:
        return "(its text cannot be shown)"


def _describe(key: object, error: Exception) -> str:
    named = isinstance(error, CowoError) and error.agent == key
    return f"{key!r}: {type(error).__name__}: {error.args[0] if named else text_of(error)}"
