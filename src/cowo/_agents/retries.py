"""Getting one turn answered, through whatever faults may pass."""

import logging
import math
import time

import anyio

from cowo import _errors as errors
from cowo._agents.attempt import Attempt
from cowo._agents.job import Job
from cowo._backend import ThreadSpec, TurnRequest
from cowo._errors import Postponed
from cowo._events import Retrying
from cowo._journal import steering_notes

log = logging.getLogger("cowo")


async def take_turn(job: Job, spec: ThreadSpec, prompt: str | None) -> str:
    run = job.scope.run
    failures = waits = 0
    while True:
        is_new = job.remote_handle is None
        attempt = Attempt(job, _request(job, spec, prompt))
        try:
            await attempt.make()
        except Postponed as error:
            reason, delay = error.message, 0.0
        except errors.UsageLimitReached as error:
            if not attempt.waits_for_reset:
                raise
            reason, delay = error.message, 0.0  # The throttle does the waiting, for everyone.
            log.warning("%r waits for the usage limit to reset at %s", job.task.name, _when(error))
        except errors.TransientError as error:
            is_full = spec.tier == "flex" and isinstance(error, errors.RateLimited)
            if is_full:  # That is the price of the tier, and no fault.
                waits += 1
            else:
                failures += is_new  # A turn that was picked up is not a try of ours.
                _raise_unless_retryable(error, failures, job, attempt.acted and spec.can_write)
            reason, delay = error.message, run.runtime.throttle.backoff(failures + waits)
            job.time_left -= delay * is_full
        else:
            assert attempt.answer is not None
            return attempt.answer

        if attempt.heard:
            prompt = None
        job.slot.release()
        if attempt.started or delay:  # Otherwise it has only gone from one queue to another.
            run.emit(Retrying(run.id, job.task.id, job.task.name, reason, delay))
        await anyio.sleep(delay)


def _raise_unless_retryable(
    error: errors.TransientError, failures: int, job: Job, may_have_written: bool
) -> None:
    run, retries = job.scope.run, job.options.retries
    if isinstance(error, errors.ServerDied) and may_have_written and not job.options.idempotent:
        error.message += (
            "; the agent had begun to act, so it was not restarted. Look at what it changed and "
            "resume the run, or pass idempotent=True"
        )
        raise error
    if isinstance(error, errors.ProviderUnreachable):
        if not run.runtime.throttle.provider_has_answered:
            retries = min(retries, 1)  # More likely a wrong address than an outage.
        if failures > retries and not job.can_climb:
            run.halt(error)
    if failures > retries:
        if retries:
            error.message += f" (tried {failures} times)"
        if isinstance(error, errors.RateLimited) and run.runtime.throttle.limit == math.inf:
            error.message += "; its request may be larger than the account's limit per minute"
        raise error


def _request(job: Job, spec: ThreadSpec, prompt: str | None) -> TurnRequest:
    conversation, options = job.conversation, job.options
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
