"""The caller's side of one turn that runs on a worker, as a Temporal activity.

A *turn* is one prompt to an agent and all the work up to its answer. The worker sends its *signals*
(messages, tool calls and bills) in heartbeats called *reports*. The caller saves them in the run's
journal and replies with *receipts*. A receipt may also carry the *allowance*, which lets the turn
begin, and *verdicts* that permit or refuse single requests to the model. A *checkpoint* in the
journal holds the turn's id and how many signals were read, so that a resume can pick the turn up.
"""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Awaitable, Callable

import anyio
import anyio.abc
from temporalio.api.activity.v1 import ActivityExecutionOutcome
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import DescribeActivityExecutionResponse as State

from cowo._backend import (
    Acting,
    Allowance,
    Answered,
    Ask,
    Billed,
    Checkpoint,
    Observer,
    Queued,
    TurnRequest,
)
from cowo._errors import CowoError, JournalError, Postponed
from cowo.temporal import _wire as wire
from cowo.temporal._errors import FleetUnavailable, NoWorker, PayloadTooLarge, WorkerLost
from cowo.temporal._link import Link

log = logging.getLogger("cowo")

_TOO_LARGE = re.compile(r"TMPRL1103|exceeds? size limit")


class RemoteTurn:
    def __init__(
        self,
        link: Link,
        turn_id: str,
        observer: Observer,
        on_begun: Callable[[wire.Report], None],
        require_worker: Callable[[], Awaitable[None]],
    ) -> None:
        self.worker = ""
        self._link = link
        self._id = turn_id
        self._observer = observer
        self._on_begun = on_begun
        self._require_worker = require_worker
        self._read = 0
        self._may_have_begun = False
        self._begun = False
        self._is_queued = False
        self._asks: dict[int, anyio.CancelScope] = {}
        self._verdicts: dict[int, bool] = {}
        self._refusal: CowoError | None = None
        self._told_to_ask: bool | None = None
        self._answered = False

    async def run(self, request: TurnRequest) -> bool:
        """Start or pick up the turn, and follow it to its end. Return False if it never began."""
        try:
            if request.remote_handle:
                self._read = request.remote_handle["read"]
            else:
                self._is_queued = True
                await self._start(request)
            async with anyio.create_task_group() as admissions:
                try:
                    return await self._follow(admissions)
                except CowoError as error:
                    # The error is raised outside the task group, which would wrap it in an
                    # ExceptionGroup.
                    failure = error
                finally:
                    admissions.cancel_scope.cancel()
            raise failure
        except (anyio.get_cancelled_exc_class(), NoWorker):
            # If the cancellation fails, the checkpoint stays in the journal, and a resumed run
            # collects the turn.
            with (
                anyio.move_on_after(self._link.patience, shield=True),
                contextlib.suppress(CowoError),
            ):
                await self._link.cancel_turn(self._id)
                await self._follow(None)
            raise

    async def _start(self, request: TurnRequest) -> None:
        packed = wire.pack(request, "the prompt with the conversation so far")
        # The checkpoint is saved first, so that a crash cannot leave an unrecorded turn running.
        self._checkpoint()
        await self._observer.saved()
        with anyio.CancelScope(shield=True):
            await self._link.start_turn(self._id, packed, request.host)

    async def _follow(self, admissions: anyio.abc.TaskGroup | None) -> bool:
        """Read the turn's reports until it ends, and return False if it never began.

        `admissions` runs the tasks that decide on the worker's requests. It is None if the turn is
        being stopped.
        """
        stopping = admissions is None
        link = self._link
        state = None
        told_to_stop = False
        since = anyio.current_time()
        while state := await link.describe(self._id, state):
            if report := _latest_report(state):
                self._read_report(report)
            if state.HasField("outcome"):
                return self._end(state.outcome, report)
            if report and stopping and not told_to_stop:
                # Temporal's cancellation waits for the next heartbeat, so a direct note is faster.
                await link.tell(report.worker, wire.Note("stop", self._id))
                told_to_stop = True
            if not (self._begun or self._is_queued):
                self._is_queued = True
                self._observer.notice(Queued())
            if report:
                await self._reply(report, admissions)
            queued = state.info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            if queued and not stopping and anyio.current_time() - since > link.patience:
                await self._require_worker()
        # Temporal does not know the turn: either it never started, or it ended too long ago.
        if self._may_have_begun:
            raise self._lost("Temporal has forgotten the turn")
        self._observer.notice(Checkpoint(None))
        return False

    async def _reply(self, report: wire.Report, admissions: anyio.abc.TaskGroup | None) -> None:
        """Send a receipt if the worker needs one to begin, keep waiting, or empty its outbox."""
        is_live = report.ready or report.begun
        allowance = self._observer.allowance() if admissions and is_live else None
        if admissions and allowance:
            self._begin(report)
            new = [ask for ask in report.asking if ask.number not in self._asks]
            for ask in new:
                self._asks[ask.number] = anyio.CancelScope()
                admissions.start_soon(self._decide, ask)
            is_news = report.ready or allowance.must_ask != self._told_to_ask
            self._told_to_ask = allowance.must_ask
        else:
            new = []
            is_news = False
        if is_news or report.wants_receipt or len(report.asking) > len(new):
            await self._send_receipt(allowance, report.asking)

    async def _decide(self, ask: Ask) -> None:
        with self._asks[ask.number]:
            try:
                await self._observer.admit(ask)
            except CowoError as error:
                self._refusal = error
                self._verdicts[ask.number] = False
            else:
                self._verdicts[ask.number] = True
            # A failure of the journal stops the turn by itself, so it need not be raised here.
            with contextlib.suppress(JournalError):
                await self._send_receipt(None, [ask])

    async def _send_receipt(self, allowance: Allowance | None, asking: list[Ask]) -> None:
        numbers = {ask.number for ask in asking} & self._verdicts.keys()
        verdicts = {number: self._verdicts[number] for number in numbers}
        note = wire.Note("receipt", self._id, self._read, allowance, verdicts=verdicts)
        # The worker discards the signals that a receipt covers, so they must be saved first.
        await self._observer.saved()
        await self._link.tell(self.worker, note)

    def _begin(self, report: wire.Report) -> None:
        if not self._begun:
            self._begun = True
            self._on_begun(report)

    def _read_report(self, report: wire.Report) -> None:
        self.worker = report.worker
        self._may_have_begun |= report.ready or report.begun
        if report.begun:
            self._begin(report)
        # This happens if a power cut lost the journal's last writes after they were acknowledged.
        if report.first > self._read:
            log.warning("The journal lacks part of the turn %s", self._id)
            self._read = report.first
        unread = report.signals[self._read - report.first :]
        for signal in map(wire.unpack_signal, unread):
            if isinstance(signal, Billed):
                signal = dataclasses.replace(signal, serial=self._read)
                if signal.ask and signal.ask.number in self._asks:
                    # A billed request no longer waits for a verdict, so any pending decision is
                    # cancelled.
                    self._asks[signal.ask.number].cancel()
            self._answered |= isinstance(signal, Answered)
            self._observer.notice(signal)
            self._read += 1
        if unread:
            self._checkpoint()

    def _end(self, outcome: ActivityExecutionOutcome, report: wire.Report | None) -> bool:
        if self._answered:
            return True
        failure = outcome.failure
        # A retry would cost money and hit the same limit, so this error is final.
        if _TOO_LARGE.search(failure.message):
            self._observer.notice(Checkpoint(None))
            raise PayloadTooLarge(f"Temporal has a lower size limit: {failure.message}")
        if outcome.HasField("failure") and self._may_have_begun:
            raise self._lost(failure.message)
        self._observer.notice(Checkpoint(None))
        if failure.HasField("application_failure_info"):
            raise FleetUnavailable(f"a worker could not take the turn: {failure.message}")
        if report and report.failure:
            reason = report.failure.error()
            raise self._refusal if self._refusal and isinstance(reason, Postponed) else reason
        if self._begun:  # The worker began to shut down before the permission to begin reached it.
            raise Postponed("its worker handed it back")
        return False

    def _lost(self, cause: str) -> WorkerLost:
        # The worker may have run a command that it never reported, so assume that it did.
        self._observer.notice(Acting())
        return WorkerLost(
            f"the worker {self.worker} was lost ({cause}), and what it did last is unknown"
        )

    def _checkpoint(self) -> None:
        self._observer.notice(Checkpoint({"id": self._id, "read": self._read}))


def _latest_report(state: State) -> wire.Report | None:
    timeout = state.outcome.failure.timeout_failure_info
    for found in (
        state.outcome.result,
        state.info.heartbeat_details,
        timeout.last_heartbeat_details,
    ):
        if found.payloads:
            return wire.unpack(wire.Report, found.payloads[0])
    return None
