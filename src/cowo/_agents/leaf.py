"""Answer one call to an agent: reuse a recorded answer that still holds, or else ask the model.

This is the *leaf* that graphs, sessions, maps and plain calls all end in. Answers are recorded in
the run's *journal* under a *key*, the hash of all that shapes them. A *claim* numbers a call among
those that ask the same. A *slot* is a place in the concurrency limit.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from cowo._admission.limiter import Slot
from cowo._agents.arguments.options import Options
from cowo._agents.arguments.portability import require_portable
from cowo._agents.judging import parse
from cowo._agents.paying import ladder
from cowo._agents.paying.work import work
from cowo._agents.recall import caching, keys, reusing
from cowo._agents.state.effects import current_effects, tracking
from cowo._agents.state.job import AgentCall, Job, NotRecorded
from cowo._agents.state.snapshots import snapshot_of
from cowo._backend import IDLE_TIMEOUT, Json
from cowo._concurrency.sync_calls import in_thread
from cowo._concurrency.workers import BEFORE_A_SLOT
from cowo._journal.journal import Record
from cowo._runtime.scope import Scope
from cowo._text import require_text

before_calling: list[Callable[[], None]] = []
"""Functions to call before each agent call. Actors use one to notice a handler calling an agent."""


async def answer(call: AgentCall, scope: Scope, slot: Slot | None = None) -> Any:
    """Return the agent's answer to `call`. `scope.task` is the task that asks.

    A caller that passes a slot must release it too. It can thus queue the tasks that the answer
    unblocks before another task takes the slot.
    """
    assert scope.task
    require_text("prompt", call.prompt)
    for hook in before_calling:
        hook()
    conversation = call.conversation
    runtime = scope.run.runtime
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
    for caller in scope.tasks:  # A step that waits for an agent changes no files meanwhile.
        scope.run.reuse.watcher.end_code(caller)
    try:
        return await _reuse_or_work(job)
    finally:
        if slot is None:
            job.slot.release()
            scope.run.reuse.watcher.answer_returned()


async def _reuse_or_work(job: Job) -> Any:
    run = job.scope.run
    call = job.call
    conversation = job.conversation
    # Claim before the first `await`, so that identical calls are numbered in the order they were
    # made.
    values, opaque = keys.values_of(job)
    claim, is_retry = keys.claim(job, values)
    number = caching.number_of(job)
    if values:
        job.on_tools_ended = lambda: run.reuse.claims.note_varying(values, keys.values_of(job)[0])
    try:
        asked = keys.Asked(claim, opaque, await _identify(job), await keys.files_digest(job))
        await _watch_project(job)
        record = await reusing.take_up(job, asked, is_retry=is_retry)
        run.spend.recognise_limits(job.key)
        cache_key = await caching.key_of(job, number) if number else None
        if cache_key and not (record or is_retry or call.replay_only):
            record = await caching.recall(job, cache_key)
        if record and record.stage == "accepted" and await _replay(job, record):
            value = parse(job, record.answer)
        elif call.replay_only:
            if record:
                job.take_over(record)
            raise NotRecorded
        else:
            run.reuse.claims.end_replay(claim)
            unfinished = record if record and record.stage != "accepted" else None
            await reusing.refuse_to_pay_for_a_stop(job)
            # Agents that a tool or check starts do not run when this answer is reused, so their
            # effects must stay out of later keys.
            with run.noting_refusal(claim.content), tracking(repeated=False):
                pilot = run.runtime.pilot
                async with (
                    pilot.admitting(job.scope.tasks, job.slot)
                    if pilot
                    else contextlib.nullcontext()
                ):
                    value, record = await work(job, unfinished)
    except BaseException:
        if not call.anonymous:
            run.reuse.claims.failed(claim)
        conversation.keep_failed_turn(job.key)
        raise
    finally:
        run.reuse.claims.end_replay(claim)

    conversation.settle(job.history_hash(job.key, record), record.details["length"], job.bookmark)
    conversation.shared = await caching.offer(job, cache_key, record) if cache_key else None
    conversation.effects = job.effects_of(job.stored_as(record))
    current_effects().made |= {conversation.effects} - {""}
    if not (workspace := conversation.workspace):
        return value
    workspace.note_author(run, await snapshot_of(conversation, job.scope, call.options))
    return workspace.result(value)


async def _identify(job: Job) -> Json:
    """Resolve the call's models into `job.rungs`, and return the settings that identify them."""
    rungs = job.options.rungs()
    for options in rungs:
        require_portable(options)
    if job.options.inputs or job.options.images:
        await in_thread(keys.require_files, job.options, lane=BEFORE_A_SLOT)
    runtime = job.scope.run.runtime
    runtime.has_short_idle_timeout |= job.options.idle_timeout < IDLE_TIMEOUT
    for options in rungs:
        job.rungs.append((options, await runtime.engine().profile(options.thread_spec())))
    first, *later = (profile.identity for _, profile in job.rungs)
    return first | {"then": later} if later else first


async def _watch_project(job: Job) -> None:
    """Start to watch the agent's folder for changes, if the answer can depend on local files."""
    options = job.options
    is_elsewhere = options.fleet or job.conversation.workspace
    if not is_elsewhere and (not options.lean or options.inputs or options.images):
        _, profile = job.rungs[0]
        job.place = await job.scope.run.reuse.watcher.place(options.cwd, profile.instruction_files)


async def _replay(job: Job, record: Record) -> bool:
    """Take over the recorded work, and return False if git no longer has it."""
    conversation = job.conversation
    if conversation.workspace and not await conversation.workspace.replay(record.details["git"]):
        return False
    if conversation.lasting:
        await job.restore_history()
    job.take_over(record)
    ladder.stand_on(job, record.details.get("rung", 0))
    job.task.reused = True
    return True
