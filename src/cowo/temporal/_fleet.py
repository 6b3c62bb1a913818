"""The backend that sends each turn to a fleet: worker machines that take work from Temporal.

A *turn* is one prompt to an agent and all the work up to its answer. A *conversation* is an agent's
series of turns, and a `ThreadSpec` holds the settings that they share. A conversation's turns go to
the same worker where possible, through that worker's own queue, its *inbox*. *Patience* is the
number of seconds to wait for a worker or for Temporal before giving up.
"""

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
from cowo._codex.protocol.items import is_call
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
_FOR_EVER = 1e9  # This stands in for an infinite timeout, which JSON cannot express.


class FleetBackend:
    def __init__(self, address: Address, env: Mapping[str, str]) -> None:
        self._address = address
        self._env = env
        self._patience = settings.fleet_patience(env)
        self._link: Link | None = None
        self._asking = anyio.Lock(fast_acquire=True)
        self._models: dict[str, tuple[str, str, int | None]] = {}
        """The model, provider and strict output limit that a worker reported, by the spec's digest.
        """
        self._answered_at = -math.inf
        self._failed: tuple[float, FleetUnavailable] | None = None
        self._threads: dict[str, tuple[str, str]] = {}
        """Each conversation's worker, and the id by which that worker knows the conversation."""
        self._gone: set[str] = set()
        self._releasing = 0
        self._reports: dict[object, tuple[float, Json | None]] = {}
        """The time and content of the latest answer to each question about a folder."""
        self._reporting: dict[object, anyio.Lock] = defaultdict(anyio.Lock)

    async def profile(self, spec: ThreadSpec) -> Profile:
        sent = dataclasses.replace(await _spec_for_worker(spec), instructions=None)
        if (key := digest(sent)) not in self._models:
            async with self._asking:
                if key not in self._models:
                    self._models[key] = await self._ask_any_worker(sent)
        # The identity decides whether a recorded answer can be reused, so it leaves out the
        # workers' default model and provider. Workers may differ, and a resume would otherwise pay
        # again whenever another worker happened to reply first.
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
        raise NoWorker(
            f"no worker on the queue {self._address.queue!r} reported the state of its folder"
        )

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
        """Ask a queue's worker about its folder, and return its report, or None if none replied.

        A resume asks the same question for many agents, so a recent reply is reused. A particular
        worker that did not reply is not asked again.
        """
        assert self._link, "profile() connects, and is called before any question"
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
            # A turn from before a resume left this thread behind, under the conversation's old id.
            await self.release(request.conversation)
        request = dataclasses.replace(
            request,
            spec=await _spec_for_worker(request.spec),
            idle_timeout=min(request.idle_timeout, _FOR_EVER),
        )
        while True:
            if request.host in self._gone:
                if request.spec.can_write and any(map(is_call, request.history)):
                    # The agent may have edited files that exist only on the lost worker, so the
                    # turn must not quietly move to another.
                    observer.notice(Acting())
                    raise WorkerLost(f"its worker, {request.host}, has gone")
                request = dataclasses.replace(request, host=None)
            if await self._run_to_end(request, observer, f"{wire.TURN}-{uuid.uuid4().hex}"):
                return
            if request.host:
                self._gone.add(request.host)

    async def _run_to_end(self, request: TurnRequest, observer: Observer, turn_id: str) -> bool:
        """Run a turn. Return False if no worker began it, so that nothing was spent or done."""
        assert self._link, "profile() connects, and is called before any turn"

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
        """Return the model, provider and strict output limit for `spec`. For None, just ping."""
        # A recent failure is raised again at once, so that each queued agent does not wait for it.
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
    """Return the spec to send to a worker.

    A `cwd` inside this project becomes relative, and the worker resolves it against its own root.
    """
    cwd = Path(spec.cwd)
    root = await in_thread(project_root)
    if spec.lean:  # A lean agent has no shell or file tools, so its folder does not matter.
        cwd = root
    folder = cwd.relative_to(root) if cwd.is_relative_to(root) else cwd
    return dataclasses.replace(spec, cwd=str(folder), fleet=None)
