"""Moving a job to the next of its models, when one cannot do the work."""

from typing import NamedTuple

from cowo import _errors as errors
from cowo._agents.checking import sendable
from cowo._agents.job import Job
from cowo._backend import Json, Remembered
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._events import Noted
from cowo._journal.journal import Journal, Record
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


class _BeforeOutage(NamedTuple):
    record: Record | None
    history: list[Json]
    tokens: int


def stand_on(job: Job, rung: int) -> None:
    """The rung that has answered. Later turns stay there, with that model's thread and cache."""
    job.use_rung(rung)
    if rung:
        options = job.conversation.options
        job.conversation.options = {**options, "model": options["model"][rung - len(job.rungs) :]}


def is_own(error: BaseException) -> bool:
    """Not so for the failure of an agent that its check or tool has called, which has a name."""
    return isinstance(error, errors.AgentError) and error.agent is None


class Climb:
    """A job's way up its ladder, and where that leaves a resume if the job fails."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._before_outage: _BeforeOutage | None = None

    def begin(self, unfinished: Record | None) -> None:
        self._job.use_rung(unfinished.details.get("rung", 0) if unfinished else 0)

    async def step_up(self, error: errors.AgentError) -> str:
        """The next model's prompt. Raises `error` if there is none, or it would do no better."""
        job, is_outage = self._job, isinstance(error, errors.TransientError)
        if not (job.can_climb and isinstance(error, _MODELS_FAULTS) and is_own(error)):
            raise error
        if job.call.is_batch and not is_outage:
            raise error  # Its items are asked alone first, which this model may well manage.
        conversation, run, failed = job.conversation, job.scope.run, job.model
        old_id = conversation.id
        # Its background commands must end before the next model works in the same folder.
        await wait_shielded(run.runtime.engine().submit(lambda backend: backend.release(old_id)))
        if not is_outage:
            self._before_outage = None
        elif not self._is_still_out():
            self._before_outage = await run.journal.call(self._as_recorded)

        # The failed turns would be paid for again at a higher price, and may be what was too long.
        conversation.restore([])
        job.remember(Remembered(tuple(conversation.settled_history), replace=True))
        job.set_remote_handle(None)
        job.task.conversation = conversation.id
        job.use_rung(job.rung + 1)

        job.pending_prompt = prompt = _prompt_with(job, *_notes_on(error))
        await result_of(job.save("working", extra={"unheard": prompt}))
        text = f"{failed} failed, so {job.model} takes over: {headline(error.message, 200)}"
        run.emit(Noted(run.id, job.task.id, job.task.name, text))
        return prompt

    async def give_up(self, error: BaseException, *, drop_history: bool) -> None:
        job, run = self._job, self._job.scope.run
        if job.rung and job.conversation.lasting:  # Its next turn is for a lower rung's model.
            run.runtime.release_soon(job.conversation.id)
            job.conversation.restore(job.conversation.history)
        if isinstance(error, errors.TransientError | errors.FatalError) and self._is_still_out():
            # Or a spell without a network would put every agent on its dearest model for good.
            assert self._before_outage
            record, history, _ = self._before_outage
            await run.journal.call(_rewind, job.key, record, history)
        elif drop_history:
            await run.journal.call(_rewind, job.key, await self._start_of_rung(), [])

    def _is_still_out(self) -> bool:
        """Whether it has left a rung for an outage, and no model has done anything since."""
        before = self._before_outage
        return before is not None and before.tokens == self._job.task.own_tokens

    def _as_recorded(self, journal: Journal) -> _BeforeOutage:
        job = self._job
        history = journal.history(job.key, job.conversation.settled_history)
        return _BeforeOutage(journal.record(job.key), history, job.task.own_tokens)

    async def _start_of_rung(self) -> Record | None:
        """None for the first, whose start needs no record."""
        job, run = self._job, self._job.scope.run
        if not job.rung or not (record := await run.journal.call(Journal.record, job.key)):
            return None
        anew = {"unheard": run.reuse.facts.stored(_prompt_with(job)), "ticket": None, "paid": -1}
        return Record("working", None, record.details | anew, kind="agent")


def _rewind(journal: Journal, key: str, record: Record | None, history: list[Json]) -> None:
    if record:
        journal.save_with_history(key, record, history, 0, afresh=True)
    else:
        journal.forget(key)


def _notes_on(error: errors.AgentError) -> list[str]:
    notes = [f"Another model has tried this, and failed: {sendable(error.message)}"]
    if (answer := getattr(error, "answer", None)) is not None:
        notes.append(f"Its last answer:\n{sendable(as_text(answer))}")
    return notes


def _prompt_with(job: Job, *notes: str) -> str:
    if job.acted:
        notes = ("What an earlier try changed or did has not been undone.", *notes)
    return "\n\n".join([job.call.prompt, *notes])[:MAX_PROMPT_CHARS]
