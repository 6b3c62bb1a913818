"""A JSON-RPC connection to the codex app-server, with one message on each line."""

import asyncio
import contextlib
import itertools
import json
import logging
import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from cowo._backend import Json
from cowo._codex.app_server.process import ServerProcess
from cowo._codex.protocol import faults
from cowo._errors import InvalidArgument, ServerDied

log = logging.getLogger("cowo")

REPLY_TIMEOUT = 300.0
# Codex refuses requests once too many are outstanding. The count is kept for each method, so
# that an interrupt never waits behind threads that are slow to start.
_OUTSTANDING = 8
_OVERLOAD_TRIES = 5
_STARTS_NOTHING = {"account/login/start", "account/read", "config/read", "initialize", "model/list"}


class Connection:
    def __init__(
        self,
        process: ServerProcess,
        on_message: Callable[[Json], None],
        on_close: Callable[[], None],
    ) -> None:
        self.process = process
        self.alive = True
        self._on_message = on_message
        self._on_close = on_close
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Json | None]] = {}
        self._outstanding: dict[str, anyio.Semaphore] = defaultdict(
            lambda: anyio.Semaphore(_OUTSTANDING)
        )
        self._outbox, self._outgoing = anyio.create_memory_object_stream[bytes](math.inf)
        self._reading = anyio.CancelScope()
        self._io_task = asyncio.create_task(self._run())

    async def request(self, method: str, params: Json) -> Any:
        """Send a request and return its result, retrying while the server is overloaded.

        If the request may start something, its reply is awaited even when the caller is cancelled.
        """
        async with self._outstanding[method]:
            reply = await self._exchange(method, params)
            for tries in range(1, _OVERLOAD_TRIES):
                if not faults.is_overload(reply.get("error", {})):
                    break
                await anyio.sleep(random.uniform(0.02, 0.05) * 2**tries)
                reply = await self._exchange(method, params)
        if "error" in reply:
            raise faults.from_rpc(method, reply["error"])
        return reply.get("result")

    def send(self, message: Json) -> None:
        try:
            # Codex never replies to a line with Infinity or a lone surrogate.
            line = json.dumps(message, ensure_ascii=False, allow_nan=False).encode()
        except ValueError as error:
            raise InvalidArgument(f"codex cannot be sent this: {error}") from None
        if self.alive:
            self._outbox.send_nowait(line + b"\n")

    def death(self) -> ServerDied:
        return ServerDied(f"the codex app-server ended with {self.process.describe_exit()}")

    async def aclose(self) -> None:
        self._reading.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._io_task)

    async def _exchange(self, method: str, params: Json) -> Json:
        number = next(self._ids)
        self.send({"id": number, "method": method, "params": params})
        reply = None
        if self.alive:
            self._replies[number] = asyncio.Future()
            try:
                with anyio.move_on_after(REPLY_TIMEOUT, shield=method not in _STARTS_NOTHING):
                    reply = await self._replies[number]
            finally:
                del self._replies[number]
        if reply is not None:
            return reply
        if self.alive:
            log.warning("The codex app-server does not reply to %s; ending it", method)
        await self.aclose()
        raise self.death()

    async def _run(self) -> None:
        try:
            async with anyio.create_task_group() as pipes:
                pipes.start_soon(self._write)
                pipes.start_soon(self.process.log.follow)
                pipes.start_soon(self.process.sweep)
                with self._reading:
                    await self._read()
                self.alive = False
                pipes.start_soon(self._discard_output)
                await self.process.stop()
                pipes.cancel_scope.cancel()
        finally:
            self.alive = False
            self._outbox.close()
            self._outgoing.close()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_result(None)
            self._on_close()

    async def _write(self) -> None:
        with contextlib.suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for line in self._outgoing:
                await self.process.stdin.send(line)

    async def _read(self) -> None:
        lines = BufferedByteReceiveStream(self.process.stdout)
        with contextlib.suppress(anyio.IncompleteRead):
            while True:
                line = await lines.receive_until(b"\n", sys.maxsize)
                try:
                    self._dispatch(json.loads(line))
                except Exception:
                    # One odd message must not end a thousand turns.
                    log.exception("Ignored a message from codex: %.200r", line)

    async def _discard_output(self) -> None:
        """Keep reading stdout, because a server that is blocked on a full pipe cannot shut down."""
        with contextlib.suppress(anyio.ClosedResourceError):
            async for _ in self.process.stdout:
                pass

    def _dispatch(self, message: Json) -> None:
        if "method" in message:
            self._on_message(message)
        elif (reply := self._replies.get(message["id"])) and not reply.done():
            reply.set_result(message)
