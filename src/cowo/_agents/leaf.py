"""From a prompt to a value: replayed if the journal has it, and paid for once if not."""

import contextlib
from collections.abc import Callable
from typing import Any

import anyio

from cowo._admission.limiter import Slot
from cowo._agents import keys
from cowo._agents.effects import current_effects, tracking
from cowo._agents.job import Call, Job, NotRecorded
from cowo._agents.judging import Rejection, judge, parse
from cowo._agents.options import Options
from cowo._agents.portability import require_portable
from cowo._agents.retries import take_turn
from cowo._agents.snapshots import snapshot_of
from cowo._backend import IDLE_TIMEOUT, Json
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import (
    CheckFailed,
    ContextTooLong,
    CowoError,
    InvalidArgument,
    NoAnswer,
    RequestRejected,
)
from cowo._journal import steering_notes
from cowo._journal.journal import Journal, Record
from cowo._runtime.scope import Scope
from cowo._text import digest, require_text

_MISS = object()
before_calling: list[Callable[[], None]] = []
"""Where an actor system learns that one of its Python handlers calls an agent."""


async def answer(call: Call, scope: Scope, slot: Slot | None = None) -> Any:
    """The only way to get an answer from an agent. `scope.task` is the task that asks.

    A caller that passes a slot releases it too, and so can first queue what the answer unblocks.
    """
    assert scope.task
    require_text("prompt", call.prompt)
    for hook in before_calling:
        hook()
    conversation, runtime = call.conversation, scope.run.runtime
    await conversation.begin(runtime.env)
    options = Options.resolve({**conversation.options, **call.options}, runtime.env)
    if runtime.rehearsal:
        options = options.for_rehearsal()
    job = Job(
        call,
        options,
        conversation,
        scope,
        scope.task,
        slot or Slot(scope.limiter, options.priority),
    )
    try:
        return await _replay_or_work(job)
    finally:
        if slot is None:
            job.slot.release()


async def _replay_or_work(job: Job) -> Any:
    run, conversation = job.scope.run, job.conversation
    content = keys.content_of(job)
    number, is_repeat = run.occurrences.claim(content)
    try:
        call = digest(content, number, await identify(job))
        job.key = await keys.with_files(call, job.options)
        record = await _look_up(job, is_repeat=is_repeat)
        value = await _replay(job, record) if record and record.stage == "accepted" else _MISS
        if value is _MISS:
            if job.call.replay_only:
                if record:
                    job.take_over(record)
                raise NotRecorded
            # A reused answer runs no tool or check, and so none of their agents.
            with run.noting_refusal(content), tracking(repeated=False):
                value = await _work(job, record if record and record.stage != "accepted" else None)
            await _allow_for_own_edits(job, call)
    except BaseException:
        run.occurrences.failed(content, number)
        raise
    conversation.may_have_written = job.acted and job.options.thread_spec().can_write
    if conversation.may_have_written:
        current_effects().made.add(conversation.history_hash)
    if not conversation.workspace:
        return value
    conversation.workspace.note_author(
        run, await snapshot_of(conversation, job.scope, job.call.options)
    )
    return conversation.workspace.result(value)


async def identify(job: Job) -> Json:
    """Who would answer."""
    require_portable(job.options)
    if job.options.inputs or job.options.images:
        await in_thread(keys.require_files, job.options)
    spec, runtime = job.options.thread_spec(), job.scope.run.runtime
    runtime.has_short_idle_timeout |= job.options.idle_timeout < IDLE_TIMEOUT
    profile = await runtime.engine().call(lambda backend: backend.profile(spec))
    job.model, job.provider = profile.model, profile.provider
    return profile.identity


async def _look_up(job: Job, *, is_repeat: bool) -> Record | None:
    """A caller's own retry of a call that has just failed starts afresh."""

    def read(journal: Journal, key: str) -> tuple[str, Record | None, list[str]]:
        record = None if is_repeat else journal.record(key)
        if record and "same_as" in record.details:
            return read(journal, record.details["same_as"])
        return key, record, steering_notes.kept(journal, key)

    record = None
    if job.scope.run.resumed or is_repeat:
        job.key, record, notes = await job.scope.run.journal.call(read, job.key)
        job.task.steering_notes = tuple(notes)
    job.task.key = job.key
    return record


async def _allow_for_own_edits(job: Job, call: str) -> None:
    """An agent that edits its own `inputs` must not outdate its own result."""

    def add_alias(journal: Journal, key: str) -> None:
        if journal.record(key) is None:
            journal.save(key, Record("accepted", details={"same_as": job.key}))

    if job.acted and job.options.inputs:
        with contextlib.suppress(InvalidArgument):  # It has deleted one.
            await job.scope.run.journal.call(add_alias, await keys.with_files(call, job.options))


async def _replay(job: Job, record: Record) -> Any:
    conversation = job.conversation
    value = parse(job, record.answer)
    if isinstance(value, Rejection):  # The schema's validators have changed.
        return _MISS
    if conversation.workspace and not await conversation.workspace.replay(record.details["git"]):
        return _MISS
    if conversation.lasting:
        await _restore(job)
    job.take_over(record)
    job.task.reused = True
    _advance(job, record.answer, record.details["length"])
    return value


async def _work(job: Job, unfinished: Record | None) -> Any:
    conversation, options, run = job.conversation, job.options, job.scope.run
    workspace, cwd = conversation.workspace, options.cwd
    await job.slot.take()
    try:
        if workspace:
            run.raise_if_halted(job.scope.since)
            cwd, has_earlier_work = await workspace.open(run, job.task.name, job.key)
            wrote = unfinished and unfinished.details["acted"] and "clean" not in unfinished.details
            if wrote and not has_earlier_work:
                unfinished = None  # Its history would speak of changes that are gone.
        if unfinished:
            await _restore(job)
            job.take_over(unfinished)
        job.task.conversation = conversation.id

        spec = workspace.thread_spec(options) if workspace else options.thread_spec()
        if unfinished and unfinished.stage == "answered":
            text = unfinished.answer
        else:
            text = await take_turn(job, spec, job.pending_prompt if unfinished else job.call.prompt)
        repairs = 0
        while isinstance(value := await judge(job, text, cwd), Rejection):
            if repairs == options.repairs:
                raise value.error
            repairs += 1
            text = await take_turn(job, spec, value.repair)
    except BaseException as error:
        with anyio.CancelScope(shield=True):
            await _clean_up_failed(job, error, resumed=unfinished is not None)
        raise

    await result_of(job.save("accepted", text, await _release_and_commit(job, text)))
    _advance(job, text, len(conversation.history))
    return value


async def _release_and_commit(job: Job, text: str | None = None) -> dict[str, Any]:
    """Release a finished thread, commit its worktree, and return what the journal needs."""
    conversation, workspace = job.conversation, job.conversation.workspace
    if not conversation.lasting:
        released = job.scope.run.runtime.engine().submit(
            lambda backend: backend.release(conversation.id, keep_bookmarks=conversation.forkable)
        )
        if workspace:  # Its background commands could still be writing.
            await wait_shielded(released)
    if not workspace or not workspace.is_open:
        return {}
    saved = await workspace.save(job.scope, job.call.prompt, text, close=not conversation.lasting)
    return {"git": saved}


async def _clean_up_failed(job: Job, error: BaseException, *, resumed: bool) -> None:
    journal = job.scope.run.journal
    # Keep the history after a first rejection, which may be temporary. If the first request of a
    # resume is rejected too, drop it, and start afresh next time.
    refused_again = resumed and type(error) is RequestRejected and not job.task.own_tokens
    if refused_again or isinstance(error, ContextTooLong | NoAnswer):
        with contextlib.suppress(CowoError):
            await journal.call(Journal.forget, job.key)
    try:
        saved = await _release_and_commit(job)
        if saved and not saved["git"]["branch"]:
            await journal.call(Journal.amend, job.key, clean=True)
    except CowoError as trouble:
        error.add_note(f"Its worktree was left as it is: {trouble}")
    else:
        if branch := saved.get("git", {}).get("branch"):
            error.add_note(f"Its unfinished changes are on the git branch {branch}")
        if saved and job.conversation.workspace and isinstance(error, CheckFailed):
            error.changes = job.conversation.workspace.result(error.answer)


async def _restore(job: Job) -> None:
    conversation, run = job.conversation, job.scope.run
    if conversation.lasting:
        run.runtime.release_soon(conversation.id)
    conversation.restore(await run.journal.call(Journal.history, job.key, conversation.history))
    job.mark_saved()


def _advance(job: Job, text: str, length: int) -> None:
    job.conversation.settle(digest(job.key, text, length), length, job.bookmark)
