"""Running agents on a fleet of worker machines, through Temporal. See docs/fleet.md."""

from cowo._public import publish
from cowo.temporal._errors import (
    FleetUnavailable,
    NoWorker,
    PayloadTooLarge,
    TurnInterrupted,
    WorkerLost,
)

__all__ = ["FleetUnavailable", "NoWorker", "PayloadTooLarge", "TurnInterrupted", "WorkerLost"]
publish(__name__)
