"""The worker's side of one turn, which runs as a Temporal activity.

A *turn* is one prompt to an agent and all the work up to its answer. The *caller* is the process
that asked for it. The worker collects the turn's *signals* (its messages, tool calls and bills) in
an outbox, and sends them in heartbeats called *reports*. The caller replies with *receipts*. A
receipt says how many signals the caller has saved. It may also carry the *allowance*, which lets
the turn begin, and *verdicts* that permit or refuse single requests to the model.
"""

import asyncio
import contextlib
import dataclasses
import logging
import math
from collections.abc import AsyncIterator
from typing import Any, Protocol

import anyio
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError

from cowo import _backend as backend
from cowo._concurrency.clock import Clock
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import AgentError, AgentTimeout, CowoError, Postponed
from cowo._reuse.remote import WatchedTurn, WorkerFolders
from cowo._usage import Usage
from cowo.temporal import _wire as wire
from cowo.temporal._errors import PayloadTooLarge, TurnInterrupted, WorkerLost
from cowo.temporal._outbox import LARGEST_BATCH, SignalOutbox
from cowo.temporal._policy import Policy
from cowo.temporal._threads import HostedThreads

log = logging.getLogger("cowo")

_BATCHING_SECONDS = 0.05
_KEEP_UNREAD_SECONDS = 3600


class Host(Protocol):
    """The parts of a worker that a turn uses."""

    name: str
    client: Client
    policy: Policy
    slots: anyio.Semaphore
    threads: HostedThreads
    folders: WorkerFolders

    def cut_off_for(self) -> float:
        """Return the seconds since Temporal stopped answering, or 0 if it is answering."""


class HostedTurn:
    def __init__(self, worker: Host, request: backend.TurnRequest) -> None:
        self.begun = False
        self.remembered = len(request.history)
        """The number of items in the history of the conversation's codex thread."""
        self._worker = worker
        self._request = request
        self._info = activity.info()
        assert self._info.heartbeat_timeout
        self._heartbeat_timeout = self._info.heartbeat_timeout.total_seconds()
        self._outbox = SignalOutbox()
        self._ready = False
        self._allowance = backend.Allowance()
        self._asking: list[backend.Ask] = []
        self._verdicts: dict[int, bool] = {}
        self._next_receipt = asyncio.Event()
        self._clock = Clock(math.inf)
        self._admitted = asyncio.Event()
        self._failure: CowoError | None = None
        self._working = anyio.CancelScope()
        self._delivering = anyio.CancelScope()
        self._report_due = asyncio.Event()
        self._watched: WatchedTurn | None = None

    async def run(self) -> wire.Report:
        """Run the turn and return its last report, even if cancelled, so that no bill is lost."""
        heartbeats = asyncio.create_task(self._send_heartbeats())
        work = asyncio.create_task(self._work())
        while not work.done():
            try:
                await asyncio.wait([work])
            # Temporal cancels through asyncio, but the backend may be cancelled only through an
            # anyio scope. The cancellation is therefore caught here and passed on.
            except asyncio.CancelledError:
                cause = activity.cancellation_details()
                if cause and cause.cancel_requested:
                    self.stop("it was cancelled")
                else:
                    self.abandon("lost the turn, as Temporal gave up on it")
        heartbeats.cancel()
        work.result()
        if self._outbox.size > LARGEST_BATCH:
            raise RuntimeError("its caller did not collect the turn")
        return self._report(final=True)

    def stop(self, reason: str | CowoError) -> None:
        """Stop the turn with an error. If it has not begun, hand it back without one."""
        if self.begun and not self._failure:
            self._failure = TurnInterrupted(reason) if isinstance(reason, str) else reason
        self._working.cancel()

    def abandon(self, reason: str) -> None:
        """Stop the turn, and do not wait for the caller to collect the remaining signals."""
        self.stop(WorkerLost(f"the worker {self._worker.name} {reason}"))
        self._delivering.cancel()

    def acknowledge(self, receipt: wire.Note) -> None:
        # Receipts can arrive out of order, and an old one must not replace a newer allowance.
        if receipt.allowance and receipt.read >= self._outbox.first:
            self._allowance = receipt.allowance
            self._admitted.set()
        if receipt.read > self._outbox.first:
            self._outbox.drop_before(receipt.read)
            if self._outbox.size:
                self._report_due.set()
        self._verdicts |= receipt.verdicts
        self._next_receipt.set()
        self._next_receipt = asyncio.Event()

    async def admit(self, ask: backend.Ask) -> None:
        """Wait for the caller's permission to send a model request, if the allowance requires it.

        The caller replies to every report that asks, even before it has decided. A long silence
        therefore means that the caller has gone.
        """
        if not self._allowance.must_ask:
            return
        self._asking.append(ask)
        self._report_due.set()
        try:
            with self._clock.stopped():
                while ask.number not in self._verdicts:
                    with anyio.move_on_after(2 * self._heartbeat_timeout) as silence:
                        await self._next_receipt.wait()
                    if silence.cancelled_caught:
                        raise Postponed("its caller was silent when it asked to send a request")
            if not self._verdicts[ask.number]:
                raise Postponed("its caller refused it a request")
        except BaseException:
            # The caller may have reserved budget for this request, and a bill of zero releases it.
            if not ask.unmetered:
                self.notice(backend.Billed(ask.model, Usage(), ask))
            raise
        finally:
            self._asking.remove(ask)

    async def saved(self) -> None:
        """Return at once, because the journal is kept by the caller and not by the worker."""

    def allowance(self) -> backend.Allowance:
        return self._allowance

    def notice(self, signal: backend.Signal) -> None:
        if isinstance(signal, backend.Observed):
            if self._watched:
                self._watched.observe(signal)
            return
        assert isinstance(signal, backend.Progress)
        try:
            self._outbox.add(signal)
        except PayloadTooLarge as error:
            self.stop(error)
            return
        if isinstance(signal, backend.Remembered):
            self.remembered = len(signal.items) + (0 if signal.replace else self.remembered)
        elif not isinstance(signal, backend.PromptRecorded | backend.Traced):
            # This signal is urgent. The kinds named above can wait for the next heartbeat.
            self._report_due.set()

    async def call_tool(self, name: str, arguments: Any) -> tuple[str, bool]:
        if all(tool.name != name for tool in self._request.spec.tools):
            return f"There is no tool named {name}.", False
        return await self._worker.policy.tools[name].call(arguments)

    async def _work(self) -> None:
        with self._working:
            async with self._worker.slots:
                if await self._begin():
                    await self._take_turn()
        with self._delivering, anyio.move_on_after(_KEEP_UNREAD_SECONDS):
            while self._outbox.size > LARGEST_BATCH:
                await anyio.sleep(_BATCHING_SECONDS)

    async def _begin(self) -> bool:
        """Report that the turn is ready, and return True if the caller then permits it to begin.

        Permission is needed because the caller's limits may have changed since it queued the turn.
        """
        self._ready = True
        # Unlike `activity.heartbeat`, this heartbeat is sent at once and raises if it fails.
        handle = self._worker.client.get_async_activity_handle(task_token=self._info.task_token)
        try:
            await handle.heartbeat(wire.pack(self._report()))
        except (AsyncActivityCancelledError, RPCError) as error:
            self._failure = TurnInterrupted(f"its worker could not begin it: {error!r}")
            return False
        with anyio.move_on_after(self._heartbeat_timeout):
            await self._admitted.wait()
        self.begun = self._admitted.is_set() and not self._working.cancel_called
        if not self._admitted.is_set():
            self._failure = Postponed("its caller was silent when a worker was ready")
        return self.begun

    async def _take_turn(self) -> None:
        try:
            seconds = self._allowance.seconds
            self._clock = Clock(math.inf if seconds is None else seconds)
            async with contextlib.nullcontext() if self._request.spec.lean else self._tracing():
                with self._clock.scope:
                    await self._worker.threads.run_turn(self._request, self)
            if self._clock.scope.cancelled_caught:
                self.stop(AgentTimeout("no answer within its timeout"))
        except CowoError as error:
            self.stop(error)
        except Exception as error:
            log.exception("A turn failed")
            self.stop(AgentError(f"the worker {self._worker.name} failed: {error!r}"))

    @contextlib.asynccontextmanager
    async def _tracing(self) -> AsyncIterator[None]:
        """Report to the caller what the turn read and changed in its folder.

        The caller uses this to decide later whether the recorded answer is still valid.
        """
        spec = self._request.spec
        turn_id = self._info.activity_id
        can_write = spec.sandbox != "read-only" or bool(spec.tools or spec.mcp)
        with anyio.CancelScope(shield=True):
            folder = await in_thread(self._worker.folders.of, spec.cwd)
            watched = await in_thread(folder.begin, turn_id, can_write)
            self._watched = watched
        try:
            self.notice(backend.Traced(turn_id, dataclasses.asdict(watched.trace)))
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await in_thread(folder.end, turn_id)
            self.notice(backend.Traced(turn_id, dataclasses.asdict(watched.trace)))

    async def _send_heartbeats(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._report_due.wait(), self._heartbeat_timeout / 4)
                await anyio.sleep(_BATCHING_SECONDS)
            self._report_due.clear()
            activity.heartbeat(wire.pack(self._report()))
            # After this long without a heartbeat, the turn may be running on another worker.
            if self._worker.cut_off_for() > self._heartbeat_timeout:
                self.abandon("could not reach Temporal")

    def _report(self, *, final: bool = False) -> wire.Report:
        outbox = self._outbox
        ready = self._ready and not self.begun and not final
        return wire.Report(
            worker=self._worker.name,
            conversation=self._request.conversation,
            ready=ready,
            begun=self.begun,
            first=outbox.first,
            signals=outbox.batch(LARGEST_BATCH) if final else outbox.batch(),
            wants_receipt=outbox.is_heavy,
            failure=wire.PackedError.of(self._failure) if final and self._failure else None,
            asking=list(self._asking),
        )
