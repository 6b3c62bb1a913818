"""Reading the app-server's stderr, on which codex is asked to log each event from a provider.

Codex's notifications leave out a response's own status, a model's refusal, a compaction's summary
and the code of most errors. These appear only in the log. Codex logs an event before it acts on it,
so the event can always be read by the time that a notification about it arrives.
"""

import contextlib
import json
import os
import re

import anyio

from cowo._codex.protocol.responses import Responses

VARIABLES = {
    "RUST_LOG": "error,codex_api::sse::responses=trace,"
    "codex_otel.trace_safe[{attempt}]=info,codex_http_client::client[{is_connect}]=debug,"
    "tungstenite::protocol=trace,tungstenite::protocol::frame=off",
    "LOG_FORMAT": "json",  # JSON keeps each entry on one line, whatever text it quotes.
}
_EVENT_PREFIXES = "SSE event: ", "Received message "
_TRACE = re.compile(rb'\{"timestamp":"[^"]*","level":"(TRACE|DEBUG|INFO)"')
_WANTED = re.compile(rb'\\"(response\.(completed|failed|output_item\.done)|error)\\"[,} \\]')
_EVENT_TYPE_ENDS_BY = 180
_READ_BYTES = 1 << 16
_PAUSE_SECONDS = 0.005
_TAIL_CHARS = 2000


class ServerLog:
    def __init__(self) -> None:
        self._reader, writer = os.pipe()
        os.set_blocking(self._reader, False)
        self.writer = os.fdopen(writer, "wb", buffering=0)
        """The pipe's write end, which the caller gives to the server and then closes."""
        self._open = True
        self._unfinished = bytearray()
        self._tail = ""
        self._responses = Responses()

    def responses(self) -> Responses:
        self._read()
        return self._responses

    def tail(self) -> str:
        """Return the end of the server's error output, without the trace entries."""
        self._read()
        rest = b"" if _TRACE.match(self._unfinished) else self._unfinished
        return (self._tail + rest.decode(errors="replace"))[-_TAIL_CHARS:].strip()

    async def follow(self) -> None:
        """Keep the pipe from filling, which would block the server."""
        try:
            while self._open:
                await anyio.wait_readable(self._reader)
                if self._read() < _READ_BYTES // 8:
                    # Without a pause, each streamed token would wake the event loop.
                    await anyio.sleep(_PAUSE_SECONDS)
        finally:
            self.close()

    def close(self) -> None:
        self._read()
        self._open = False
        os.close(self._reader)

    def _read(self) -> int:
        """Process all that the server has written so far, and return the number of bytes read."""
        total = 0
        data = b""
        with contextlib.suppress(BlockingIOError):
            while self._open and (not total or len(data) == _READ_BYTES):
                data = os.read(self._reader, _READ_BYTES)
                self._open = bool(data)
                total = total + len(data)
                self._unfinished += data
        *lines, self._unfinished = self._unfinished.split(b"\n")
        for line in lines:
            self._take(line)
        return total

    def _take(self, line: bytearray) -> None:
        if line.find(b'.delta\\"', 0, _EVENT_TYPE_ENDS_BY) > 0:
            return  # Nearly every line is a streamed delta, so this cheap test comes first.
        if not _TRACE.match(line):
            said = _message(line) or line.decode(errors="replace")
            self._tail = f"{self._tail}{said}\n"[-_TAIL_CHARS:]
        elif b'"is_connect":true' in line or b'"error.message":"error sending' in line:
            self._responses.add_failed_try(json.loads(line)["fields"])
        elif _WANTED.search(line) and (said := _message(line)).startswith(_EVENT_PREFIXES):
            # A provider may send anything. Codex also skips the events that it cannot parse.
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                self._responses.add(json.loads(said[said.index("{") :]))


def _message(line: bytearray) -> str:
    try:
        return " ".join(str(v) for k, v in json.loads(line)["fields"].items() if "log." not in k)
    except (ValueError, LookupError, TypeError):
        return ""
