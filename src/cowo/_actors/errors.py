"""The errors that actors raise."""

from typing import Literal

from cowo._errors import CowoError
from cowo._public import public

Reason = Literal[
    "crashed", "interrupted", "stopped", "unknown", "timeout", "deadlock", "gave up", "limit"
]


@public
class ActorError(CowoError):
    """A message was not handled, or an actor system had to end. `reason` says why."""

    def __init__(
        self,
        message: str,
        *,
        agent: str | None = None,
        reason: Reason = "crashed",
        cause: BaseException | None = None,
    ) -> None:
        super().__init__(message, agent=agent)
        self.reason = reason
        self.__cause__ = cause


class AskTimeout(ActorError, TimeoutError):
    """An `ask` got no answer in time."""


def crash_of(name: str, error: BaseException) -> ActorError:
    """Return the error that a sender gets when the actor `name` crashes with `error`.

    A crash that a deadlock caused keeps the reason "deadlock" as it spreads from actor to actor.
    """
    deadlocked = isinstance(error, ActorError) and error.reason == "deadlock"
    detail = error.message if isinstance(error, CowoError) and error.agent == name else error
    return ActorError(
        f"crashed with {type(error).__name__}: {detail}",
        agent=name,
        reason="deadlock" if deadlocked else "crashed",
        cause=error,
    )


def copy_of(error: CowoError) -> CowoError:
    """Copy an error, so that each waiter that raises it gets its own traceback and notes."""
    copy = error.for_agent(error.agent)
    copy.__cause__ = error.__cause__
    return copy
