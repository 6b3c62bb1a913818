"""The backend that hands each turn to one of a fleet's workers."""

import dataclasses
import math
import uuid
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anyio

from cowo._backend import (
    Acting,
    Begun,
    Checkpoint,
    FolderQuestion,
    HostGone,
    Json,
    Observer,
    Profile,
    Queued,
    ThreadSpec,
    TurnRequest,
)
from cowo._backend.address import Address
from cowo._codex.items import is_call
from cowo._concurrency.sync_calls import in_thread
from cowo._journal.projects import project_root
from cowo._runtime import settings
from cowo._text import digest
from cowo.temporal import _wire as wire
from cowo.temporal._errors import FleetUnavailable, NoWorker, TurnInterrupted, WorkerLost
from cowo.temporal._link import Link, connect
from cowo.temporal._remote_turn import RemoteTurn

_FIRST_ANSWER_SECONDS = 10
_FAILURE_CACHE_SECONDS = 5
_LAST_NOTES_SECONDS = 3
_OWN_WORKER_SECONDS = 5
_REPORT_FRESH_SECONDS = 2
_FOR_EVER = 1e9  # JSON has no infinity.


class FleetBackend:
    def __init__(self, address: Address, env: Mapping[str, str]) -> None:
        self._address = address
        self._env = env
        self._patience = settings.fleet_patience(env)
        self._link: Link | None = None
        self._asking = anyio.Lock(fast_acquire=True)
        self._models: dict[str, tuple[str, str, int | None]] = {}
        """Each spec's model and provider."""
        self._answered_at = -math.inf
        self._failed: tuple[float, FleetUnavailable] | None = None
        self._threads: dict[str, tuple[str, str]] = {}
        """For each conversation, its worker and the id by which that knows it."""
        self._gone: set[str] = set()
        self._releasing = 0
        self._reports: dict[object, tuple[float, Json | None]] = {}
        """The latest answer to each question about a folder, and when it came."""
        self._reporting: dict[object, anyio.Lock] = defaultdict(anyio.Lock)

    async def profile(self, spec: ThreadSpec) -> Profile:
        sent = dataclasses.replace(await _spec_for_worker(spec), instructions=None)
        if (key := digest(sent)) not in self._models:
            async with self._asking:
                if key not in self._models:
                    self._models[key] = await self._ask_any_worker(sent)
        # Not the workers' defaults: whichever answered first would decide what is paid for again.
        identity = {"queue": self._address.queue, "model": spec.model, "provider": spec.provider}
        model, provider, output_limit = self._models[key]
        return Profile(model, identity, provider, strict_output_limit=output_limit)

    async def run_turn(self, request: TurnRequest, observer: Observer) -> None:
        try:
            if request.remote_handle is None:
                observer.notice(Queued())
                await self._place(request, observer)
            elif not await self._run_to_end(request, observer, request.remote_handle["id"]):
                raise TurnInterrupted("no worker has the turn that was under way")
        except WorkerLost:
            observer.notice(HostGone())
            observer.notice(Checkpoint(None))
            raise

    async def folder_report(self, question: FolderQuestion, host: str | None) -> Json:
        question = dataclasses.replace(question, spec=await _spec_for_worker(question.spec))
        if host and host not in self._gone:
            wait = min(self._patience, _OWN_WORKER_SECONDS)
            if report := await self._report(self._address.inbox(host), question, wait):
                return report
        if report := await self._report(self._address.questions, question, self._patience):
            return report
        raise NoWorker(f"no worker on the queue {self._address.queue!r} said how its folder is")

    async def steer(self, conversation: str, text: str) -> bool:
        if self._link is None or conversation not in self._threads:
            return False
        worker, known_as = self._threads[conversation]
        note = wire.Note("steer", known_as, text=text)
        inbox = self._address.inbox(worker)
        return bool(await self._link.ask(inbox, wire.NOTE, note, self._patience))

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        if self._link is None or conversation not in self._threads:
            return
        worker, known_as = self._threads[conversation]
        if not keep_bookmarks:
            del self._threads[conversation]
        self._releasing += 1
        try:
            note = wire.Note("unload" if keep_bookmarks else "release", known_as)
            await self._link.tell(worker, note)
        finally:
            self._releasing -= 1

    async def aclose(self) -> None:
        with anyio.move_on_after(_LAST_NOTES_SECONDS):
            async with anyio.create_task_group() as releases:
                for conversation in list(self._threads):
                    releases.start_soon(self.release, conversation)
            while self._releasing:
                await anyio.sleep(0.005)

    async def _report(self, queue: str, question: FolderQuestion, wait: float) -> Json | None:
        """Ask once for the many calls of a resume. A worker that was silent is not asked again."""
        assert self._link, "a question follows its profile"
        key = queue, question.spec.cwd, question.since
        async with self._reporting[key]:
            came_at, report = self._reports.get(key, (-math.inf, {}))
            is_gone = report is None and queue != self._address.questions
            if not is_gone and anyio.current_time() - came_at > _REPORT_FRESH_SECONDS:
                report = await self._link.ask(queue, wire.FOLDER, question, wait)
                self._reports[key] = anyio.current_time(), report
            return report

    async def _place(self, request: TurnRequest, observer: Observer) -> None:
        """Offer the turn to the conversation's worker, and then to all, until one begins it."""
        thread = self._threads.get(request.conversation)
        if thread and thread[1] != request.conversation:
            await self.release(request.conversation)  # Left by a turn from before a resume.
        request = dataclasses.replace(
            request,
            spec=await _spec_for_worker(request.spec),
            idle_timeout=min(request.idle_timeout, _FOR_EVER),
        )
        while True:
            if request.host in self._gone:
                if request.spec.can_write and any(map(is_call, request.history)):
                    observer.notice(Acting())  # Its edits exist only on that worker.
                    raise WorkerLost(f"its worker, {request.host}, has gone")
                request = dataclasses.replace(request, host=None)
            if await self._run_to_end(request, observer, f"{wire.TURN}-{uuid.uuid4().hex}"):
                return
            if request.host:
                self._gone.add(request.host)

    async def _run_to_end(self, request: TurnRequest, observer: Observer, turn_id: str) -> bool:
        """False if no worker began the turn, so that nothing was spent or done."""
        assert self._link, "a turn follows its profile"

        def begun(report: wire.Report) -> None:
            self._gone.discard(report.worker)
            self._threads[request.conversation] = report.worker, report.conversation
            observer.notice(Begun(report.worker))

        turn = RemoteTurn(self._link, turn_id, observer, begun, self._require_worker)
        try:
            return await turn.run(request)
        except WorkerLost:
            self._gone.add(turn.worker)
            raise

    async def _require_worker(self) -> None:
        async with self._asking:
            if anyio.current_time() - self._answered_at > self._patience:
                await self._ask_any_worker(None)

    async def _ask_any_worker(self, spec: ThreadSpec | None) -> Any:
        """Ask for the model, provider and strict output limit of `spec`, or with none, ping."""
        # A thousand queued agents must not each wait for what has just failed.
        if self._failed and anyio.current_time() < self._failed[0]:
            raise self._failed[1].for_agent(None)
        address = self._address
        wait = self._patience if self._models else min(self._patience, _FIRST_ANSWER_SECONDS)
        try:
            if self._link is None:
                self._link = Link(await connect(address, self._env), address, self._patience)
            if spec:
                answer = await self._link.ask(address.questions, wire.PROFILE, spec, wait)
            else:
                answer = await self._link.ask(address.questions, wire.NOTE, wire.Note("ping"), wait)
            if answer is None:
                raise NoWorker(
                    f"no worker answered on the queue {address.queue!r} in {wait} s; start one "
                    f"with `cowo worker --temporal {address.server} --queue {address.queue}`"
                )
        except FleetUnavailable as error:
            self._failed = anyio.current_time() + _FAILURE_CACHE_SECONDS, error.for_agent(None)
            raise
        self._answered_at = anyio.current_time()
        return answer


async def _spec_for_worker(spec: ThreadSpec) -> ThreadSpec:
    """A folder of this project stands for the same one under a worker's root."""
    cwd, root = Path(spec.cwd), await in_thread(project_root)
    if spec.lean:  # It has no use for a folder.
        cwd = root
    folder = cwd.relative_to(root) if cwd.is_relative_to(root) else cwd
    return dataclasses.replace(spec, cwd=str(folder), fleet=None)
