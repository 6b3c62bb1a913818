"""Starting, rebuilding, forking and freeing the codex threads on one server.

A *conversation* is an agent's history, and a *thread* is the object in codex that holds it for a
while. To *rebuild* is to start a new thread and inject a saved history into it. A *fork* is a copy
that codex makes of a thread, and shares that thread's prompt cache. A *bookmark* records the end of
a turn, from which a fork can start.
"""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from cowo._backend import Json, ThreadSpec, TurnRequest
from cowo._codex.app_server.server import Server
from cowo._codex.config import providers
from cowo._codex.protocol import items
from cowo._codex.protocol.server_log import ServerLog
from cowo._codex.thread_setup import params
from cowo._codex.thread_setup.history import read_images, with_project_docs
from cowo._codex.thread_setup.output_limit import OutputLimit
from cowo._codex.thread_setup.tool_specs import dynamic_tool, mcp_schemas
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import AgentError, InvalidArgument, RequestRejected
from cowo._gateway.route import Route
from cowo._text import digest


@dataclass(slots=True)
class Thread:
    id: str
    model: str
    log: ServerLog
    stored: bool = False
    """True if codex saves the thread in its home, which forking needs. Releasing deletes it."""
    forked: bool = False
    """True for a fork. Codex sends no raw events for one, so its history is read from others."""
    loaded: bool = True
    outdated: bool = False
    """True if the thread must be rebuilt, as its history has something that must not be resent."""
    totals: Json | None = None
    """Codex's running token count, to tell a new report from a repeated one."""
    tier: str | None = None
    """The service tier that codex sends, or None if the model lacks the tier that was asked for."""
    response_id: str | None = None
    """The id of the latest response, as reported by a hook. A fork has no other source for it."""
    effort: str | None = None
    turn: str | None = None
    cut_off: bool = True
    """True if the history may end in an aborted call, after an interrupt or a rebuild."""
    subagents: set[str] = field(default_factory=set)
    """The ids of the sub-agents' threads, which are freed with this one."""
    images: dict[str, Json] = field(default_factory=dict)
    """The images of a fork's current turn, by path. Codex reports only the paths."""
    project_docs: str = ""
    """The text of AGENTS.md if cowo sends it on this thread, or "" if that is left to codex."""
    route: Route | None = None
    """The thread's route through cowo's local HTTP gateway, or None if it does not use that."""
    strict: bool = False
    """True if the thread was set up for a strict spending cap, which may have decided its route."""
    output_limit: OutputLimit = field(default_factory=OutputLimit)


Prepare = Callable[[Thread], Awaitable[None]]
"""A function that is called on a new thread before any history is injected into it."""


class Threads:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._log = server.connection.process.log
        self.by_conversation: dict[str, Thread] = {}
        self._stored: set[str] = set()
        self._rebuilt_sources: dict[str, Thread] = {}
        self._rebuilding: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def for_turn(self, request: TurnRequest, prepare: Prepare) -> Thread:
        thread = await self._thread_for(request, prepare)
        if thread.forked and request.images:
            try:
                thread.images = await in_thread(read_images, request.images)
            except OSError as error:
                raise InvalidArgument(f"images: {error}") from None
        return thread

    async def _thread_for(self, request: TurnRequest, prepare: Prepare) -> Thread:
        thread = self.by_conversation.get(request.conversation)
        is_usable = (
            thread
            and thread.loaded
            and not thread.outdated
            and thread.strict == request.spec.strict
        )
        if thread and is_usable and not _needs_effort_reset(thread.effort, request):
            return thread
        await self._free(request.conversation)

        spec = request.spec
        server = self.server
        provider = await server.provider(spec)
        providers.require_credential(provider, server.credential, server.env)
        scratch = await server.scratch.folder_for(request.conversation, spec)
        settings = await params.thread_params(server, spec, scratch)

        thread = await self._fork(request, settings, prepare)
        if thread is None:
            thread = await self._start(request, settings, prepare, stored=request.forkable)
        thread.strict = spec.strict
        self.by_conversation[request.conversation] = thread
        return thread

    def bookmark(self, thread: Thread, spec: ThreadSpec) -> Json | None:
        if not thread.stored:
            return None
        return {
            "thread": thread.id,
            "turn": thread.turn,
            "totals": thread.totals,
            "effort": thread.effort,
            "docs": thread.project_docs and digest(thread.project_docs),
            "shape": _inherited_settings(spec),
        }

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        await self._free(conversation, keep_bookmarks=keep_bookmarks)
        await self.server.scratch.discard(conversation)

    async def _free(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        thread = self.by_conversation.get(conversation)
        if thread is None:
            return
        if not (keep_bookmarks and thread.stored):
            del self.by_conversation[conversation]
        await self._unload(thread)
        if not keep_bookmarks:
            await self._delete(thread.id)

    async def delete_leftovers(self, owner: "Threads") -> None:
        """Delete the threads that `owner` has stored in codex's home. Its server may have died."""
        async with anyio.create_task_group() as deletions:
            for thread_id in owner._stored:
                deletions.start_soon(self._clean_up, "thread/delete", thread_id)

    async def aclose(self) -> None:
        await self.delete_leftovers(self)
        await self.server.connection.aclose()
        await self.server.gateway.aclose()

    async def _start(
        self, request: TurnRequest, settings: params.ThreadParams, prepare: Prepare, *, stored: bool
    ) -> Thread:
        with_docs = with_project_docs(request, settings.project_docs)
        shared = settings.shared if with_docs is None else settings.without_search()
        if request.history or request.spec.mcp:
            shared = _without_interrupt_message(shared)
        started = await self.server.request(
            "thread/start",
            {
                **shared,
                "ephemeral": not stored,
                # Raw events are the only source of a history from which a thread can be rebuilt.
                "experimentalRawEvents": True,
                "dynamicTools": list(map(dynamic_tool, request.spec.tools)),
            },
        )
        thread = self._thread_from(started)
        thread.stored = stored
        thread.project_docs = "" if with_docs is None else settings.project_docs
        if stored:
            self._stored.add(thread.id)
        try:
            history = await mcp_schemas(self.server.request, thread.id, request.spec.mcp)
            history += [item for item in with_docs or request.history if item != items.UNMETERED]
            if history:
                await prepare(thread)
                injection = {"threadId": thread.id, "items": history}
                await self.server.request("thread/inject_items", injection)
        except BaseException:
            await self._unload(thread)
            raise
        return thread

    async def _fork(
        self, request: TurnRequest, settings: params.ThreadParams, prepare: Prepare
    ) -> Thread | None:
        """Return a fork of the request's origin, or None if the thread must be rebuilt instead."""
        origin = request.origin
        needs_raw_events = request.spec.subagents or items.UNMETERED in request.history
        if origin is None or needs_raw_events:
            return None
        if origin.get("thread") in self._stored:
            same_prefix = origin["shape"] == _inherited_settings(request.spec)
            if not same_prefix or _needs_effort_reset(origin["effort"], request):
                return None
            with contextlib.suppress(RequestRejected):  # The source was released meanwhile.
                source = {"threadId": origin["thread"], "lastTurnId": origin["turn"]}
                inherits_docs = origin["docs"] == digest(settings.project_docs)
                source |= settings.without_search() if inherits_docs else settings.shared
                fork = await self._fork_from(source, origin["totals"])
                fork.project_docs = settings.project_docs if inherits_docs else ""
                return fork

        # The source thread is gone, or its answer came from the journal. It is rebuilt only once,
        # so that all its forks share a prompt cache.
        shape = _inherited_settings(request.spec)
        key = digest(request.history, shape, request.effort, settings.project_docs)
        async with self._rebuilding[key]:
            if key not in self._rebuilt_sources:
                self._rebuilt_sources[key] = await self._start(
                    request, settings, prepare, stored=True
                )
                await self._unload(self._rebuilt_sources[key])
        rebuilt = self._rebuilt_sources[key]
        shared = settings.without_search() if rebuilt.project_docs else settings.shared
        source = _without_interrupt_message(shared) | {"threadId": rebuilt.id}
        fork = await self._fork_from(source, None)
        fork.project_docs = rebuilt.project_docs
        return fork

    async def _fork_from(self, source: Json, totals: Json | None) -> Thread:
        forked = await self.server.request(
            "thread/fork", {**source, "ephemeral": True, "excludeTurns": True}
        )
        thread = self._thread_from(forked)
        thread.forked = True
        thread.totals = totals
        return thread

    def _thread_from(self, reply: Json) -> Thread:
        """Read codex's reply to `thread/start` or `thread/fork`."""
        thread = Thread(reply["thread"]["id"], reply["model"], self._log, tier=reply["serviceTier"])
        if route := self.server.gateway.route_of(reply["modelProvider"]):
            thread.route = route
            thread.output_limit = OutputLimit.on(route)
        return thread

    async def _unload(self, thread: Thread) -> None:
        if thread.loaded:
            thread.loaded = False
            for thread_id in (*thread.subagents, thread.id):
                await self._clean_up("thread/unsubscribe", thread_id)

    async def _delete(self, thread_id: str) -> None:
        if thread_id in self._stored:
            await self._clean_up("thread/delete", thread_id)
            self._stored.discard(thread_id)

    async def _clean_up(self, method: str, thread_id: str) -> None:
        with anyio.CancelScope(shield=True), contextlib.suppress(AgentError):
            await self.server.request(method, {"threadId": thread_id})


def _without_interrupt_message(shared: Json) -> Json:
    """Turn off codex's note to the model about an interrupt, which a rebuild would trigger."""
    return shared | {"config": {**shared["config"], "agents.interrupt_message": False}}


def _needs_effort_reset(effort: str | None, request: TurnRequest) -> bool:
    """Return True if the thread has an effort that this turn must not inherit.

    A turn's effort stays on its thread, and no request can unset it, so a new thread is needed.
    """
    return effort is not None and request.effort is None


def _inherited_settings(spec: ThreadSpec) -> str:
    """Return a digest of the settings that a fork inherits and cannot change."""
    parts = spec.model, spec.provider, spec.instructions, spec.lean, spec.tools, spec.subagents
    return digest(*parts, spec.mcp, spec.config, spec.code_only)
