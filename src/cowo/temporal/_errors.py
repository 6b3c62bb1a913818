"""The errors of a fleet: worker machines that run agents through Temporal.

Each one subclasses the error that means the same on a single machine, and is handled like it.
"""

import importlib.util

from cowo._errors import AgentError, CodexUnavailable, ServerDied, TransientError


class FleetUnavailable(CodexUnavailable):
    """Temporal cannot be reached, or it refused the request."""


class NoWorker(FleetUnavailable):
    """No worker listens on the queue."""


class WorkerLost(ServerDied):
    """A worker exited or stopped responding while it was running an agent."""


class TurnInterrupted(TransientError):
    """A worker stopped an agent cleanly and reported all its work, so the agent can continue."""


class PayloadTooLarge(AgentError):
    """A prompt, history or answer exceeds Temporal's size limit."""


def require_extra() -> None:
    if importlib.util.find_spec("temporalio") is None:
        raise FleetUnavailable(
            "a fleet needs temporalio: in cowo's folder, pip install '.[temporal]'"
        )
