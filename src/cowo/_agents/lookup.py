"""Finding a call's record in the journal, and setting it aside if it no longer holds."""

import time

from cowo._agents import keys, validity
from cowo._agents.job import Job
from cowo._agents.judging import Rejection, parse
from cowo._agents.validity import Outdated
from cowo._backend import Json
from cowo._events import Outdated as RunsAgain
from cowo._journal import steering_notes
from cowo._journal.journal import Journal, Record
from cowo._reuse.basis import Basis
from cowo._reuse.claims import Claim
from cowo._reuse.shell import is_within
from cowo._text import digest

_REDONE = "redo was asked for"


async def find(job: Job, claim: Claim, identity: Json, *, is_repeat: bool) -> Record | None:
    """Give the job its key, and return the record to reuse or to go on from.

    A caller's own retry of a call that has just failed starts afresh.
    """
    run, options, claims = job.scope.run, job.options, job.scope.run.reuse.claims
    files = await keys.files_digest(job)
    job.key = own_key = keys.key_of(claim, claim.number, identity, files)
    is_elsewhere = options.fleet or job.conversation.workspace
    if not is_elsewhere and (not options.lean or options.inputs or options.images):
        job.place = await run.reuse.watcher.place(options.cwd, job.rungs[0][1].instruction_files)

    record, reason = None, None
    if run.resumed or is_repeat:
        await validity.refuse_undone_work(run)
        record = await _read(job, own_key)
        own_key = job.key
        if record is None and files and claim.parts.get("model") == digest(identity)[:8]:
            record = await _read_despite_own_edits(job, claim)
    if record and not is_repeat:
        outdated = None
        if claim.key is None and "check" not in record.details:
            outdated = await _adopt_first_format(job, claim, identity, files, record)
        record, reason = await _if_valid(job, record, outdated)
        if reason and job.key != own_key:
            job.key, job.effects = own_key, None
        elif reason:
            await _supersede(job)

    if claim.key != job.key and not job.call.anonymous:
        parts = keys.parts_of(job, claim, identity, files)
        if not (record or reason or is_repeat):
            record, reason = await _in_place_of(job, claim, parts)
        claims.assign(claim, job.key, job.task.name, parts)
    if reason:
        run.emit(RunsAgain(run.id, job.task.id, job.task.name, reason))
    if claim.values:
        job.on_tools_ended = lambda: claims.note_varying(claim.values, keys.values_of(job))
    job.task.key = job.key
    return None if is_repeat else record


async def _read(job: Job, key: str) -> Record | None:
    def read(journal: Journal, key: str) -> tuple[str, Record | None, Json, list[str]]:
        superseded: Json = {}
        while (record := journal.record(key)) and "same_as" in record.details:
            key, superseded = record.details["same_as"], record.details
        return key, record, superseded, steering_notes.kept(journal, key)

    job.key, record, superseded, notes = await job.scope.run.journal.call(read, key)
    job.task.steering_notes, job.effects = tuple(notes), superseded.get("next_effects")
    if record is None:
        return None
    facts = job.scope.run.reuse.facts
    answer, details = facts.restored_prose(record.answer), facts.restored(record.details)
    return Record(record.stage, answer, details, record.flaw)


async def _read_despite_own_edits(job: Job, claim: Claim) -> Record | None:
    """The record from before the run's agents changed the job's `inputs`, if only they did."""
    own_key, watcher = job.key, job.scope.run.reuse.watcher
    if claim.key and (record := await _read(job, claim.key)) and "basis" in record.details:
        basis, inputs = Basis.load(record.details["basis"]), keys.input_paths(job.options)

        def touches(paths: set[str]) -> bool:
            return any(is_within(path, it) for path in basis.absolute(paths) for it in inputs)

        await watcher.catch_up(basis.root, job.began)
        with watcher.lock:
            worked, log = (basis.began, basis.until), watcher.log
            changed = log.disturbed(job.key, basis.root, worked, job.task.added_at)
            changed |= log.changed_by_run(basis.root, basis.began, by_agent=False)
            if touches(log.changed_by_run(basis.root, basis.began)) and not touches(changed):
                return record
    return await _read(job, own_key)


async def _adopt_first_format(
    job: Job, claim: Claim, identity: Json, files: str, record: Record
) -> Outdated | None:
    """Such a record knows its check by name, and its call by the order in which that came."""
    if job.options.check:
        job.scope.run.journal.queue(Journal.amend, job.key, check=keys.check_of(job))
    if claim.values and record.details["acted"]:
        second = keys.key_of(claim, 2, identity, files)
        if await job.scope.run.journal.call(Journal.record, second):
            reason = "its answer may be that of a like call whose tools carried other values"
            return Outdated(reason, acted=True)
    return None


async def _if_valid(
    job: Job, record: Record, outdated: Outdated | None
) -> tuple[Record | None, str | None]:
    """The record, or else why it will not do. One to be judged again comes back as `answered`."""
    run, disturbed = job.scope.run, False
    if run.reuse.is_redone(job.task):
        job.effects = digest("redone", job.key)
        return None, _REDONE
    if job.place and "basis" in record.details:
        verdict = await validity.verify(job, record)
        outdated, disturbed = verdict.outdated, verdict.disturbed
    if record.flaw and not outdated:
        outdated = Outdated(record.flaw, acted=job.has_acted(record))

    if outdated and not (outdated.acted and validity.is_kept(run, job.task.name, outdated)):
        # What follows an agent that changes nothing stays valid, if the answer does not change.
        if is_harmless := not outdated.acted:
            run.reuse.note_unasked_rerun()
        if not is_harmless or record.stage == "accepted":
            job.effects = job.effects_of(record) if is_harmless else None
        return None, outdated.reason

    if job.place:
        settled = outdated or record.stage != "accepted"
        run.reuse.watcher.use(job.key, confirmed=time.time() if settled else None)
    if record.stage == "accepted" and _needs_judging(job, record, disturbed=disturbed):
        return Record("answered", record.answer, record.details), None
    return record, None


def _needs_judging(job: Job, record: Record, *, disturbed: bool) -> bool:
    if isinstance(parse(job, record.answer), Rejection):  # The schema's validators have changed.
        return True
    if not job.options.check or job.call.replay_only:
        return False
    if "check" in record.details and not keys.is_check_of(job, record.details):
        return True
    # It may look at the files. But a repair would be an act that nobody has asked for.
    return disturbed and not job.has_acted(record)


async def _supersede(job: Job) -> None:
    """The new work gets a key of its own, and with that its own history and branch."""
    run, old_key = job.scope.run, job.key
    job.key, job.task.steering_notes = digest(old_key, "again"), ()
    await run.journal.call(Journal.amend, old_key, same_as=job.key, next_effects=job.effects)
    run.reuse.watcher.retire(old_key)


async def _in_place_of(
    job: Job, claim: Claim, parts: dict[str, str]
) -> tuple[Record | None, str | None]:
    """For a new call where another was made before: its record if that is kept, or what differs."""
    run, own_key = job.scope.run, job.key
    if run.reuse.is_redone(job.task):
        return None, _REDONE
    if not (earlier := run.reuse.claims.predecessor(claim, job.task.name)):
        return None, None
    names = [name for name in parts | earlier.parts if parts.get(name) != earlier.parts.get(name)]
    if not (names and earlier.key):
        return None, None
    reason = keys.WHY_CHANGED.get(names[0], f"its option {names[0]} changed")

    # To edit a task is to ask for it again. These two can happen with nobody asking.
    follows_rerun = run.reuse.has_unasked_rerun and set(names) <= keys.FROM_UPSTREAM
    has_new_object = names == ["values"] and run.reuse.claims.differ_in_attributes(claim, earlier)
    if (follows_rerun or has_new_object) and not job.conversation.workspace:
        record = await _read(job, earlier.key)
        if record and job.has_acted(record):
            if validity.is_kept(run, job.task.name, Outdated(reason, acted=True)):
                await run.journal.call(
                    Journal.save, own_key, Record("accepted", None, {"same_as": job.key})
                )
                run.reuse.watcher.use(job.key, confirmed=time.time())
                return record, None
            run.reuse.watcher.retire(job.key)
        await _read(job, own_key)
    return None, reason if earlier.task == job.task.name else None
