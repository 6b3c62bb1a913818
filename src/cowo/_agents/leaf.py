"""From a prompt to a value: replayed if the journal has it, and paid for once if not."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import anyio

from cowo._agents import keys
from cowo._agents.conversation import Conversation, Snapshot
from cowo._agents.effects import current_effects, tracking
from cowo._agents.job import Job
from cowo._agents.judging import Rejection, judge, parse
from cowo._agents.options import Options
from cowo._agents.portability import require_portable
from cowo._agents.retries import take_turn
from cowo._backend import IDLE_TIMEOUT, Json
from cowo._concurrency.bridges import wait_shielded
from cowo._errors import ContextTooLong, CowoError, InvalidArgument, NoAnswer, RequestRejected
from cowo._journal.journal import Record
from cowo._text import digest, headline, require_text

_MISS = object()
before_calling: list[Callable[[], None]] = []
"""Where an actor system learns that one of its Python handlers calls an agent."""


def begin(
    options: Options, start: Snapshot | None, *, lasting: bool = False, forkable: bool = False
) -> Conversation:
    conversation = Conversation(start, lasting=lasting, forkable=forkable)
    if options.worktree is not False:
        from cowo._agents.workspace import Workspace

        conversation.workspace = Workspace(options)
    return conversation


def with_context(
    defaults: Mapping[str, Any], start: Snapshot | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    return {**defaults, **(start.inherited_options if start else {}), **given}


async def answer(job: Job) -> Any:
    """The caller releases the slot, so that it can first queue what the answer unblocks."""
    require_text("prompt", job.prompt)
    for hook in before_calling:
        hook()
    run, conversation = job.scope.run, job.conversation
    if run.runtime.rehearsal:
        job.options = job.options.for_rehearsal()
    content = keys.content_of(job)
    number, is_repeat = run.occurrences.claim(content)
    try:
        call = digest(content, number, await _identify(job))
        job.key = await keys.with_files(call, job.options)
        record = None if is_repeat else _recorded(job)
        job.task.key = job.key
        value = await _replay(job, record) if record and record.stage == "accepted" else _MISS
        if value is _MISS:
            # A reused answer runs no tool or check, and so none of their agents.
            with run.noting_refusal(content), tracking(repeated=False):
                value = await _work(job, record if record and record.stage != "accepted" else None)
            await _allow_for_own_edits(job, call)
    except BaseException:
        run.occurrences.failed(content, number)
        raise
    if job.may_have_written:
        current_effects().made.add(conversation.history_hash)
    return conversation.workspace.result(value) if conversation.workspace else value


async def _identify(job: Job) -> Json:
    """Who would answer."""
    require_portable(job.options)
    keys.require_files(job.options)
    spec, runtime = job.options.thread_spec(), job.scope.run.runtime
    runtime.watches_closely |= job.options.idle_timeout < IDLE_TIMEOUT
    profile = await runtime.engine().call(lambda backend: backend.profile(spec))
    job.model = profile.model
    return profile.identity


def _recorded(job: Job) -> Record | None:
    journal = job.scope.run.journal
    record = journal.record(job.key)
    if record and "same_as" in record.details:
        job.key = record.details["same_as"]
        return journal.record(job.key)
    return record


async def _allow_for_own_edits(job: Job, call: str) -> None:
    """An agent that edits its own `inputs` must not outdate its own result."""
    if job.acted and job.options.inputs:
        with contextlib.suppress(InvalidArgument):  # It has deleted one.
            journal, key = job.scope.run.journal, await keys.with_files(call, job.options)
            if journal.record(key) is None:
                journal.save(key, Record("accepted", details={"same_as": job.key}))


async def _replay(job: Job, record: Record) -> Any:
    conversation = job.conversation
    value = parse(job, record.answer)
    if isinstance(value, Rejection):  # The schema's validators have changed.
        return _MISS
    if conversation.workspace and not await conversation.workspace.replay(record.details["git"]):
        return _MISS
    if conversation.lasting:
        _restore(job)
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
            _restore(job)
            job.take_over(unfinished)
        job.task.conversation = conversation.id

        spec = options.thread_spec(cwd)
        if unfinished and unfinished.stage == "answered":
            text = unfinished.answer
        else:
            text = await take_turn(job, spec, job.pending_prompt if unfinished else job.prompt)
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

    job.save("accepted", text, await _release_and_commit(job))
    _advance(job, text, len(conversation.history))
    return value


async def _release_and_commit(job: Job) -> dict[str, Any]:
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
    saved = await workspace.commit(f"{headline(job.task.name, 72)}\n\nRun: {job.scope.run.id}")
    if not conversation.lasting and (kept := await workspace.close()):
        saved["kept"] = str(kept)
    return {"git": saved}


async def _clean_up_failed(job: Job, error: BaseException, *, resumed: bool) -> None:
    journal = job.scope.run.journal
    # A rejection may have a passing cause. One that greets a resumed history is held against it.
    refused_again = resumed and type(error) is RequestRejected and not job.task.own_tokens
    if refused_again or isinstance(error, ContextTooLong | NoAnswer):
        with contextlib.suppress(CowoError):
            journal.forget(job.key)
    try:
        saved = await _release_and_commit(job)
        if saved and not saved["git"]["branch"] and (record := journal.record(job.key)):
            journal.save(job.key, replace(record, details={**record.details, "clean": True}))
    except CowoError as trouble:
        error.add_note(f"Its worktree was left as it is: {trouble}")
    else:
        if branch := saved.get("git", {}).get("branch"):
            error.add_note(f"Its unfinished changes are on the git branch {branch}")


def _restore(job: Job) -> None:
    conversation, run = job.conversation, job.scope.run
    if conversation.lasting:
        run.runtime.release_soon(conversation.id)
    conversation.restore(run.journal.history(job.key, conversation.history))
    job.mark_saved()


def _advance(job: Job, text: str, length: int) -> None:
    job.conversation.settle(digest(job.key, text, length), length, job.bookmark)
