"""Move an agent's call to its next model when the current one cannot do the work.

A list of models in the `model` option is a *ladder*, and each entry is a *rung*. An *outage* is a
passing failure of the provider, such as a lost connection, as opposed to a bad answer.
"""

from typing import NamedTuple

from cowo import _errors as errors
from cowo._agents.checking import sendable
from cowo._agents.state.job import Job
from cowo._backend import Json, Remembered
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._events import Noted
from cowo._journal.journal import Journal, Record
from cowo._text import MAX_PROMPT_CHARS, as_text, headline

_ERRORS_ANOTHER_MODEL_MAY_AVOID = (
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
    """The call's record, history and token count when an outage made it leave a rung."""

    record: Record | None
    history: list[Json]
    tokens: int


def stand_on(job: Job, rung: int) -> None:
    """Stay on the rung that answered, so that later turns reuse its thread and cache."""
    job.use_rung(rung)
    if rung:
        options = job.conversation.options
        job.conversation.options = {**options, "model": options["model"][rung - len(job.rungs) :]}


def raised_by_this_agent(error: BaseException) -> bool:
    """Return True for this agent's own failure.

    An error from a nested agent that a check or tool called has `error.agent` set.
    """
    return isinstance(error, errors.AgentError) and error.agent is None


class Climb:
    """One call's progress up its ladder, including the rung on which a resumed run would start."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._before_outage: _BeforeOutage | None = None

    async def step_up(self, error: errors.AgentError) -> str:
        """Switch to the next model, and return the prompt for it.

        Raises `error` if there is no next model, or if another model would do no better.
        """
        job = self._job
        is_outage = isinstance(error, errors.TransientError)
        if not (
            job.can_climb
            and isinstance(error, _ERRORS_ANOTHER_MODEL_MAY_AVOID)
            and raised_by_this_agent(error)
        ):
            raise error
        if job.call.is_batch and not is_outage:
            # A failed batch is first retried item by item, which this model may well manage.
            raise error
        conversation = job.conversation
        run = job.scope.run
        failed = job.model
        old_id = conversation.id
        # The old thread's background commands must end before the next model uses the folder.
        await wait_shielded(run.runtime.engine().submit(lambda backend: backend.release(old_id)))
        if not is_outage:
            self._before_outage = None
        elif not self._is_still_out():
            self._before_outage = await run.journal.call(self._as_recorded)

        # Drop the failed turns. The next model would charge for them again, probably at a higher
        # price, and they may be what overflowed the context.
        conversation.restore([])
        job.remember(Remembered(tuple(conversation.settled_history), replace=True))
        job.set_remote_handle(None)
        job.task.conversation = conversation.id
        job.use_rung(job.rung + 1)

        prompt = _prompt_with(job, *_notes_on(error))
        job.pending_prompt = prompt
        await result_of(job.save("working", extra={"unheard": prompt}))
        text = f"{failed} failed, so {job.model} takes over: {headline(error.message, 200)}"
        run.emit(Noted(run.id, job.task.id, job.task.name, text))
        return prompt

    async def give_up(self, error: BaseException, *, drop_history: bool) -> None:
        """Prepare the conversation and the journal for a later try, after the call failed."""
        job = self._job
        run = job.scope.run
        # The next turn starts on a lower rung, so it cannot use this model's thread.
        if job.rung and job.conversation.lasting:
            run.runtime.release_soon(job.conversation.id)
            job.conversation.restore(job.conversation.history)
        if isinstance(error, errors.TransientError | errors.FatalError) and self._is_still_out():
            # Go back to the rung from before the outage. Otherwise a short loss of network would
            # leave every resumed agent on its most expensive model.
            assert self._before_outage
            record, history, _ = self._before_outage
            await run.journal.call(_rewind, job.key, record, history)
        elif drop_history:
            await run.journal.call(_rewind, job.key, await self._start_of_rung(), [])

    def _is_still_out(self) -> bool:
        """Return True if an outage made the job leave a rung, and it has used no tokens since."""
        before = self._before_outage
        return before is not None and before.tokens == self._job.task.own_tokens

    def _as_recorded(self, journal: Journal) -> _BeforeOutage:
        job = self._job
        history = journal.history(job.key, job.conversation.settled_history)
        return _BeforeOutage(journal.record(job.key), history, job.task.own_tokens)

    async def _start_of_rung(self) -> Record | None:
        """Return a record that restarts the current rung. The first rung needs none."""
        job = self._job
        run = job.scope.run
        if not job.rung or not (record := await run.journal.call(Journal.record, job.key)):
            return None
        anew = {"unheard": run.reuse.facts.stored(_prompt_with(job)), "ticket": None, "paid": -1}
        return Record("working", None, record.details | anew, kind="agent")


def _rewind(journal: Journal, key: str, record: Record | None, history: list[Json]) -> None:
    """Replace the record and history under `key`, or delete them if `record` is None."""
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
