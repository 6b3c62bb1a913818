"""The backend that runs turns on a local app-server."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from cowo._backend import CommandResult, Json, Observer, Profile, Streams, ThreadSpec, TurnRequest
from cowo._codex import (
    advice,
    commands,
    known_secrets,
    obstacles,
    params,
    permissions,
    preamble,
    project_docs,
    routes,
    services,
    settings,
)
from cowo._codex.pool import Pool
from cowo._codex.server import Server
from cowo._codex.threads import Threads
from cowo._codex.turn import Turn
from cowo._errors import AgentError, AuthError, NoAnswer, RequestRejected, ServerDied

_PROFILE_TRIES = 3


class _Known(NamedTuple):
    spec: ThreadSpec
    env: Mapping[str, str]
    expires: float
    profile: Profile


class CodexBackend:
    def __init__(
        self, env: Mapping[str, str] = os.environ, streams: Callable[[], Streams] = Streams
    ) -> None:
        self._env = env
        self.pool = Pool(env, streams)
        self._conversations: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._last_profile: _Known | None = None

    async def server(self) -> Server:
        async with self.pool.using() as threads:
            return threads.server

    async def profile(self, spec: ThreadSpec) -> Profile:
        for _ in range(_PROFILE_TRIES - 1):
            with contextlib.suppress(ServerDied):
                return await self._profile(spec)
        return await self._profile(spec)

    def known_profile(self, spec: ThreadSpec) -> Profile | None:
        if (last := self._last_profile) and last.spec == spec and time.monotonic() < last.expires:
            return last.profile if last.env is self.pool.env.usable() else None
        return None

    async def run_turn(self, request: TurnRequest, observer: Observer) -> None:
        async with self._lock_for(request.conversation), self.pool.using(request.spec) as threads:
            for other in self.pool.running:
                if other is not threads:
                    await other.release(request.conversation)
            try:
                await self._run_turn(threads, request, observer)
            except AuthError:
                self.pool.note_refused_credential(threads)
                raise
            except RequestRejected as error:
                raise advice.explained(error) from None

    async def run_command(
        self,
        spec: ThreadSpec,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        cwd: str | None = None,
    ) -> CommandResult:
        return await commands.run(await self.server(), spec, command, timeout, cwd)

    async def steer(self, conversation: str, text: str) -> bool:
        for threads in self.pool.running:
            if thread := threads.by_conversation.get(conversation):
                message = {
                    "threadId": thread.id,
                    "expectedTurnId": thread.turn,
                    "input": [{"type": "text", "text": text}],
                }
                with contextlib.suppress(AgentError):
                    await threads.server.request("turn/steer", message)
                    return True
        return False

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        async with self._lock_for(conversation):
            for threads in self.pool.running:
                await threads.release(conversation, keep_bookmarks=keep_bookmarks)

    async def aclose(self) -> None:
        await self.pool.aclose()

    def _lock_for(self, conversation: str) -> asyncio.Lock:
        """Needed because a caller that is cancelled twice returns before its turn has ended."""
        return self._conversations.setdefault(conversation, asyncio.Lock())

    async def _run_turn(self, threads: Threads, request: TurnRequest, observer: Observer) -> None:
        settings.check_effort(request)
        server, watch = threads.server, obstacles.CommandWatch(observer)
        await routes.require_temperature(server, request.spec, request.effort)
        skipped_before = len(server.skipped_config)
        write_preamble = functools.partial(preamble.write, threads, request, observer)
        thread = await threads.for_turn(request, write_preamble)
        if skipped := server.skipped_config[skipped_before:]:  # A thread reads the rules anew.
            await threads.release(request.conversation)
            raise advice.config_failure(skipped[0])
        await obstacles.require_sandbox(server, request.spec)
        try:
            await Turn(threads, thread, request, watch).run()
        except NoAnswer:
            if reason := server.hook_objections.get(thread.id):
                raise RequestRejected(f"a codex hook stopped the turn: {reason}") from None
            raise
        finally:
            server.hook_objections.pop(thread.id, None)
            if watch.held:
                with anyio.CancelScope(shield=True):
                    await obstacles.require_commands_to_start(server, request.spec)
                observer.notice(watch.held)

    async def _profile(self, spec: ThreadSpec) -> Profile:
        async with self.pool.using(spec) as threads:
            server, env = threads.server, self.pool.env.usable()
            config, expires = await server.config(spec.cwd), server.configs_expire
            profile = await _profile_of(spec, server, config)
            self._last_profile = _Known(spec, env, expires, profile)
            return profile


async def _profile_of(spec: ThreadSpec, server: Server, config: Json) -> Profile:
    for given in (settings.nested(spec.config), {"mcp_servers": spec.mcp}):
        known_secrets.learn_config(given, server.env)
    if spec.config:
        settings.check(spec, await server.setting_names(spec.cwd))
    params.mcp_servers(spec, config)
    model = spec.model or spec.config.get("model") or config.get("model")
    provider = await server.provider(spec)
    name = provider if isinstance(provider, str) else provider.base_url
    # Codex's own default model is left out, or an upgrade would make every run pay again.
    identity = {"model": model, "provider": provider}
    if await permissions.is_read_only_by_config(spec, config, server.env):
        identity["sandbox"] = "read-only"
    model = await services.model_name(server, spec) or await server.model(spec)
    await services.require_tier(server, spec, model)
    if provider == "openai" and not await server.knows_model(model):
        advice.warn_of_unknown_model(model)
    output_limit = await routes.strict_output_limit(server, spec)
    set_here = {key: it for key, it in (config | spec.config).items() if it is not None}
    return Profile(model, identity, name, project_docs.file_names(set_here), output_limit)
