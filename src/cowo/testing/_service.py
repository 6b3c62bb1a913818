"""The interfaces between the scripted model and its two transports, HTTP and WebSocket."""

import select
import socket
from collections.abc import Iterable
from typing import Protocol

from cowo._backend import Json
from cowo.testing._replies import Fault
from cowo.testing._requests import Request


class Channel(Protocol):
    """The connection on which one request from codex is answered.

    If the stream ends without a final event, the connection is closed.
    """

    def fail(self, fault: Fault) -> None: ...

    def begin_stream(self, headers: dict[str, str]) -> None: ...

    def stream(self, events: Iterable[Json]) -> None: ...

    def hangs_up_within(self, seconds: float) -> bool: ...


class Service(Protocol):
    def serve(self, request: Request, channel: Channel) -> None:
        """Answer a request to the model, which is a call to the Responses API."""

    def refuse_socket(self) -> Fault | None: ...

    def page(self, path: str) -> Json | Fault:
        """Answer a request to any other endpoint, such as that of the account's usage."""


def is_readable(connection: socket.socket, within_seconds: float) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(max(within_seconds, 0) * 1000))
