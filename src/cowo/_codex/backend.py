"""The backend that runs every turn on one local app-server, and replaces it if it dies."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

import anyio

from cowo._backend import Observer, Profile, Streams, ThreadSpec, TurnRequest
from cowo._codex import params, providers
from cowo._codex.server import Server
from cowo._codex.threads import Threads
from cowo._codex.turn import Turn
from cowo._errors import AgentError, AuthError, CodexUnavailable, ServerDied

_PROFILE_TRIES = 3
_RESTART_PAUSE_SECONDS = 5


class CodexBackend:
    def __init__(
        self, env: Mapping[str, str] = os.environ, streams: Callable[[], Streams] = Streams
    ) -> None:
        self._env = env
        self._streams = streams
        self._threads: Threads | None = None
        self._starting = anyio.Lock(fast_acquire=True)
        self._conversations: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._closed = False
        self._turns = 0
        self._failed_start: tuple[float, CodexUnavailable] | None = None
        self._credential_is_stale = False

    async def server(self) -> Server:
        return (await self._connect()).server

    async def profile(self, spec: ThreadSpec) -> Profile:
        for _ in range(_PROFILE_TRIES - 1):
            with contextlib.suppress(ServerDied):
                return await self._profile(spec)
        return await self._profile(spec)

    async def run_turn(self, request: TurnRequest, observer: Observer) -> None:
        async with self._lock_for(request.conversation):
            threads = await self._connect()
            self._turns += 1
            try:
                thread = await threads.for_turn(request)
                await Turn(threads, thread, request, observer).run()
            except AuthError:
                self._credential_is_stale = True
                raise
            finally:
                self._turns -= 1

    async def steer(self, conversation: str, text: str) -> bool:
        threads = self._threads
        if threads is None or (thread := threads.by_conversation.get(conversation)) is None:
            return False
        message = {
            "threadId": thread.id,
            "expectedTurnId": thread.turn,
            "input": [{"type": "text", "text": text}],
        }
        try:
            await threads.server.request("turn/steer", message)
        except AgentError:
            return False
        return True

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        async with self._lock_for(conversation):
            if self._threads:
                await self._threads.release(conversation, keep_bookmarks=keep_bookmarks)

    async def aclose(self) -> None:
        self._closed = True
        async with self._starting:
            if self._threads:
                await self._threads.aclose()

    def _lock_for(self, conversation: str) -> asyncio.Lock:
        """Needed because a caller that is cancelled twice returns before its turn has ended."""
        return self._conversations.setdefault(conversation, asyncio.Lock())

    async def _profile(self, spec: ThreadSpec) -> Profile:
        # A long-lived program may have signed in since the last try.
        server = (await self._connect(renew=self._credential_is_stale and not self._turns)).server
        config = await server.config(spec.cwd)
        params.mcp_servers(spec, config)
        model = spec.model or spec.config.get("model") or config.get("model")
        # Codex's own default model is left out, or an upgrade would make every run pay again.
        provider = providers.choose(spec, config, server.env)
        name = provider if isinstance(provider, str) else provider.base_url
        identity = {"model": model, "provider": provider}
        return Profile(model or await server.default_model(), identity, name)

    async def _connect(self, *, renew: bool = False) -> Threads:
        async with self._starting:
            if self._closed:
                raise CodexUnavailable("cowo is shutting down")
            if self._threads and renew and self._credential_is_stale:
                self._credential_is_stale = False
                await self._threads.aclose()
            if self._threads is None or not self._threads.server.connection.alive:
                dead = self._threads
                self._threads = Threads(await self._start())
                if dead:
                    await self._threads.delete_leftovers(dead)
            return self._threads

    async def _start(self) -> Server:
        # A thousand queued agents must not each try a binary that has just failed.
        if self._failed_start and anyio.current_time() < self._failed_start[0]:
            raise self._failed_start[1].for_agent(None)
        try:
            return await Server.start(dict(self._env), self._streams())
        except CodexUnavailable as error:
            self._failed_start = anyio.current_time() + _RESTART_PAUSE_SECONDS, error
            raise
