"""A fleet's worker, which runs agents' turns on one codex server for other processes.

A turn is one prompt to an agent and all the work up to its answer. The worker polls three Temporal
queues: the common queue of new turns, a common queue of quick questions, and its own *inbox*. The
inbox receives the later turns of its conversations, and notes such as acknowledgements
(*receipts*).
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import secrets
import socket
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import anyio
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, GetSystemInfoRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from cowo._backend import FolderQuestion, ThreadSpec, TurnRequest
from cowo._backend.address import Address
from cowo._codex.backend import CodexBackend
from cowo._codex.config import providers
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CowoError, InvalidArgument
from cowo._folders import codex_home, cowo_home
from cowo._reuse.remote import WorkerFolders
from cowo.temporal import _wire as wire
from cowo.temporal._errors import FleetUnavailable
from cowo.temporal._hosted_turn import HostedTurn
from cowo.temporal._link import connect
from cowo.temporal._policy import Policy
from cowo.temporal._threads import HostedThreads

log = logging.getLogger("cowo")

_NO_LIMIT = 100_000
_CONTACT_SECONDS = 5


class FleetWorker:
    client: Client

    def __init__(
        self, address: Address, policy: Policy, concurrency: int, env: Mapping[str, str]
    ) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.policy = policy
        self.slots = anyio.Semaphore(concurrency)
        """The limit on concurrent turns, which covers both the common queue and the inbox."""
        self._backend = CodexBackend(env)
        self.threads = HostedThreads(self._backend)
        self.folders = WorkerFolders([cowo_home(env), codex_home(env)])
        self.turns: dict[str, HostedTurn] = {}
        self._address = address
        self._concurrency = concurrency
        self._env = env
        self._draining = asyncio.Event()
        self._cut_off_at: float | None = None

    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Serve until `drain` or `interrupt` is called and the running turns have ended."""
        try:
            await self._connect()
            await self._require_codex()
            maintenance = asyncio.create_task(self._maintain())
            try:
                await self._poll(on_ready)
            finally:
                maintenance.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._backend.aclose()

    def drain(self) -> None:
        """Take no more turns, hand back those that wait for a slot, and finish the rest."""
        self._draining.set()
        for turn in self.turns.values():
            if not turn.begun:
                turn.stop("its worker is draining")

    def interrupt(self) -> None:
        """Take no more turns, and stop the running ones at once, reporting their work so far."""
        self.drain()
        for turn in self.turns.values():
            turn.abandon("was stopped")

    def cut_off_for(self) -> float:
        return 0 if self._cut_off_at is None else anyio.current_time() - self._cut_off_at

    @activity.defn(name=wire.TURN)
    async def _turn(self, argument: RawValue) -> RawValue:
        if self._draining.is_set():
            return wire.pack(wire.Report(self.name))
        try:
            request = wire.unpack(TurnRequest, argument.payload)
            if request.images:
                raise InvalidArgument("the worker refuses images")
            request = dataclasses.replace(request, spec=self.policy.admit(request.spec))
        except CowoError as error:
            return wire.pack(wire.Report(self.name, failure=wire.PackedError.of(error)))
        turn_id = activity.info().activity_id
        turn = HostedTurn(self, request)
        self.turns[turn_id] = turn
        try:
            return wire.pack(await turn.run())
        finally:
            del self.turns[turn_id]

    @activity.defn(name=wire.PROFILE)
    async def _profile(self, argument: RawValue) -> RawValue:
        try:
            spec = self.policy.admit(wire.unpack(ThreadSpec, argument.payload))
            profile = await self._backend.profile(spec)
            facts = profile.model, profile.provider, profile.strict_output_limit
            return wire.pack(wire.WorkerReply(facts))
        except CowoError as error:
            return wire.pack(wire.WorkerReply(failure=wire.PackedError.of(error)))

    @activity.defn(name=wire.FOLDER)
    async def _folder(self, argument: RawValue) -> RawValue:
        try:
            question = wire.unpack(FolderQuestion, argument.payload)
            folder = await in_thread(self.folders.of, self.policy.admit(question.spec).cwd)
            report = await in_thread(folder.report, question.turn_ids, question.since)
            return wire.pack(wire.WorkerReply(report))
        except CowoError as error:
            return wire.pack(wire.WorkerReply(failure=wire.PackedError.of(error)))

    @activity.defn(name=wire.NOTE)
    async def _note(self, message: RawValue) -> RawValue:
        note = wire.unpack(wire.Note, message.payload)
        turn = self.turns.get(note.subject)
        match note.verb:
            case "receipt" if turn:
                turn.acknowledge(note)
            case "stop" if turn:
                turn.stop("it was cancelled")
            case "release" | "unload":
                await self.threads.release(note.subject, keep_bookmarks=note.verb == "unload")
            case "steer":
                return wire.pack(
                    wire.WorkerReply(await self._backend.steer(note.subject, note.text))
                )
        return wire.pack(wire.WorkerReply(True))

    async def _connect(self) -> None:
        self.client = await connect(self._address, self._env, self.name)
        try:
            request = DescribeNamespaceRequest(namespace=self.client.namespace)
            await self.client.workflow_service.describe_namespace(request, retry=True)
        except RPCError as error:
            raise FleetUnavailable(f"Temporal at {self._address.server}: {error}") from error

    async def _require_codex(self) -> None:
        """Start codex and check its login. A worker with no login would halt its callers' runs."""
        server = await self._backend.server()
        if not self.policy.providers:
            provider = await server.provider(ThreadSpec(str(self.policy.root)))
            providers.require_credential(provider, server.credential, server.env)

    async def _poll(self, on_ready: Callable[[], None]) -> None:
        address = self._address
        for_any = self._note, self._folder
        inbox = self._poller(address.inbox(self.name), _NO_LIMIT, self._turn, *for_any)
        questions = self._poller(address.questions, _NO_LIMIT, self._profile, *for_any)
        common = self._poller(address.queue, self._concurrency, self._turn)
        running = [asyncio.create_task(poller.run()) for poller in (inbox, questions, common)]
        on_ready()
        draining = asyncio.create_task(self._draining.wait())
        await asyncio.wait([*running, draining], return_when=asyncio.FIRST_COMPLETED)
        self.drain()
        await asyncio.gather(questions.shutdown(), common.shutdown())
        # The inbox stays open until the last turn ends, to receive receipts and cancellations.
        while self.turns:
            await anyio.sleep(0.05)
        await inbox.shutdown()
        for outcome in await asyncio.gather(*running, return_exceptions=True):
            if outcome:
                raise FleetUnavailable(f"Temporal ended the worker: {outcome}") from outcome

    def _poller(self, queue: str, slots: int, *activities: Callable[..., Any]) -> Worker:
        return Worker(
            self.client,
            task_queue=queue,
            activities=activities,
            max_concurrent_activities=slots,
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            # Turns pace their own heartbeats, and the SDK's throttling would delay their bills.
            max_heartbeat_throttle_interval=timedelta(milliseconds=50),
            graceful_shutdown_timeout=timedelta(days=30),
        )

    async def _maintain(self) -> None:
        """Periodically free idle codex threads and test the connection to Temporal.

        The test is needed because Temporal's SDK does not report failed heartbeats.
        """
        while True:
            await anyio.sleep(_CONTACT_SECONDS)
            await self.threads.release_idle()
            self._cut_off_at = self._cut_off_at or anyio.current_time()
            with contextlib.suppress(RPCError):
                wait = timedelta(seconds=_CONTACT_SECONDS)
                await self.client.workflow_service.get_system_info(
                    GetSystemInfoRequest(), timeout=wait
                )
                self._cut_off_at = None
