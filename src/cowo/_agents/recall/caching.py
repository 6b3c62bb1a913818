"""Share agents' answers between runs, through a cache.

An entry holds an answer with the commands and files that it relied on, called its *basis*. It is
used only if those commands still give the same output, and those files are unchanged. Paths are
stored relative to the project's root, so that an entry also serves other clones.
"""

import contextlib
import dataclasses
import time
from typing import NamedTuple

from cowo._agents.recall import keys, lookup
from cowo._agents.state.job import Job
from cowo._backend import Json, Remembered
from cowo._codex.thread_setup.history import outlined
from cowo._concurrency.bridges import result_of
from cowo._concurrency.sync_calls import in_thread
from cowo._concurrency.workers import BEFORE_A_SLOT
from cowo._events import Recalled
from cowo._journal.journal import Record
from cowo._journal.projects import names_in, relocated
from cowo._reuse.basis import Basis
from cowo._reuse.commands import ROOT, RecordedCommand, repeat
from cowo._reuse.folder import any_changed
from cowo._text import digest

_OUTPUT_SHOWN = 10_000


class _Cached(NamedTuple):
    answer: str
    commands: list[RecordedCommand]
    files: dict[str, str]
    """The digest, by path, of each file that the answer relied on and no command read."""
    rung: int
    """The position, in the call's list of models, of the model that answered."""


def number_of(job: Job) -> int | None:
    """Return the call's number among identical calls, or None if it cannot use the cache."""
    run = job.scope.run
    shared = job.conversation.shared
    is_elsewhere = job.options.fleet or job.conversation.workspace
    if not run.reuse.cache or job.call.anonymous or is_elsewhere or shared is None:
        return None
    shape = keys.portable_shape(run, job.options, job.call.prompt)
    return run.occurrences.claim(digest("cache", shape, shared))


async def key_of(job: Job, number: int) -> str:
    asked = await keys.portable(job.scope.run, job.options, job.call.prompt)
    key = digest(asked, job.conversation.shared, number)
    # An entry with no commands must not answer a call that wants them repeated.
    return digest(key, "files") if job.options.verify == "files" else key


async def recall(job: Job, key: str) -> Record | None:
    """Find a cached answer that still holds, and record it in the run as not yet checked."""
    run = job.scope.run
    if not (cache := run.reuse.cache) or run.reuse.is_redone(job.task):
        return None
    root = _root(job)
    runner = lookup.runner_for(run, job.options.thread_spec(), job)
    for entry in await in_thread(cache.get, key, lane=BEFORE_A_SLOT):
        if (cached := _parsed(entry, job)) is None:
            continue
        began = time.time()
        paths = [relocated(path, ROOT, root) for path in cached.files]
        if paths and await in_thread(keys.versions_of, paths) != list(cached.files.values()):
            continue
        results = list(
            zip(cached.commands, await repeat(cached.commands, root, runner), strict=True)
        )
        if not all(command.gave(result, root) for command, result in results):
            continue

        # The cache stores no command's output, so the history gets the output of the repeats above.
        seen = [
            (command.script_in(root), (result.stdout + result.stderr)[:_OUTPUT_SHOWN])
            for command, result in results
        ]
        answer = relocated(cached.answer, ROOT, root)
        job.remember(Remembered(tuple(outlined(job.key[:16], job.call.prompt, seen, answer))))
        job.use_rung(cached.rung)
        if recorder := job.start_recording(None, began):
            recorder.basis.commands = cached.commands
            recorder.basis.images = paths
            recorder.basis.complete = job.options.verify != "files"
        await job.finish_recording(keys.input_paths(job.options))
        await result_of(job.save("answered", answer))
        run.emit(Recalled(run.id, job.task.id, job.task.name, job.call.prompt, answer))
        return Record("answered", answer, job.details(), kind="agent")
    return None


async def offer(job: Job, key: str, record: Record) -> str | None:
    """Cache the answer, and return a digest of it that holds in any run, or None if unshareable."""
    cache = job.scope.run.reuse.cache
    basis = job.basis_in(record)
    if not cache or job.task.steering_notes or not _can_be_shared(job, record, basis):
        return None
    root = _root(job)
    names = await in_thread(names_in, root) if root in record.answer else ()
    answer = relocated(record.answer, root, ROOT, names)
    commands = basis.commands if basis and job.options.verify != "files" else []
    # A reused answer is not stored, as the files that its key covers may have changed since.
    if not job.task.reused:
        entry = {"answer": answer, "rung": job.rung}
        entry["commands"] = [dataclasses.asdict(command) for command in commands]
        files = await in_thread(_versions_seen, basis) if basis else {}
        if files is not None:
            await in_thread(cache.put, key, entry | {"images": relocated(files, root, ROOT)})
    return digest(key, answer, [command.output for command in commands])


def _can_be_shared(job: Job, record: Record, basis: Basis | None) -> bool:
    if not basis:
        return job.options.lean and not record.details["acted"]
    # Even a digest would give away a short file of secrets.
    has_secrets = any("/.env" in path for path in basis.paths())
    is_known = basis.complete or job.options.verify == "files"
    return is_known and not (has_secrets or basis.searched or job.may_have_acted(job.key, record))


def _versions_seen(basis: Basis) -> dict[str, str] | None:
    """Return digests of the files that the answer relied on, or None if one changed meanwhile."""
    named = basis.paths() if basis.only_files else ()
    paths = sorted({*basis.images, *(path for path in named if path.startswith(f"{basis.root}/"))})
    versions = dict(zip(paths, keys.versions_of(paths), strict=True))
    if any_changed(paths, basis.began):
        return None
    return {path: version for path, version in versions.items() if version or path in basis.images}


def _root(job: Job) -> str:
    return job.place.root if job.place else job.scope.run.reuse.facts.root


def _parsed(entry: Json, job: Job) -> _Cached | None:
    """Return the cache entry, or None if it is malformed or does not fit the job."""
    with contextlib.suppress(KeyError, TypeError):
        commands = [RecordedCommand(**command) for command in entry["commands"]]
        cached = _Cached(entry["answer"], commands, entry["images"], entry["rung"])
        is_sound = type(cached.rung) is int and 0 <= cached.rung < len(job.rungs)
        is_sound &= isinstance(cached.files, dict) and all(map(RecordedCommand.is_sound, commands))
        if is_sound and not (job.options.lean and (commands or cached.files)):
            return cached
    return None
