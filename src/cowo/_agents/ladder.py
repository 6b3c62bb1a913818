"""Moving a job to the next of its models, when one cannot do the work."""

from cowo import _errors as errors
from cowo._agents.checking import sendable
from cowo._agents.job import Job
from cowo._backend import Remembered
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._events import Noted
from cowo._text import MAX_PROMPT_CHARS, as_text, headline

_MODELS_FAULTS = (
    errors.InvalidOutput,
    errors.CheckFailed,
    errors.NoAnswer,
    errors.ContextTooLong,
    errors.RateLimited,
    errors.ProviderError,
    errors.ProviderUnreachable,
    errors.TurnStalled,
)


def stand_on(job: Job, rung: int) -> None:
    """Its conversation stays there for later turns, whose thread and cache are that model's."""
    job.rung = rung
    job.options, profile = job.rungs[rung]
    job.model, job.provider = profile.model, profile.provider
    if rung:
        options = job.conversation.options
        job.conversation.options = {**options, "model": options["model"][rung - len(job.rungs) :]}


async def climb(job: Job, error: errors.AgentError) -> str:
    """The prompt for the next model. Raises `error` if there is none, or it would do no better."""
    if not (job.can_climb and isinstance(error, _MODELS_FAULTS)):
        raise error
    if job.call.is_batch and not isinstance(error, errors.TransientError):
        raise error  # Its items are asked alone first, which this model may well manage.
    conversation, run, failed = job.conversation, job.scope.run, job.model
    old_id = conversation.id
    # Its background commands must end before the next model works in the same folder.
    await wait_shielded(run.runtime.engine().submit(lambda backend: backend.release(old_id)))

    # The failed turns would be paid for again at the higher price, and may be what was too long.
    conversation.restore([])
    job.remember(Remembered(tuple(conversation.settled_history), replace=True))
    job.set_remote_handle(None)
    job.task.conversation = conversation.id
    stand_on(job, job.rung + 1)

    job.pending_prompt = prompt = _handover(job, error)
    await result_of(job.save("working", extra={"unheard": prompt}))
    text = f"{failed} failed, so {job.model} takes over: {headline(error.message, 200)}"
    run.emit(Noted(run.id, job.task.id, job.task.name, text))
    return prompt


def _handover(job: Job, error: errors.AgentError) -> str:
    notes = [f"Another model has tried this, and failed: {sendable(error.message)}"]
    if (answer := getattr(error, "answer", None)) is not None:
        notes.append(f"Its last answer:\n{sendable(as_text(answer))}")
    if job.acted:
        notes.insert(0, "What an earlier try changed or did has not been undone.")
    return "\n\n".join([job.call.prompt, *notes])[:MAX_PROMPT_CHARS]
