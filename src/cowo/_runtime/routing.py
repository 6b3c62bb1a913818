"""The backend that sends work to the local codex server, or to a fleet of remote workers."""

import importlib
from collections.abc import Callable, Mapping

from cowo._backend import (
    FolderQuestion,
    Json,
    Observer,
    Profile,
    RemoteBackend,
    Streams,
    ThreadSpec,
    TurnRequest,
)
from cowo._backend.address import Address
from cowo._codex.backend import CodexBackend


class RoutingBackend(CodexBackend):
    def __init__(self, env: Mapping[str, str], streams: Callable[[], Streams]) -> None:
        super().__init__(env, streams)
        self._fleets: dict[str, RemoteBackend] = {}

    async def profile(self, spec: ThreadSpec) -> Profile:
        if spec.fleet:
            return await self._fleet(spec.fleet).profile(spec)
        return await super().profile(spec)

    async def run_turn(self, request: TurnRequest, observer: Observer) -> None:
        if request.spec.fleet:
            await self._fleet(request.spec.fleet).run_turn(request, observer)
        else:
            await super().run_turn(request, observer)

    async def folder_report(self, question: FolderQuestion, host: str | None) -> Json:
        assert question.spec.fleet
        return await self._fleet(question.spec.fleet).folder_report(question, host)

    async def steer(self, conversation: str, text: str) -> bool:
        for fleet in list(self._fleets.values()):
            if await fleet.steer(conversation, text):
                return True
        return await super().steer(conversation, text)

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        await super().release(conversation, keep_bookmarks=keep_bookmarks)
        for fleet in list(self._fleets.values()):
            await fleet.release(conversation, keep_bookmarks=keep_bookmarks)

    async def aclose(self) -> None:
        await super().aclose()
        for fleet in list(self._fleets.values()):
            await fleet.aclose()

    def _fleet(self, name: str) -> RemoteBackend:
        if name not in self._fleets:
            # The import is dynamic, since fleets are an optional extra built on this layer.
            fleets = importlib.import_module("cowo.temporal._fleets")
            self._fleets[name] = fleets.backend_for(Address.parse("fleet", name), self._env)
        return self._fleets[name]
