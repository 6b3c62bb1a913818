"""Find what a run has recorded for an agent's call, and whether it still holds. Nothing is changed.

The run's *journal* stores each record under a *key*, the hash of all that shapes the answer. A
*claim* tells a call apart from others that ask the same. If a call's key has no record, the call
may be an edited form of a recorded one, its *predecessor*. A record's *basis* lists the commands
and files that its answer relied on. A *flaw* is a reason not to reuse a record.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

from cowo._agents.recall import keys
from cowo._agents.recall.keys import Asked
from cowo._agents.state.job import Job, Stored
from cowo._backend import CommandOutput, Json, RemoteBackend, ThreadSpec
from cowo._concurrency.sync_calls import in_thread
from cowo._journal import steering_notes
from cowo._journal.journal import Journal, Record
from cowo._reuse.claims import CallClaim
from cowo._reuse.commands import Runner
from cowo._reuse.decision import Evidence, decide, flaw_of_carrying, stop_for_unknown_call
from cowo._reuse.forecast import reaches_outside
from cowo._reuse.inspector import Inquiry, Inspection
from cowo._runtime.run import Run
from cowo._runtime.scope import Scope


class Lookup(NamedTuple):
    own: Stored
    """The journal's entry under the call's own key."""
    judged: Stored | None = None
    """The entry that was inspected: the call's own, or else its predecessor's. It is None if
    neither has a record.
    """
    inspection: Inspection | None = None


async def find(job: Job, asked: Asked, predecessor: CallClaim | None) -> Lookup:
    """Look up the call's own record, or else its predecessor's, and inspect whether it holds."""
    run = job.scope.run
    own = await read(run, asked.key)
    if own.record:
        return Lookup(
            own, own, await _inspect(job, own, await _doubt_about(job, asked, own.record))
        )
    if not (predecessor and predecessor.key):
        return Lookup(own)
    earlier = await read(run, predecessor.key)
    if not earlier.record:
        return Lookup(own)
    inspection = await _inspect_predecessor(job, asked, predecessor, earlier)
    decision = inspection.decision
    if decision.action in ("keep", "stop") and predecessor is not asked.claim:
        parts = keys.parts_of(job, asked)
        if not run.reuse.claims.is_only_match(predecessor, asked.claim, job.task.name, parts):
            reason = f"either it is a new call, or it is a recorded one and {decision.reason}"
            inspection = inspection._replace(decision=stop_for_unknown_call(reason))
    return Lookup(own, earlier, inspection)


async def read(run: Run, key: str) -> Stored:
    """Return what the journal has under `key`, or under the key that has taken its place."""

    def follow(journal: Journal, key: str) -> Stored:
        superseded: Json = {}
        while (record := journal.record(key)) and "same_as" in record.details:
            superseded = record.details
            key = superseded["same_as"]
        notes = tuple(steering_notes.kept(journal, key))
        return Stored(key, record, notes, superseded.get("next_effects"))

    stored = await run.journal.call(follow, key)
    if not (record := stored.record):
        return stored
    facts = run.reuse.facts
    answer = facts.restored_prose(record.answer)
    details = facts.restored(record.details)
    return stored._replace(record=dataclasses.replace(record, answer=answer, details=details))


async def find_items(scope: Scope, item_keys: Sequence[str]) -> tuple[Json, Json]:
    """Return the reusable answers for a map's items by key: the journal's, and the cache's.

    Such an answer depends on nothing but its key, so thousands are looked up at once.
    """
    assert scope.task
    run = scope.run
    redo = run.reuse.is_redone(scope.task)

    def holds(flaw: str = "") -> bool:
        return decide(Evidence(flaw=flaw, redo=redo)).action == "reuse"

    if not holds():
        return {}, {}
    records = await run.journal.call(Journal.records, item_keys)
    recorded = {key: record.answer for key, record in records.items() if holds(record.flaw)}
    if not (cache := run.reuse.cache) or not (missing := set(item_keys) - recorded.keys()):
        return recorded, {}
    return recorded, await in_thread(cache.get_answers, missing)


def runner_for(run: Run, spec: ThreadSpec | None, job: Job | None = None) -> Runner:
    """Return a way to repeat commands read-only and offline, whatever the agent was allowed."""

    async def run_script(script: str, timeout: float, root: str) -> CommandOutput:
        confined = dataclasses.replace(spec or ThreadSpec(root), sandbox="read-only", network=False)
        # Copies of the project lie in a folder that the sandbox would otherwise hide.
        if root.startswith(str(run.reuse.folder_for_copies)):
            confined = dataclasses.replace(confined, readable=(*confined.readable, root))
        if job:
            await job.slot.take()
        return await run.runtime.engine().call_cancellable(
            lambda backend: backend.run_command(confined, script, timeout=timeout)
        )

    return run_script


async def _inspect(job: Job, stored: Stored, flaw: str, *, redo: bool = False) -> Inspection:
    reuse = job.scope.run.reuse
    assert stored.record
    evidence = Evidence(
        acted=job.may_have_acted(stored.key, stored.record),
        flaw=flaw or stored.record.flaw,
        redo=redo or reuse.is_redone(job.task),
        on_outdated=reuse.choices.outdated,
    )
    if "turns" in stored.record.details:
        return await _inspect_on_worker(job, stored.record.details, evidence)
    if evidence.redo or not (basis := job.basis_in(stored.record)):
        return Inspection(decide(evidence), evidence.acted)
    basis.only_files = job.options.verify == "files"
    # The process that did the unfinished work may have died before it began to watch these paths.
    if stored.record.stage != "accepted":
        await in_thread(reuse.watcher.watch, basis.root, basis.paths(), basis.began)
    inquiry = Inquiry(
        stored.key,
        basis,
        job.began,
        runner=runner_for(job.scope.run, job.options.thread_spec(), job),
        instructions=job.place.instructions if job.place and not job.options.lean else (),
        beside=job.task.added_at,
        has_check=bool(job.options.check),
    )
    return await reuse.inspector.inspect(inquiry, evidence)


async def _inspect_on_worker(job: Job, details: Json, evidence: Evidence) -> Inspection:
    """Inspect a record of remote turns, by asking their worker whether its folder has changed."""
    run = job.scope.run
    spec = job.options.thread_spec()
    is_confined = not (spec.sandbox == "full-access" or spec.network or spec.tools or spec.mcp)
    if is_confined and not run.reuse.traces.may_have_written(details["turns"]):
        evidence = dataclasses.replace(evidence, acted=False)
    report = None
    if spec.fleet:
        question = run.reuse.traces.question(spec)
        report = await run.runtime.engine().call_cancellable(
            lambda backend: cast(RemoteBackend, backend).folder_report(
                question, details.get("host")
            )
        )
        if not (evidence.flaw or run.reuse.traces.still_holds(details["turns"], report)):
            evidence = dataclasses.replace(evidence, flaw="its worker's folder has changed")
    return Inspection(decide(evidence), evidence.acted, workers_report=report)


async def _doubt_about(job: Job, asked: Asked, record: Record) -> str:
    """Return why the record may belong to another call that only looks the same, or else ""."""
    if not (asked.claim.values and _may_have_called_a_tool(record)):
        return ""
    if asked.opaque:
        return flaw_of_carrying(min(asked.opaque.values()))
    # A record with no claim was found by the order of the calls alone.
    second = keys.key_of(asked.claim, 2, asked.identity, asked.files)
    if not asked.claim.key and (await read(job.scope.run, second)).record:
        return "its answer may be that of a like call whose tools carried other values"
    return ""


async def _inspect_predecessor(
    job: Job, asked: Asked, predecessor: CallClaim, earlier: Stored
) -> Inspection:
    assert earlier.record
    reuse = job.scope.run.reuse
    parts = keys.parts_of(job, asked)
    before = predecessor.parts
    differing = [name for name in parts | before if parts.get(name) != before.get(name)]
    if differing == ["files"] and await _edited_by_own_agents(job, earlier):
        differing = []
    if differing == ["values"] and not _may_have_called_a_tool(earlier.record):
        values = asked.claim.values.items() ^ predecessor.values.items()
        differing = differing if any(name.startswith("env.") for name, _ in values) else []
    if not differing:
        return await _inspect(job, earlier, await _doubt_about(job, asked, earlier.record))

    reason = keys.WHY_CHANGED.get(differing[0], f"its option {differing[0]} changed")
    # Plain code has no edges between tasks. If the user asked to redo a task, and this call differs
    # only in parts that another answer can change, it is taken to follow from that task and is
    # redone too.
    redo = reuse.has_redone and not reuse.has_unasked_rerun and {*differing} <= keys.FROM_UPSTREAM
    if earlier.record.details.keys() & {"basis", "turns"}:
        return await _inspect(job, earlier, reason, redo=redo)
    # Edits in a worktree have no effect until their branch is used.
    spec = job.options.thread_spec()
    is_unconfined = spec.sandbox == "full-access" or (spec.can_write and "worktree" not in before)
    acted = earlier.record.details["acted"] and (is_unconfined or reaches_outside(predecessor))
    redo |= reuse.is_redone(job.task)
    evidence = Evidence(acted, reason, redo=redo, on_outdated=reuse.choices.outdated)
    return Inspection(decide(evidence), acted)


async def _edited_by_own_agents(job: Job, earlier: Stored) -> bool:
    """Return True if only the run's agents have changed the job's `inputs` since `earlier`."""
    if not (basis := earlier.record and job.basis_in(earlier.record)):
        return False
    inquiry = Inquiry(earlier.key, basis, job.began, None, beside=job.task.added_at)
    inputs = keys.input_paths(job.options)
    return await job.scope.run.reuse.inspector.only_agents_edited(inquiry, inputs)


def _may_have_called_a_tool(record: Record) -> bool:
    return bool(record.details.get("basis", record.details)["acted"])
