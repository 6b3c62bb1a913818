"""Make one attempt at a turn, which is a prompt and all the model's work up to its answer.

An attempt runs on the *engine*, the background thread and event loop that talk to codex. It
enforces the timeout, calls the agent's Python tools, and saves progress in the run's journal as the
backend reports it through *signals*. While it works it holds *slots*, which are places in the
concurrency limits.
"""

import asyncio
import contextlib
import contextvars
import dataclasses
import math
import time
from concurrent.futures import Future
from typing import Any

from cowo import _backend as backend, _errors as errors, _events as events
from cowo._admission.scopes import calling_tool
from cowo._agents.paying.charges import Charges
from cowo._agents.state.job import Job
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._concurrency.clock import Clock

# A usage limit's reset time that lies further in the past than this is stale. Waiting for such a
# reset would never end.
_RESET_SLACK_SECONDS = 60
# Near a budget cap, newer turns wait for older ones to finish. An older turn's Python tool may
# itself be waiting for those newer turns, so they are let past after this long.
TOOL_PATIENCE_SECONDS = 60


class Attempt:
    """One try at a turn. The backend calls `admit`, `allowance`, `call_tool` and `notice`."""

    def __init__(self, job: Job, request: backend.TurnRequest) -> None:
        self.answer: str | None = None
        self.started = False
        self.heard = request.prompt is None
        """True once the prompt is in the history, so that a retry must not send it again."""
        self.acted = job.acted and request.remote_handle is not None
        self.waits_for_reset = False
        self._job = job
        self._run = job.scope.run
        self._request = dataclasses.replace(request, reserve=self._run.runtime.reserve)
        self._about = self._run.id, job.task.id, job.task.name
        self._engine = self._run.runtime.engine()
        self._callers_loop = asyncio.get_running_loop()
        self._callers_context = contextvars.copy_context()
        self._charges = Charges(job, request, self._watch)
        self._clock: Clock | None = None
        self._stopped_by: BaseException | None = None
        self._admitted = False
        self._tools_running = 0
        self._taking_slots = asyncio.Lock()
        self._queued = contextlib.ExitStack()
        self._writes: list[Future[None]] = []

    async def make(self) -> None:
        """Run the turn and set `answer`, or raise the reason why there is no answer."""
        await wait_shielded(
            self._engine.submit(self._on_engine), lambda: self._stop(asyncio.CancelledError())
        )

    async def saved(self) -> None:
        """Wait for queued journal writes. If one failed, discard the answer and raise its error."""
        for write in list(self._writes):
            with contextlib.suppress(errors.JournalError):
                await result_of(write)
            if isinstance(error := write.exception(), errors.JournalError):
                error.answer = error.answer or self.answer
                self.answer = None
                self._stopped_by = error
                raise error
        self._writes = [write for write in self._writes if not write.done() or write.exception()]

    async def admit(self, ask: backend.Ask) -> int | None:
        """Wait until a model request may be sent. Return its output limit if that was lowered."""
        # Record what the agent's tools have changed so far, before they can change more.
        if self._job.recorder:
            await self._job.recorder.caught_up()
        with self._clock_stopped():
            lowered_limit = await self._charges.admit(ask)
        if self._charges.is_strict:
            await self.saved()  # The cap must hold even if this process dies now.
        return lowered_limit

    def allowance(self) -> backend.Allowance | None:
        """Return the limits for a turn on a remote worker, or None if the turn must stop."""
        charges = self._charges
        runtime = self._run.runtime
        if not self.started:
            try:
                self._run.raise_if_halted(self._job.scope.since)
                if charges.is_overdrawn:
                    raise errors.Postponed("the run's limits changed while it waited for a worker")
            except errors.CowoError as error:
                self._stop(error)
        if self._stopped_by:
            return None
        assert self._clock
        seconds = None if self._clock.left == math.inf else self._clock.left
        is_slowed = runtime.throttle.limit < math.inf or runtime.throttle.closed_until > time.time()
        return backend.Allowance(seconds, must_ask=charges.is_capped or is_slowed)

    async def call_tool(self, name: str, arguments: Any) -> tuple[str, bool]:
        """Run a Python tool on the caller's loop. Return its text, and whether it succeeded."""
        tool = next((tool for tool in self._job.options.tools if tool.spec.name == name), None)
        if tool is None:
            return f"There is no tool named {name}.", False

        await self.saved()  # A resumed run must know that the tool may have run.
        self._charges.release_slots()  # The tool may wait for agents that need these slots.
        self._tools_running += 1
        loop = self._callers_loop
        context = self._callers_context.copy()
        context.run(calling_tool.set, lambda: self._engine.soon(self._let_others_by))
        patience = asyncio.get_running_loop().call_later(TOOL_PATIENCE_SECONDS, self._let_others_by)
        try:
            call = context.run(asyncio.run_coroutine_threadsafe, tool.call(arguments), loop)
            reply = await asyncio.wrap_future(call)
        finally:
            patience.cancel()
            self._tools_running -= 1

        async with self._taking_slots:
            if not self._tools_running:
                with self._clock_stopped():
                    await self._charges.take_slots()
                self._charges.set_resting(False)
            if self._tools_running:
                self._charges.release_slots()
                self._let_others_by()
        self._run.raise_if_halted(self._job.scope.since)
        return reply

    def notice(self, signal: backend.Signal) -> None:
        job = self._job
        emit = self._run.emit
        job.notice(signal)
        match signal:
            case backend.Queued():
                self._queued.enter_context(self._clock_stopped())
                self._charges.set_resting(True)
                # The turn reserves its share of the budget again once it has a worker.
                self._charges.drop_placeholder()
            case backend.Begun(host):
                self._queued.close()
                job.conversation.host = host
                self._charges.set_resting(False)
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
            case backend.Acting():
                self.acted = True
                job.acted = True
                self._save_progress()
            case backend.Requesting():
                self._save_progress()
            case backend.Sent(ask):
                self._charges.sent(ask)
            case backend.Billed() if signal.serial is None or signal.serial > job.paid:
                self._charges.settle(signal)
            case backend.Answered(text, bookmark):
                self.answer = text
                job.bookmark = bookmark
                job.set_remote_handle(None)
                self._watch(job.save("answered", text))
            case backend.RequestRetried(reason, rate_limited):
                if rate_limited:
                    self._charges.rate_limited()
                emit(events.Retrying(*self._about, reason, None))
            case backend.RemarkMade(kind, text):
                emit(events.Remarked(*self._about, kind, text))
            case backend.Said(text):
                emit(events.TextReceived(*self._about, text))
            case backend.Action():
                emit(events.ToolCalled(*self._about, signal))

    async def _on_engine(self, server: backend.Backend) -> None:
        job = self._job
        failure = None
        clock = Clock(job.time_left)
        self._clock = clock
        self._charges.open()
        if self._charges.is_strict:
            spec = dataclasses.replace(self._request.spec, strict=True)
            self._request = dataclasses.replace(self._request, spec=spec)
        with clock.scope:
            try:
                if not self._stopped_by:
                    with clock.stopped():
                        await self._charges.wait_to_start()
                    self._admitted = True
                    if not self._request.spec.fleet:
                        self._start()
                    await server.run_turn(self._request, self)
            except errors.CowoError as error:
                failure = self._apply_error_to_run(error)
            finally:
                self._queued.close()
                is_lost = bool(self._request.spec.fleet) and isinstance(failure, errors.ServerDied)
                self._charges.close(answered=self.answer is not None, may_have_sent=is_lost)
                job.time_left = clock.left

        # If a write failed, `saved` has stored the error in `_stopped_by`, and it is raised below.
        with contextlib.suppress(errors.JournalError):
            await self.saved()
        failure = None if self.answer is not None else self._explain(failure)
        if self.started:
            self._run.emit(events.TurnEnded(*self._about, self.answer, failure))
        if failure:
            raise failure

    def _start(self) -> None:
        job = self._job
        self.started = True
        job.task.move_to("running")
        prompt = self._request.prompt
        self._run.emit(events.TurnStarted(*self._about, job.model, prompt, job.provider))

    def _explain(self, failure: errors.CowoError | None) -> errors.CowoError:
        """Return the error that says why the attempt ended without an answer."""
        if isinstance(self._stopped_by, errors.CowoError):
            return self._stopped_by
        if self._stopped_by:
            return errors.TaskCancelled("it was cancelled")
        timeout = self._job.options.timeout
        return failure or errors.AgentTimeout(f"no answer within its timeout of {timeout:g} s")

    def _clock_stopped(self) -> contextlib.AbstractContextManager[None]:
        assert self._clock
        return self._clock.stopped()

    def _let_others_by(self) -> None:
        """Stop newer turns from waiting for this one while it is in a Python tool."""
        if self._tools_running:
            self._charges.set_resting(True)

    def _stop(self, reason: BaseException) -> None:
        """Cancel the attempt. This may be called from any thread."""
        self._stopped_by = self._stopped_by or reason
        self._charges.cancelled = True
        self._engine.soon(lambda: self._clock.scope.cancel() if self._clock else None)

    def _apply_error_to_run(self, error: errors.CowoError) -> errors.CowoError:
        """Slow down or halt the run if the error will hit other agents too, and return the error.

        This happens before the attempt gives up its slots, so that no other agent starts in
        between.
        """
        charges = self._charges
        is_forbidden = isinstance(error, errors.RequestRejected) and error.forbidden
        if is_forbidden and charges.forbidden_for_everyone():
            error = errors.AuthError(f"the provider forbids every request: {error.message}")
        match error:
            case errors.RateLimited():
                charges.rate_limited()
            case errors.UsageLimitReached(resets_at=float() | int() as resets_at) if (
                self._job.options.wait_for_reset and resets_at > time.time() - _RESET_SLACK_SECONDS
            ):
                self.waits_for_reset = True
                pause = self._run.runtime.throttle.backoff(1)
                charges.close_until(max(resets_at, time.time()) + pause)
            case errors.UsageLimitReached() | errors.AuthError() | errors.CodexUnavailable() if (
                self._admitted
            ):
                self._run.halt(error)
        return error

    def _save_progress(self) -> None:
        # Remote turns save only at checkpoints. Saving here would make a resume add items twice.
        if self._job.remote_handle is None:
            self._watch(self._job.save("working"))

    def _watch(self, write: Future[None]) -> None:
        """Track a journal write, and halt the run if it fails."""

        def stop_if_failed(_: object) -> None:
            if isinstance(error := write.exception(), errors.JournalError):
                self._run.halt(error)
                self._stop(error)

        self._writes.append(write)
        write.add_done_callback(stop_if_failed)
