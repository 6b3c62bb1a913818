"""Act on what `lookup` has found for a call: reuse the record, replace it, or stop the run.

The run's *journal* stores each record under a *key*, the hash of all that shapes the answer. A
resumed run *stops* when a record is out of date but its work had side effects, since repeating
those needs the user's consent. An *effects digest* stands for such side effects in later keys.
"""

import asyncio
import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from cowo._agents.judging import Rejection, parse
from cowo._agents.recall import keys, lookup
from cowo._agents.recall.keys import Asked
from cowo._agents.recall.lookup import Lookup
from cowo._agents.state.job import Job, Stored
from cowo._concurrency.sync_calls import in_thread
from cowo._events import Noted, Outdated
from cowo._journal.journal import Journal, Record
from cowo._reuse.claims import CallClaim
from cowo._reuse.decision import REDO_WAS_ASKED, Decision, outdated_run, stop_for_unknown_call
from cowo._reuse.inspector import Inspection
from cowo._runtime.run import Run
from cowo._runtime.scope import Scope
from cowo._text import digest

_POLL_SECONDS = 0.05


async def take_up(job: Job, asked: Asked, *, is_retry: bool) -> Record | None:
    """Give the job its key, and return the record to reuse or to continue from.

    `is_retry` marks a caller's own retry of a call that has just failed, which starts afresh.
    """
    run = job.scope.run
    claims = run.reuse.claims
    predecessor = None
    if is_retry:
        found = Lookup((await lookup.read(run, asked.key))._replace(record=None))
    elif run.resumed:
        predecessor, found = await _look_up(job, asked)
    else:
        found = Lookup(Stored(asked.key))

    stored = await _act_on(job, found)
    job.adopt(stored)
    if job.call.anonymous:
        return stored.record
    was_kept = found.inspection and found.inspection.decision.action == "keep"
    if was_kept and predecessor is not asked.claim and found.judged is not found.own:
        asked.claim.borrowed = True
    if asked.claim.key != job.key or was_kept:
        asked.claim.opaque = asked.opaque
        claims.assign(asked.claim, job.key, job.task.name, keys.parts_of(job, asked))
    if predecessor and found.judged is not found.own:
        claims.replace(predecessor)
    if run.resumed and (borrower := claims.hold(asked.claim, job.key)):
        reason = "the answer that was kept for it is that of another call, which is made too"
        stop(run, {borrower.task: stop_for_unknown_call(reason)})
    if job.place or job.options.tools or job.options.mcp or job.options.fleet:
        run.reuse.watcher.use(job.key)
    return stored.record


async def take_up_items(scope: Scope, item_keys: Sequence[str]) -> dict[str, str]:
    """Return the reusable answers for a map's items by key, and copy cached ones to the journal."""
    recorded, cached = await lookup.find_items(scope, item_keys)
    if cached:
        await scope.run.journal.call(Journal.save_all, _as_records(cached))
    return recorded | cached


async def record_items(run: Run, answers: Mapping[str, str]) -> None:
    """Save the answers for a map's items, given by key, in the journal and the cache."""
    await run.journal.call(Journal.save_all, _as_records(answers))
    if cache := run.reuse.cache:
        await in_thread(cache.put_answers, answers)


async def refuse_to_pay_for_a_stop(job: Job) -> None:
    """Raise `OutdatedRun` before paying for work, if this resumed run is bound to stop later."""
    run = job.scope.run
    while run.reuse.claims.may_stop:
        await job.slot.release_and_await(asyncio.sleep(_POLL_SECONDS))
    if stops := await _foreseen_stops(run):
        stop(run, stops)


def stop(run: Run, stops: Mapping[str, Decision]) -> NoReturn:
    """Halt the run. `stops` names the tasks that cannot go on until the user decides."""
    run.halt(error := outdated_run(stops))
    raise error.for_agent(None)


async def _foreseen_stops(run: Run) -> dict[str, Decision]:
    return await run.reuse.foreseen_stops(lookup.runner_for(run, None)) if run.resumed else {}


async def _look_up(job: Job, asked: Asked) -> tuple[CallClaim | None, Lookup]:
    """Return the recorded call that this one is, or is taken for, and what the journal has."""
    reuse = job.scope.run.reuse
    claim = asked.claim
    if job.call.anonymous:
        return None, await lookup.find(job, asked, None)
    if claim.key:
        return claim, await lookup.find(job, asked, claim)
    parts = keys.parts_of(job, asked)
    while True:
        predecessor = reuse.claims.predecessor(
            claim, job.task.name, parts, by_position=reuse.has_unasked_rerun
        )
        found = await lookup.find(job, asked, predecessor)
        if not (predecessor and found.inspection) or found.judged is found.own:
            return predecessor, found
        if not (stops := await _stops_for(job, found)):
            reuse.claims.may_stop.discard(claim.id)
        # A wrong guess matters only if it stops the run or hands out an answer, so only then is it
        # worth waiting for tasks that have yet to begin.
        guess_matters = stops or found.inspection.decision.action == "keep"
        since = time.monotonic() if guess_matters else -math.inf
        while reuse.claims.may_yet_be_made(predecessor, since):
            await job.slot.release_and_await(asyncio.sleep(_POLL_SECONDS))
        if reuse.claims.is_awaited(predecessor):
            return predecessor, found


async def _stops_for(job: Job, found: Lookup) -> dict[str, Decision]:
    """Return the tasks, by name, at which the run must stop if it acts on what was found."""
    assert found.judged
    assert found.inspection
    run = job.scope.run
    decision = found.inspection.decision
    if decision.action == "stop":
        return await _foreseen_stops(run) | {job.task.name: decision}
    is_unasked = decision.reason != REDO_WAS_ASKED and run.reuse.choices.outdated == "stop"
    if decision.action == "run again" and is_unasked:
        foreseen = await _foreseen_stops(run)
        return await run.reuse.stops_after(found.judged.key, job.task.name, decision) | foreseen
    return {}


async def _act_on(job: Job, found: Lookup) -> Stored:
    run = job.scope.run
    own, judged, inspection = found
    if not (judged and inspection):
        if run.reuse.is_redone(job.task):
            _announce(job, REDO_WAS_ASKED)
        return own
    decision = inspection.decision
    if stops := await _stops_for(job, found):
        stop(run, stops)
    if decision.action == "keep":
        text = f"its recorded answer is kept, although {decision.reason}"
        run.emit(Noted(run.id, job.task.id, job.task.name, text))
    if decision.action != "run again":
        return _reused(job, judged, inspection)

    _announce(job, decision.reason)
    run.reuse.note_rerun(is_asked=decision.reason == REDO_WAS_ASKED)
    return await _superseded(job, own, inspection) if judged is own else own


def _reused(job: Job, stored: Stored, inspection: Inspection) -> Stored:
    """Return the record to reuse. If it must be checked again, its stage becomes "answered"."""
    run = job.scope.run
    record = stored.record
    assert record
    is_settled = inspection.decision.action == "keep" or record.stage != "accepted"
    if "basis" in record.details and (is_settled or inspection.confirmed_at):
        run.reuse.watcher.use(stored.key, time.time() if is_settled else inspection.confirmed_at)
    if inspection.workers_report and inspection.decision.action == "keep":
        run.reuse.traces.keep(record.details["turns"], inspection.workers_report)
    if record.stage != "accepted":
        return stored
    # An older record has no fingerprint of its check. The key matched the check's name, so the
    # current check is taken to be the same.
    if job.options.check and "check" not in record.details:
        run.journal.queue(Journal.amend, stored.key, check=keys.check_of(job))
    if _needs_judging(job, record, inspection):
        return stored._replace(record=dataclasses.replace(record, stage="answered"))
    return stored


def _needs_judging(job: Job, record: Record, inspection: Inspection) -> bool:
    if isinstance(parse(job, record.answer), Rejection):  # The schema's validators have changed.
        return True
    if not job.options.check or job.call.replay_only:
        return False
    if "check" in record.details and not keys.is_check_of(job, record.details):
        return True
    # The check may read files that have changed. It is not rerun after work with side effects,
    # because a rejection would make the agent act again without being asked.
    return inspection.needs_check and not inspection.acted


async def _superseded(job: Job, old: Stored, inspection: Inspection) -> Stored:
    """Give the work that replaces `old` a new key, and so a history and branch of its own."""
    assert old.record
    effects = old.effects
    if inspection.decision.reason == REDO_WAS_ASKED:
        effects = digest("redone", old.key)
    # Keep the old effects digest, so that later tasks stay valid if the answer is the same.
    elif not inspection.acted:
        effects = job.effects_of(old)
    elif old.record.stage == "accepted":
        effects = None
    key = digest(old.key, "again")
    await job.scope.run.journal.call(Journal.amend, old.key, same_as=key, next_effects=effects)
    return Stored(key, effects=effects)


def _as_records(answers: Mapping[str, str]) -> dict[str, Record]:
    return {key: Record("accepted", text, kind="item") for key, text in answers.items()}


def _announce(job: Job, reason: str) -> None:
    run = job.scope.run
    run.emit(Outdated(run.id, job.task.id, job.task.name, reason))
