"""One try at one turn: admission, the clock, the bill and the tools. It runs on the engine."""

import asyncio
import contextlib
import contextvars
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import anyio

from cowo import _backend as backend, _errors as errors, _events as events
from cowo._admission.forecast import Reservation
from cowo._admission.limiter import Slot
from cowo._agents.allowance import allowance_for
from cowo._agents.job import Job
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._errors import Postponed

# Past this, a reported reset is an old one, and waiting for it would never end.
_RESET_SLACK_SECONDS = 60


class Attempt:
    def __init__(self, job: Job, request: backend.TurnRequest) -> None:
        self.answer: str | None = None
        self.started = False
        self.heard = request.prompt is None
        self.acted = job.acted and request.remote_handle is not None
        self.waits_for_reset = False
        self._job = job
        self._request = request
        self._run = job.scope.run
        self._about = self._run.id, job.task.id, job.task.name
        self._budget, self._throttle = self._run.runtime.budget, self._run.runtime.throttle
        self._engine = self._run.runtime.engine()
        self._caller = asyncio.get_running_loop(), contextvars.copy_context()
        chars = len(request.prompt or "") + sum(len(str(item)) for item in request.history)
        self._reservation = Reservation(
            job.model, request.spec.lean, request.effort, chars, self._stop
        )
        self._reservation.last = job.last_request if request.prompt is None else None
        self._reservation.remote = self._reservation.queued = bool(request.spec.fleet)
        self._cancel_scope: anyio.CancelScope | None = None
        self._stopped_by: BaseException | None = None
        self._places = [
            Slot(run.controls.turns, job.options.priority) for run in self._run.lineage()
        ]
        self._throttled = False
        self._requested_at = 0.0
        self._tools_running = 0
        self._readmission = asyncio.Lock()
        self._queued = contextlib.ExitStack()
        self._writes: list[Future[None]] = []

    async def make(self) -> None:
        """Set `answer`, or raise."""
        await wait_shielded(
            self._engine.submit(self._on_engine), lambda: self._stop(asyncio.CancelledError())
        )

    async def saved(self) -> None:
        """Wait for the journal. Nothing may use what it could not record."""
        for write in list(self._writes):
            with contextlib.suppress(errors.JournalError):
                await result_of(write)
            if isinstance(error := write.exception(), errors.JournalError):
                error.answer, self.answer = error.answer or self.answer, None
                self._stopped_by = error
                raise error
        self._writes = [write for write in self._writes if not write.done() or write.exception()]

    def allowance(self) -> backend.Allowance | None:
        if self._reservation.queued and not self._is_still_admitted():
            self._stop(Postponed("the run's limits changed while it waited for a worker"))
        return None if self._stopped_by else allowance_for(self._job, self._reservation)

    async def call_tool(self, name: str, arguments: Any) -> tuple[str, bool]:
        tool = next((tool for tool in self._job.options.tools if tool.spec.name == name), None)
        if tool is None:
            return f"There is no tool named {name}.", False

        # The tool may be waiting for other agents, which need the slot and the reservation.
        self._withdraw()
        self._tools_running += 1
        loop, context = self._caller
        try:
            await self.saved()  # A resume must know that it may have run.
            call = context.copy().run(asyncio.run_coroutine_threadsafe, tool.call(arguments), loop)
            reply = await asyncio.wrap_future(call)
        finally:
            self._tools_running -= 1

        async with self._readmission:
            try:
                if not self._tools_running:
                    await self._admit()
            except errors.CowoError as error:
                self._stop(error)
            if self._tools_running:
                self._withdraw()
        if self._stopped_by:
            await anyio.sleep_forever()  # A reply would set off one more request.
        return reply

    async def _on_engine(self, server: backend.Backend) -> None:
        job, failure = self._job, None
        with anyio.CancelScope(deadline=anyio.current_time() + job.time_left) as scope:
            self._cancel_scope = scope
            try:
                if not self._stopped_by:
                    await self._admit()
                    if not self._reservation.queued:
                        self._start()
                    await server.run_turn(self._request, self)
            except errors.CowoError as error:
                failure = error
                self._apply_error_to_run(error)
            finally:
                self._queued.close()
                self._budget.close(self._reservation)
                self._withdraw(keep_slot=True)
                job.time_left = scope.deadline - anyio.current_time()

        with contextlib.suppress(errors.JournalError):  # It has become the reason for the stop.
            await self.saved()
        failure = None if self.answer is not None else self._explain(failure)
        if self.started:
            self._run.emit(events.TurnEnded(*self._about, self.answer, failure))
        if failure:
            raise failure

    def _start(self) -> None:
        self.started, self._reservation.queued = True, False
        self._job.task.move_to("running")
        model, provider = self._job.model, self._job.provider
        self._run.emit(events.TurnStarted(*self._about, model, self._request.prompt, provider))

    def _explain(self, failure: errors.CowoError | None) -> errors.CowoError:
        if isinstance(self._stopped_by, errors.CowoError):
            return self._stopped_by
        if self._stopped_by:
            return errors.TaskCancelled("it was cancelled")
        timeout = self._job.options.timeout
        return failure or errors.AgentTimeout(f"no answer within its timeout of {timeout:g} s")

    async def _admit(self) -> None:
        with self._clock_stopped():
            while True:
                for place in (self._job.slot, *self._places):
                    await place.take()
                self._run.raise_if_halted(self._job.scope.since)
                await self._throttle.wait_until_open()
                if not self._throttled:
                    await self._throttle.acquire(math.inf if self._requested_at else 0)
                    self._throttled = True
                try:
                    await self._budget.reserve(self._reservation)
                except errors.BudgetExceeded:
                    if (
                        self._job.remote_handle is None
                    ):  # What has been spent must still be collected.
                        raise
                # Much can change while waiting in three queues.
                self._run.raise_if_halted(self._job.scope.since)
                if not self._held_back:
                    break
                self._withdraw()
        self._requested_at = time.monotonic()

    @property
    def _held_back(self) -> bool:
        places = self._job.slot, *self._places
        return self._throttle.closed or any(place.overdrawn for place in places)

    def _is_still_admitted(self) -> bool:
        try:
            self._run.raise_if_halted(self._job.scope.since)
        except errors.CowoError:
            return False
        slowed = self._throttle.in_use > self._throttle.limit
        return not (slowed or self._held_back) and self._budget.readmit(self._reservation)

    def _withdraw(self, *, keep_slot: bool = False) -> None:
        self._budget.release(self._reservation)
        if self._throttled:
            self._throttled = False
            self._throttle.release()
        for place in self._places:
            place.release()
        if not keep_slot:
            self._job.slot.release()

    @contextlib.contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        scope = self._cancel_scope
        assert scope
        left, scope.deadline = scope.deadline - anyio.current_time(), math.inf
        try:
            yield
        finally:
            scope.deadline = anyio.current_time() + left

    def _stop(self, reason: BaseException) -> None:
        """From any thread."""
        self._stopped_by = self._stopped_by or reason
        self._engine.soon(lambda: self._cancel_scope.cancel() if self._cancel_scope else None)

    def _apply_error_to_run(self, error: errors.CowoError) -> None:
        """Act on what a failure means for other agents, before they get this one's place."""
        match error:
            case errors.RateLimited():
                self._slow_down()
            case errors.UsageLimitReached(resets_at=float() | int() as resets_at) if (
                self._job.options.wait_for_reset and resets_at > time.time() - _RESET_SLACK_SECONDS
            ):
                self.waits_for_reset = True
                self._throttle.close_until(max(resets_at, time.time()) + self._throttle.backoff(1))
            case errors.UsageLimitReached() | errors.AuthError() | errors.CodexUnavailable() if (
                self._requested_at
            ):
                self._run.halt(error)

    def _slow_down(self) -> None:
        self._throttle.rate_limited(self._requested_at)
        self._run.emit(events.LimitChanged(self._run.id, "throttle", int(self._throttle.limit)))

    def notice(self, signal: backend.Signal) -> None:
        job, emit = self._job, self._run.emit
        job.notice(signal)
        match signal:
            case backend.Queued():
                self._queued.enter_context(self._clock_stopped())
            case backend.Begun(host):
                self._queued.close()
                job.conversation.host, self._requested_at = host, time.monotonic()
                self._start()
            case backend.HostGone():
                job.conversation.host = None
            case backend.Checkpoint(remote_handle) if self.answer is None:
                job.set_remote_handle(remote_handle)
                job.pending_prompt = None if self.heard else self._request.prompt
                self._watch(job.save("working"))
            case backend.PromptRecorded():
                self.heard = True
            case backend.Remembered():
                job.remember(signal)
            case backend.Acting(billed_late):
                self.acted = job.acted = True
                if billed_late:
                    self._budget.expect_bill(self._reservation)
                self._save_progress()
            case backend.Requesting():
                self._reservation.between_requests = False
                self._requested_at = time.monotonic()
                self._save_progress()
            case backend.Billed() if signal.serial is None or signal.serial > job.paid:
                self._pay(signal)
            case backend.Answered(text, bookmark):
                self.answer, job.bookmark = text, bookmark
                job.set_remote_handle(None)
                self._watch(job.save("answered", text))
            case backend.RequestRetried(reason, rate_limited):
                if rate_limited:
                    self._slow_down()
                emit(events.Retrying(*self._about, reason, None))
            case backend.Remarked(kind, text):
                emit(events.Remarked(*self._about, kind, text))
            case backend.Said(text):
                emit(events.TextReceived(*self._about, text))
            case backend.Action():
                emit(events.ToolCalled(*self._about, signal))

    def _save_progress(self) -> None:
        # Remote turns save only at checkpoints. Saving here would make a resume add items twice.
        if self._job.remote_handle is None:
            self._watch(self._job.save("working"))

    def _watch(self, write: Future[None]) -> None:
        def stop_if_failed(_: object) -> None:
            if isinstance(error := write.exception(), errors.JournalError):
                self._run.halt(error)
                self._stop(error)

        self._writes.append(write)
        write.add_done_callback(stop_if_failed)

    def _pay(self, bill: backend.Billed) -> None:
        task, cap = self._job.task, self._job.options.max_tokens
        task.own_tokens += bill.usage.total
        for payer in {task, *self._job.scope.tasks}:
            payer.usage += bill.usage
        self._job.last_request = bill.usage
        self._budget.charge(self._reservation, bill.model, task.name, bill.usage, more=bill.more)
        was_throttled = self._throttle.limit < math.inf
        self._throttle.succeeded()
        if was_throttled and self._throttle.limit == math.inf:
            self._run.emit(events.LimitChanged(self._run.id, "throttle", None))
        # The next request repeats this one, so it costs at least as much.
        if bill.more and cap and task.own_tokens + bill.usage.total > cap:
            self._stop(token_cap_error(self._job))
        self._run.emit(events.UsageReported(*self._about, bill.model, bill.usage))
        self._watch(self._job.save_bill(bill.model, bill.usage, bill.serial))


def token_cap_error(job: Job) -> errors.TokenCapExceeded:
    return errors.TokenCapExceeded(
        f"it has used {job.task.own_tokens:,} of its max_tokens={job.options.max_tokens:,}, "
        "which leaves too little for another request"
    )
