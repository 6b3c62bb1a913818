"""Do the paid part of an agent's call: take turns until an answer is accepted and recorded.

A rejected answer leads to a *repair*, a further turn that tells the model what was wrong. When
repairs run out, the call moves to the next model, if `model` is a list (see `ladder`).
"""

import contextlib
import time
from pathlib import Path
from typing import Any

import anyio

from cowo._agents.judging import Rejection, final_error, judge
from cowo._agents.paying import ladder
from cowo._agents.paying.retries import take_turn
from cowo._agents.recall import keys
from cowo._agents.state.job import Job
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
    """Return the accepted value and its journal record, continuing from `unfinished` if given."""
    conversation = job.conversation
    options = job.options
    run = job.scope.run
    workspace = conversation.workspace
    cwd = options.cwd
    climb = ladder.Climb(job)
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
                # Start afresh, because the history describes changes that no longer exist.
                unfinished = None
        if unfinished:
            await job.restore_history()
            job.take_over(unfinished)
        job.task.conversation = conversation.id
        job.start_recording(unfinished, time.time())

        job.use_rung(unfinished.details.get("rung", 0) if unfinished else 0)
        recorded = unfinished.answer if unfinished and unfinished.stage == "answered" else None
        text = recorded
        prompt = job.pending_prompt if unfinished else job.call.prompt
        repairs = 0
        check = None
        while True:
            try:
                text = await _turn(job, prompt) if text is None else text
                check = keys.check_of(job) if check is None else check
                if not isinstance(value := await _judge(job, text, cwd), Rejection):
                    break
                if repairs == options.repairs:
                    raise await final_error(job, value)
                repairs += 1
                prompt = value.repair
            except AgentError as error:
                repairs = 0
                prompt = await climb.step_up(error)
            text = None
            recorded = None
    except BaseException as error:
        with anyio.CancelScope(shield=True):
            await _clean_up_failed(job, climb, error, resumed=unfinished is not None)
        raise

    # Record only the captured values of the check that stayed the same while it ran. The others are
    # its own state, such as a count of its calls, and must not make it look like a new check.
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
    # A check may reformat the files that its agent edited, so mark such rewrites as expected.
    edited = job.recorder.edited_files() if job.recorder else ()
    with job.scope.run.reuse.watcher.running_code(edited):
        return await judge(job, text, cwd)


async def _release_and_commit(job: Job, text: str | None = None) -> dict[str, Any]:
    """Release a finished thread, commit its worktree, and return what the journal needs."""
    conversation = job.conversation
    workspace = conversation.workspace
    if not conversation.lasting:
        released = job.scope.run.runtime.engine().submit(
            lambda backend: backend.release(conversation.id, keep_bookmarks=conversation.forkable)
        )
        # The thread's background commands must stop writing before the worktree is committed.
        if workspace:
            await wait_shielded(released)
    if not workspace or not workspace.is_open:
        return {}
    saved = await workspace.save(job.scope, job.call.prompt, text, close=not conversation.lasting)
    return {"git": saved}


async def _clean_up_failed(
    job: Job, climb: ladder.Climb, error: BaseException, *, resumed: bool
) -> None:
    journal = job.scope.run.journal
    is_own = ladder.raised_by_this_agent(error)
    # The provider's first refusal may be temporary, so the history is kept. If it also refuses the
    # first request of a resumed run, the history is dropped, so that the next try starts afresh.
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
