"""The entry point that the runtime imports when an agent is to run on a fleet of workers."""

from collections.abc import Mapping

from cowo._backend import RemoteBackend
from cowo._backend.address import Address
from cowo.temporal._errors import require_extra


def backend_for(address: Address, env: Mapping[str, str]) -> RemoteBackend:
    require_extra()
    from cowo.temporal._fleet import FleetBackend

    return FleetBackend(address, env)
