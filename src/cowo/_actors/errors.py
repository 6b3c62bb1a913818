"""What goes wrong between actors."""

from typing import Literal

from cowo._errors import CowoError
from cowo._public import public

Reason = Literal[
    "crashed", "interrupted", "stopped", "unknown", "timeout", "deadlock", "gave up", "limit"
]


@public
class ActorError(CowoError):
    """A message was not handled, or a system had to end. `reason` says which way."""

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
    """What the asker is told. A deadlock stays one, however many actors it brings down."""
    deadlocked = isinstance(error, ActorError) and error.reason == "deadlock"
    detail = error.message if isinstance(error, CowoError) and error.agent == name else error
    return ActorError(
        f"crashed with {type(error).__name__}: {detail}",
        agent=name,
        reason="deadlock" if deadlocked else "crashed",
        cause=error,
    )


def copy_of(error: CowoError) -> CowoError:
    """One cause may fail many askers, and each adds its own traceback and notes."""
    copy = error.for_agent(error.agent)
    copy.__cause__ = error.__cause__
    return copy
