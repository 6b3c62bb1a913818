"""What the scripted model and its two transports ask of each other."""

import select
import socket
from collections.abc import Iterable
from typing import Protocol

from cowo._backend import Json
from cowo.testing._replies import Fault
from cowo.testing._requests import Request


class Channel(Protocol):
    """The way back to codex for one request. A stream with no last event ends in a hang-up."""

    def fail(self, fault: Fault) -> None: ...

    def begin_stream(self, headers: dict[str, str]) -> None: ...

    def stream(self, events: Iterable[Json]) -> None: ...

    def hangs_up_within(self, seconds: float) -> bool: ...


class Service(Protocol):
    def serve(self, request: Request, channel: Channel) -> None:
        """Answer a request for a response."""

    def refuse_socket(self) -> Fault | None: ...

    def page(self, path: str) -> Json | Fault:
        """Answer a request for anything else."""


def is_readable(connection: socket.socket, within_seconds: float) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(max(within_seconds, 0) * 1000))
