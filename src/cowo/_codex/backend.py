"""The backend that runs agents' turns on a local codex app-server.

A turn is a prompt and all the work up to its answer. A conversation is an agent's history, and a
thread is the object in codex that holds it. A `Profile` says which model and provider a thread
would use, as worked out from the agent's options and codex's config.
"""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from cowo._backend import CommandOutput, Json, Observer, Profile, Streams, ThreadSpec, TurnRequest
from cowo._codex import commands, obstacles
from cowo._codex.app_server.server import Server
from cowo._codex.config import advice, known_secrets, project_docs, settings
from cowo._codex.sandbox import permissions
from cowo._codex.thread_setup import params, routes, services
from cowo._codex.thread_setup.pool import ServerPool
from cowo._codex.thread_setup.threads import Threads
from cowo._codex.turns import preamble
from cowo._codex.turns.turn import TurnRunner
from cowo._errors import AgentError, AuthError, NoAnswer, RequestRejected, ServerDied

_PROFILE_TRIES = 3


class _CachedProfile(NamedTuple):
    """The latest profile, which is valid for the same spec and environment until it expires."""

    spec: ThreadSpec
    env: Mapping[str, str]
    expires: float
    profile: Profile


class CodexBackend:
    def __init__(
        self, env: Mapping[str, str] = os.environ, streams: Callable[[], Streams] = Streams
    ) -> None:
        self._env = env
        self.pool = ServerPool(env, streams)
        self._conversations: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._last_profile: _CachedProfile | None = None

    async def server(self) -> Server:
        async with self.pool.using() as threads:
            return threads.server

    async def profile(self, spec: ThreadSpec) -> Profile:
        for _ in range(_PROFILE_TRIES - 1):
            with contextlib.suppress(ServerDied):
                return await self._profile(spec)
        return await self._profile(spec)

    def known_profile(self, spec: ThreadSpec) -> Profile | None:
        """Return the cached profile for `spec` without asking codex, or None if there is none."""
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
    ) -> CommandOutput:
        return await commands.run(await self.server(), spec, command, timeout, cwd)

    async def steer(self, conversation: str, text: str) -> bool:
        """Add a user message to a running turn, and return True if codex accepted it."""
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
        """Return the lock that keeps a conversation to one turn at a time.

        A cancelled caller normally waits for its turn to stop, but a second cancellation ends that
        wait. The turn goes on stopping in a task of its own, which holds this lock, so the caller's
        next turn cannot overlap it.
        """
        return self._conversations.setdefault(conversation, asyncio.Lock())

    async def _run_turn(self, threads: Threads, request: TurnRequest, observer: Observer) -> None:
        settings.check_effort(request)
        server = threads.server
        watch = obstacles.CommandWatch(observer)
        await routes.require_temperature(server, request.spec, request.effort)
        skipped_before = len(server.skipped_config)
        write_preamble = functools.partial(preamble.write, threads, request, observer)
        thread = await threads.for_turn(request, write_preamble)
        # Codex rereads its config and rules for each new thread, and skips them if they are
        # invalid.
        if skipped := server.skipped_config[skipped_before:]:
            await threads.release(request.conversation)
            raise advice.config_failure(skipped[0])
        await obstacles.require_sandbox(server, request.spec)
        try:
            await TurnRunner(threads, thread, request, watch).run()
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
            server = threads.server
            env = self.pool.env.usable()
            config = await server.config(spec.cwd)
            expires = server.configs_expire
            profile = await _profile_of(spec, server, config)
            self._last_profile = _CachedProfile(spec, env, expires, profile)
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
    # The identity is hashed into the keys of saved results. Codex's default model is left out of
    # it, or an upgrade that changes the default would make every run pay again.
    identity = {"model": model, "provider": provider}
    in_force = await server.config_for(spec)
    if await permissions.is_read_only_by_config(spec, in_force, server.env):
        identity["sandbox"] = "read-only"
    model = await services.model_name(server, spec) or await server.model(spec)
    await services.require_tier(server, spec, model)
    if provider == "openai" and not await server.knows_model(model):
        advice.warn_of_unknown_model(model)
    output_limit = await routes.strict_output_limit(server, spec)
    return Profile(model, identity, name, project_docs.file_names(in_force), output_limit)
