"""The paid part of a call: turns and repairs, until an answer is accepted and recorded."""

import contextlib
import time
from pathlib import Path
from typing import Any

import anyio

from cowo._agents import keys, ladder
from cowo._agents.job import Job
from cowo._agents.judging import Rejection, final_error, judge
from cowo._agents.retries import take_turn
from cowo._concurrency.bridges import result_of, wait_shielded
from cowo._errors import (
    AgentError,
    CheckFailed,
    ContextTooLong,
    CowoError,
    NoAnswer,
    RequestRejected,
)
from cowo._journal.journal import Journal, Record
from cowo._reuse import program


async def work(job: Job, unfinished: Record | None) -> tuple[Any, Record]:
    """The value and its record. It goes on from where `unfinished` left off."""
    conversation, options, run = job.conversation, job.options, job.scope.run
    workspace, cwd, climb = conversation.workspace, options.cwd, ladder.Climb(job)
    await job.slot.take()
    try:
        if workspace:
            run.raise_if_halted(job.scope.since)
            # An answer that is judged again has a commit, even if its branch is gone.
            saved = unfinished.details.get("git") if unfinished else None
            has_commit = saved is not None and await workspace.replay(saved)
            cwd, has_branch = await workspace.open(run, job.task.name, job.key)
            wrote = unfinished and unfinished.details["acted"] and "clean" not in unfinished.details
            if wrote and not (has_commit or has_branch):
                unfinished = None  # Its history would speak of changes that are gone.
        if unfinished:
            await job.restore_history()
            job.take_over(unfinished)
        job.task.conversation = conversation.id
        job.start_recording(unfinished, time.time())

        climb.begin(unfinished)
        recorded = unfinished.answer if unfinished and unfinished.stage == "answered" else None
        text, prompt = recorded, job.pending_prompt if unfinished else job.call.prompt
        repairs, check = 0, None
        while True:
            try:
                text = await _turn(job, prompt) if text is None else text
                check = keys.check_of(job) if check is None else check
                if not isinstance(value := await _judge(job, text, cwd), Rejection):
                    break
                if repairs == options.repairs:
                    raise await final_error(job, value)
                repairs, prompt = repairs + 1, value.repair
            except AgentError as error:
                repairs, prompt = 0, await climb.step_up(error)
            text = recorded = None
    except BaseException as error:
        with anyio.CancelScope(shield=True):
            await _clean_up_failed(job, climb, error, resumed=unfinished is not None)
        raise

    # What changed while the check ran is its own state, such as a count of its calls.
    steady = dict(check.items() & keys.check_of(job).items()) if options.check else None
    extra = {"check": steady, **await _release_and_commit(job, text)}
    await result_of(job.save("accepted", text, extra))
    ladder.stand_on(job, job.rung)
    job.task.reused = recorded is not None
    return value, Record("accepted", text, job.details() | extra, kind="agent")


async def _turn(job: Job, prompt: str | None) -> str:
    workspace = job.conversation.workspace
    spec = workspace.thread_spec(job.options) if workspace else job.options.thread_spec()
    try:
        tools_writes = program.reporting_to(job.recorder.code_reached) if job.recorder else None
        with tools_writes or contextlib.nullcontext():
            return await take_turn(job, spec, prompt)
    finally:
        with anyio.CancelScope(shield=True):
            await job.finish_recording(keys.input_paths(job.options))


async def _judge(job: Job, text: str, cwd: Path) -> Any:
    if not job.options.check or job.conversation.workspace:
        return await judge(job, text, cwd)
    # A check may well format the files that its agent has edited.
    edited = job.recorder.edited_files() if job.recorder else ()
    with job.scope.run.reuse.watcher.running_code(edited):
        return await judge(job, text, cwd)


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


async def _clean_up_failed(
    job: Job, climb: ladder.Climb, error: BaseException, *, resumed: bool
) -> None:
    journal, is_own = job.scope.run.journal, ladder.is_own(error)
    # Keep the history after a first rejection, which may be temporary. If the first request of a
    # resume is rejected too, drop it, and start afresh next time.
    refused_again = resumed and type(error) is RequestRejected and not job.task.own_tokens
    is_dead_end = is_own and (refused_again or isinstance(error, ContextTooLong | NoAnswer))
    with contextlib.suppress(CowoError):
        await climb.give_up(error, drop_history=is_dead_end)
    try:
        saved = await _release_and_commit(job)
        if saved and not saved["git"]["branch"]:
            await journal.call(Journal.amend, job.key, clean=True)
    except CowoError as trouble:
        error.add_note(f"Its worktree was left as it is: {trouble}")
    else:
        if branch := saved.get("git", {}).get("branch"):
            error.add_note(f"Its unfinished changes are on the git branch {branch}")
        if saved and job.conversation.workspace and is_own and isinstance(error, CheckFailed):
            error.changes = job.conversation.workspace.result(error.answer)
