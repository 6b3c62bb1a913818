"""Each descends from the error that means the same on one machine, and is handled like it."""

import importlib.util

from cowo._errors import AgentError, CodexUnavailable, ServerDied, TransientError


class FleetUnavailable(CodexUnavailable):
    """Temporal cannot be reached, or refuses us."""


class NoWorker(FleetUnavailable):
    """No worker listens on the queue."""


class WorkerLost(ServerDied):
    """A worker ended, or fell silent, during a turn."""


class TurnInterrupted(TransientError):
    """A worker stopped a turn in good order, and all it did is known. It can be carried on."""


class PayloadTooLarge(AgentError):
    """A prompt, history or answer is more than Temporal will carry."""


def require_extra() -> None:
    if importlib.util.find_spec("temporalio") is None:
        raise FleetUnavailable(
            "a fleet needs temporalio: in cowo's folder, pip install '.[temporal]'"
        )
