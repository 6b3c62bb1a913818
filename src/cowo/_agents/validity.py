"""Whether what a recorded answer rested on still holds."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cowo._agents.job import Job
from cowo._backend import CommandResult
from cowo._concurrency.bridges import result_of, start_thread
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import OutdatedRun
from cowo._journal.journal import Journal, Record
from cowo._journal.projects import is_checkout
from cowo._reuse import commands
from cowo._reuse.basis import Basis
from cowo._reuse.change_log import ChangeLog
from cowo._reuse.commands import Command
from cowo._reuse.folder import GIT_STATE, UNWATCHED, Folder
from cowo._runtime.run import Run
from cowo._text import digest, headline

_NAMES_SHOWN = 5


class Outdated(NamedTuple):
    reason: str
    files: Sequence[str] = ()
    acted: bool = False
    """Whether doing it again could do harm, and so needs the user's word."""


class Verdict(NamedTuple):
    outdated: Outdated | None = None
    disturbed: bool = False
    """Whether files have changed, and no agent of the run has edited any since."""


async def verify(job: Job, record: Record) -> Verdict:
    watcher, basis = job.scope.run.reuse.watcher, Basis.load(record.details["basis"])
    only = functools.partial(_all_that_it_rests_on, job, basis)
    await watcher.catch_up(basis.root, job.began, only)
    if record.stage != "accepted":  # Its process may have died before it saw to this.
        await in_thread(watcher.watch, basis.root, basis.paths(), basis.began)
    checked_at = time.time()
    with watcher.lock:
        log = watcher.log
        changed = log.disturbed(job.key, basis.root, (basis.began, basis.until), job.task.added_at)
        if job.key in watcher.unchecked and job.key not in log.edits:
            lost = Outdated("it was killed before what it wrote was recorded", acted=basis.acted)
            return Verdict(_against_actor(log, job.key, basis, changed) or lost)
        if not changed:
            return Verdict()
        acted = basis.has_acted(job.key, log)
        by_run = log.changed_by_run(basis.root, basis.began)
        unedited = log.versions_at(basis.root, by_run - changed - {GIT_STATE}, basis.began)
        edited = log.changed_by_run(basis.root, basis.began, by_agent=True)
        outdated = _against_actor(log, job.key, basis, changed) if acted else None

    own, outside, recorded = basis.absolute(by_run), basis.absolute(changed), basis.commands
    if job.options.verify == "files":
        recorded = []
    if changed == {GIT_STATE}:  # Such as a commit of what was there already.
        recorded = [command for command in recorded if "git" in command.script]
    if acted:
        # Its other commands may have effects, and any that sees the run's edits is bound to differ.
        recorded = [it for it in recorded if _is_blind_to(it, basis, own)]
        recorded = [it for it in recorded if not _is_blind_to(it, basis, outside)]
        if not outdated and (differing := await _differing(job, recorded, basis.root)):
            outdated = Outdated(_says_otherwise(differing[0]), sorted(changed), acted=True)
    elif not (outdated := _against_reader(job, basis, outside)):
        folder = watcher.folder(basis.root)
        recorded = await in_thread(_within_reach, recorded, basis, changed, folder)
        differing = [
            command
            for command in await _differing(job, recorded, basis.root)
            if _is_blind_to(command, basis, own) or not _is_blind_to(command, basis, outside)
        ]
        could_be_own = differing and not any(_is_blind_to(it, basis, own) for it in differing)
        # The copy only links to ignored folders, and so could hide a change in one.
        if could_be_own and unedited and folder.named.isdisjoint(changed):
            differing = await _differing_unedited(job, differing, basis.root, unedited)
        outdated = Outdated(_says_otherwise(differing[0])) if differing else None
    if not outdated:
        watcher.use(job.key, confirmed=checked_at)
    return Verdict(outdated, disturbed=changed != {GIT_STATE} and not edited)


def _within_reach(
    recorded: Sequence[Command], basis: Basis, changed: set[str], folder: Folder
) -> list[Command]:
    """The commands that these changes could affect. It blocks."""
    outside = basis.absolute(changed)

    def is_out_of_reach(command: Command) -> bool:
        reach = command.reach(basis.root)
        if reach.only_history and reach.only_reads and command.cwd == commands.ROOT:
            return GIT_STATE not in changed
        return _is_blind_to(command, basis, outside) and all(map(folder.watches_file, reach.paths))

    return [it for it in recorded if UNWATCHED in changed or not is_out_of_reach(it)]


async def _differing_unedited(
    job: Job, recorded: list[Command], root: str, versions: dict[str, str]
) -> list[Command]:
    """Those that still differ with the run's own edits taken back."""
    from cowo._reuse.unedited import UneditedCopy

    run = job.scope.run
    if not await in_thread(is_checkout, Path(root)):
        return recorded
    path = run.runtime.home / "copies" / digest(run.id, root)
    copy = run.reuse.copies.setdefault(root, UneditedCopy(run.reuse.watcher.folder(root), path))
    async with copy.holding(versions) as place:
        return await _differing(job, recorded, place) if place else recorded


async def _differing(job: Job, recorded: Sequence[Command], root: str) -> list[Command]:
    results = await repeat(job, recorded, root)
    return [it for it, result in zip(recorded, results, strict=True) if not it.gave(result, root)]


async def repeat(job: Job, recorded: Sequence[Command], root: str) -> list[CommandResult]:
    """Read-only and with no network, whatever the agent itself was allowed."""
    spec = job.options.thread_spec()
    is_copy = job.place and root != job.place.root  # That lies in COWO_HOME, which is hidden.
    readable = (*spec.readable, root) if is_copy else spec.readable
    spec = dataclasses.replace(spec, sandbox="read-only", network=False, readable=readable)

    async def run(script: str, timeout: float) -> CommandResult:
        await job.slot.take()
        engine = job.scope.run.runtime.engine()
        return await engine.call_cancellable(
            lambda backend: backend.run_command(spec, script, timeout=timeout)
        )

    return await commands.repeat(recorded, root, run)


def _says_otherwise(command: Command) -> str:
    return f"`{headline(command.script.replace(commands.ROOT, '.'), 80)}` gives another result now"


async def refuse_undone_work(run: Run) -> None:
    """Raise `OutdatedRun` if agents' edits are gone. Only the first call of a run looks."""
    reuse = run.reuse
    if not reuse.watcher.log.edits or reuse.choices.outdated != "stop":
        return
    with reuse.watcher.lock:
        reuse.preflight = reuse.preflight or start_thread(_refuse_undone_work, run)
    try:
        await result_of(reuse.preflight)
    except OutdatedRun as error:
        raise error.for_agent(None) from None


def is_kept(run: Run, task: str, outdated: Outdated) -> bool:
    """For work that has had effects, which the user must decide on. If they have not, it raises."""
    if run.reuse.choices.outdated == "stop":
        run.halt(error := outdated_run({task: outdated}))
        raise error.for_agent(None)
    return run.reuse.choices.outdated == "keep"


def outdated_run(tasks: dict[str, Outdated]) -> OutdatedRun:
    lines = [f"  {name!r}: {it.reason}" for name, it in list(tasks.items())[: 4 * _NAMES_SHOWN]]
    if more := len(tasks) - len(lines):
        lines.append(f"  and {more} more, in .tasks")
    error = OutdatedRun(
        "\n".join(
            ["work that has had effects is out of date, and is not repeated unasked:", *lines]
        )
        + "\nPass outdated='redo' (--outdated redo) to do it again, or 'keep' to go on as it is"
    )
    error.tasks = {name: list(it.files) for name, it in tasks.items()}
    return error


def _refuse_undone_work(run: Run) -> None:
    watcher, redone, found = run.reuse.watcher, run.reuse.redone_names(), {}
    keys = watcher.earlier_authors()
    records = [run.journal.queue(Journal.record, key) for key in keys]
    bases = {
        key: Basis.load(run.reuse.facts.restored(record.details["basis"]))
        for key, read in zip(keys, records, strict=True)
        if (record := read.result()) and "basis" in record.details
    }
    for root in {basis.root for basis in bases.values()}:
        watcher.scan_once(root)
    with watcher.lock:
        for key, basis in bases.items():
            changed = watcher.log.disturbed(key, basis.root, (basis.began, basis.until))
            outdated = changed and _against_actor(watcher.log, key, basis, changed)
            if outdated and basis.has_acted(key, watcher.log) and basis.task not in redone:
                found[basis.task] = outdated
    if found:
        raise outdated_run(found)


def _all_that_it_rests_on(job: Job, basis: Basis) -> set[str] | None:
    """None unless that is a few known files, which are quicker to look at than the project."""
    reaches = [command.reach(basis.root) for command in basis.commands]
    if job.options.check or basis.may_have_written or not basis.complete or not job.place:
        return None
    is_known = all(reach.only_reads and not reach.searches for reach in reaches)
    return {*basis.paths(), *job.place.instructions} if is_known else None


def _against_actor(log: ChangeLog, key: str, basis: Basis, changed: set[str]) -> Outdated | None:
    if edited := sorted(path for _, path in log.edits.get(key, ()) if path in changed):
        return Outdated(f"its edits to {_listed(edited)} were undone or overwritten", edited, True)
    named = basis.paths()  # Those outside the project are mostly its own scratch files.
    if read := sorted(path for path in changed if f"{basis.root}/{path}" in named):
        return Outdated(f"it read {_listed(read)}, which changed", read, True)
    return None


def _against_reader(job: Job, basis: Basis, changed: set[str]) -> Outdated | None:
    instructions = job.place.instructions if job.place and not job.options.lean else ()
    opened = basis.paths() if job.options.verify == "files" else basis.images
    if files := sorted(changed.intersection([*instructions, *opened])):
        return Outdated(f"{_listed([it.removeprefix(f'{basis.root}/') for it in files])} changed")
    if not basis.complete and job.options.verify != "files":
        return Outdated("files have changed, and not all that it ran can be repeated")
    return None


def _is_blind_to(command: Command, basis: Basis, paths: set[str]) -> bool:
    reach = command.reach(basis.root)
    return reach.only_reads and not any(map(reach.sees, paths))


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
