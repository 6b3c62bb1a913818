"""Get one turn of an agent answered, retrying after transient errors."""

import logging
import math
import time

import anyio

from cowo import _errors as errors
from cowo._agents.paying.attempt import Attempt
from cowo._agents.state.job import Job
from cowo._backend import ThreadSpec, TurnRequest
from cowo._errors import Postponed
from cowo._events import Retrying
from cowo._journal import steering_notes

log = logging.getLogger("cowo")


async def take_turn(job: Job, spec: ThreadSpec, prompt: str | None) -> str:
    """Return the model's answer. With no `prompt`, the model continues from its history."""
    run = job.scope.run
    failures = 0
    waits = 0
    while True:
        is_new = job.remote_handle is None
        attempt = Attempt(job, _request(job, spec, prompt))
        try:
            await attempt.make()
        except Postponed as error:
            reason = error.message
            delay = 0.0
        except errors.UsageLimitReached as error:
            if not attempt.waits_for_reset:
                raise
            # The shared rate limiter holds back every agent until the reset, so no delay is needed.
            reason = error.message
            delay = 0.0
            log.warning("%r waits for the usage limit to reset at %s", job.task.name, _when(error))
        except errors.TransientError as error:
            is_flex_busy = spec.tier == "flex" and isinstance(error, errors.RateLimited)
            # Waiting for capacity is normal on the flex tier, so it does not use up a retry.
            if is_flex_busy:
                waits += 1
            else:
                if is_new:  # Reattaching to a running remote turn does not count as a try.
                    failures += 1
                _raise_unless_retryable(error, failures, job, attempt.acted and spec.can_write)
            reason = error.message
            delay = run.runtime.throttle.backoff(failures + waits)
            if is_flex_busy:
                job.time_left -= delay
        else:
            assert attempt.answer is not None
            return attempt.answer

        if attempt.heard:
            prompt = None
        job.slot.release()
        # A turn that only moved from one queue to another is not reported as a retry.
        if attempt.started or delay:
            run.emit(Retrying(run.id, job.task.id, job.task.name, reason, delay))
        await anyio.sleep(delay)


def _raise_unless_retryable(
    error: errors.TransientError, failures: int, job: Job, may_have_written: bool
) -> None:
    run = job.scope.run
    retries = job.options.retries
    if isinstance(error, errors.ServerDied) and may_have_written and not job.options.idempotent:
        error.message += (
            "; the agent had begun to act, so it was not restarted. Look at what it changed and "
            "resume the run, or pass idempotent=True"
        )
        raise error
    if isinstance(error, errors.ProviderUnreachable):
        if not run.runtime.throttle.provider_has_answered:
            # The provider has never answered, so a wrong address is likelier than an outage.
            retries = min(retries, 1)
        if failures > retries and not job.can_climb:
            run.halt(error)
    if failures > retries:
        if retries:
            error.message += f" (tried {failures} times)"
        if isinstance(error, errors.RateLimited) and run.runtime.throttle.limit == math.inf:
            error.message += "; its request may be larger than the account's limit per minute"
        raise error


def _request(job: Job, spec: ThreadSpec, prompt: str | None) -> TurnRequest:
    conversation = job.conversation
    options = job.options
    images = options.images if prompt and prompt in (job.call.prompt, job.pending_prompt) else ()
    notes = steering_notes.unread(job.task.steering_notes, conversation.history)
    if notes and job.remote_handle is None:
        prompt = "\n\n".join([prompt, *notes] if prompt else notes)
    return TurnRequest(
        conversation=conversation.id,
        spec=spec,
        prompt=prompt,
        history=tuple(conversation.history),
        origin=conversation.origin,
        forkable=conversation.forkable,
        schema=options.schema.strict if options.schema else None,
        effort=options.effort,
        images=tuple(str(options.cwd / image) for image in images),
        idle_timeout=options.idle_timeout,
        host=conversation.host,
        remote_handle=job.remote_handle,
    )


def _when(error: errors.UsageLimitReached) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(error.resets_at))
