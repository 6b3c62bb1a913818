"""The scripted model's WebSocket transport for OpenAI's Responses API.

Requests come one at a time. Each may name the previous response, and send only the new input.
"""

import json
import socket
import time
from collections import deque
from collections.abc import Iterable

import wsproto
from wsproto import events as frames

from cowo._backend import Json
from cowo.testing._replies import Fault
from cowo.testing._requests import Request
from cowo.testing._service import Service, is_readable

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
# This exceeds the size of a TLS record, so no data stays buffered where `poll` cannot see it.
_READ_BYTES = 1 << 16


class WebSocket:
    def __init__(
        self, connection: socket.socket, headers: dict[str, str], service: Service
    ) -> None:
        self._connection = connection
        self._headers = headers
        self._service = service
        self._protocol = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        self._open = True
        self._fragments: list[str] = []
        self._received: deque[str] = deque()
        self._responding = False
        self._context: list[Json] = []
        """The input and output of the latest response. OpenAI likewise keeps only the latest."""
        self._context_size = 0
        self._context_id: str | None = None

    def serve(self, path: str) -> None:
        headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        self._protocol.initiate_upgrade_connection(headers, path)
        self._send(frames.AcceptConnection())
        while self._open and not self._responding:
            if self._received:
                self._take(self._received.popleft())
            else:
                self._read()

    def fail(self, fault: Fault) -> None:
        error = {"type": "error", "status": fault.status, "headers": fault.headers}
        self.stream([error | fault.body])

    def begin_stream(self, headers: dict[str, str]) -> None:
        """Do nothing, because a WebSocket has no headers for each response."""

    def stream(self, events: Iterable[Json]) -> None:
        for event in events:
            if event["type"] == "response.output_item.done":
                self._context.append(event["item"])
                self._context_size += len(json.dumps(event["item"]))
            elif event["type"] == "response.completed":
                self._context_id = event["response"].get("id")
            self._responding &= event["type"] not in _LAST_EVENTS
            self._send(frames.TextMessage(json.dumps(event)))

    def hangs_up_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._open and is_readable(self._connection, deadline - time.monotonic()):
            self._read()
        return not self._open

    def _take(self, text: str) -> None:
        body = json.loads(text)
        if body["type"] != "response.create":
            return
        self._responding = True
        previous = body.get("previous_response_id")
        kept = self._context_id
        self._context_id = None
        if previous is None:
            self._context = []
            self._context_size = len(text)
        elif previous == kept:
            self._context_size += len(json.dumps(body["input"]))
        else:
            error = {"code": "previous_response_not_found"}
            self.fail(Fault(400, f"no response {previous} is kept", error))
            return
        self._context += body["input"]
        whole = body | {"input": list(self._context)}
        self._service.serve(Request(whole, self._headers, self._context_size, "websocket"), self)

    def _read(self) -> None:
        self._protocol.receive_data(self._connection.recv(_READ_BYTES) or None)
        for event in self._protocol.events():
            match event:
                case frames.TextMessage():
                    self._fragments.append(event.data)
                    if event.message_finished:
                        self._received.append("".join(self._fragments))
                        self._fragments.clear()
                case frames.Ping():
                    self._send(event.response())
                case frames.CloseConnection():
                    self._open = False

    def _send(self, event: frames.Event) -> None:
        self._connection.sendall(self._protocol.send(event))
