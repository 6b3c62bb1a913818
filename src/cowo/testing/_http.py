"""The scripted model's HTTP server.

Each connection has its own thread, so the test's function that makes the replies may block.
"""

import contextlib
import json
import ssl
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from cowo._backend import Json
from cowo.testing._replies import Fault
from cowo.testing._requests import Request
from cowo.testing._service import Service, is_readable
from cowo.testing._websocket import WebSocket


class Exchange(BaseHTTPRequestHandler):
    server: "ScriptedServer"
    protocol_version = "HTTP/1.1"  # WebSocket clients accept no other version.
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"] or 0)
        if len(body := self.rfile.read(size)) < size:
            return
        if self.path.partition("?")[0].endswith("/responses"):
            self.server.service.serve(Request(json.loads(body), self._headers(), size), self)
        else:
            self._serve_page()

    def do_GET(self) -> None:
        service = self.server.service
        if not self.headers["Upgrade"]:
            self._serve_page()
        elif fault := service.refuse_socket():
            self.fail(fault)
        else:
            self.close_connection = True
            WebSocket(self.connection, self._headers(), service).serve(self.path)

    def fail(self, fault: Fault) -> None:
        self._send_json(fault.status, fault.body, fault.headers)

    def begin_stream(self, headers: dict[str, str]) -> None:
        self._begin(200, {"Content-Type": "text/event-stream", **headers})

    def stream(self, events: Iterable[Json]) -> None:
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def hangs_up_within(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return True if codex closes the connection meanwhile.

        Codex sends nothing after its request, so a socket that becomes readable has been closed.
        """
        return is_readable(self.connection, seconds)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve_page(self) -> None:
        page = self.server.service.page(self.path.partition("?")[0])
        if isinstance(page, Fault):
            self.fail(page)
        else:
            self._send_json(200, page, {})

    def _send_json(self, status: int, body: Json, headers: dict[str, str]) -> None:
        data = json.dumps(body).encode()
        about = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        self._begin(status, about | headers)
        self.wfile.write(data)

    def _headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items()}

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, service: Service, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.service = service
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        # Each TLS handshake happens on its connection's thread, so it cannot block the others.
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
