"""Answers that other runs have paid for. One is taken only if its commands still agree."""

import contextlib
import dataclasses
import time

from cowo._agents import keys, validity
from cowo._agents.job import Job
from cowo._backend import Json, Remembered
from cowo._codex.observations import outlined
from cowo._concurrency.bridges import result_of
from cowo._concurrency.sync_calls import in_thread
from cowo._events import Recalled
from cowo._journal.journal import Record
from cowo._journal.projects import names_in, relocated
from cowo._reuse.commands import ROOT, Command
from cowo._text import digest

_OUTPUT_SHOWN = 10_000


def number_of(job: Job) -> int | None:
    """Its place among identical calls. None if the cache is not for it."""
    run, conversation = job.scope.run, job.conversation
    is_elsewhere = job.options.fleet or conversation.workspace
    if not run.reuse.cache or job.call.anonymous or is_elsewhere or conversation.shared is None:
        return None
    shape = keys.portable_shape(run, job.options, job.call.prompt)
    return run.occurrences.claim(digest("cache", shape, conversation.shared))


async def key_of(job: Job, number: int) -> str:
    asked = await keys.portable(job.scope.run, job.options, job.call.prompt)
    key = digest(asked, job.conversation.shared, number)
    # An entry with no commands must not answer a call that wants them repeated.
    return digest(key, "files") if job.options.verify == "files" else key


async def recall(job: Job, key: str) -> Record | None:
    """Put a cached answer in the journal, as one that has yet to be judged."""
    run = job.scope.run
    if not (cache := run.reuse.cache) or run.reuse.is_redone(job.task):
        return None
    root = _root(job)
    for entry in await in_thread(cache.get, key):
        if (parsed := _parsed(entry, job)) is None:
            continue
        answer, commands, images, job.rung = parsed
        began = time.time()
        results = await validity.repeat(job, commands, root)
        if not all(it.gave(result, root) for it, result in zip(commands, results, strict=True)):
            continue
        paths = [relocated(path, ROOT, root) for path in images]
        if paths and await in_thread(keys.versions_of, paths) != list(images.values()):
            continue

        # The cache holds no output of any command. For the history, these runs have given it.
        outputs = [(it.stdout + it.stderr)[:_OUTPUT_SHOWN] for it in results]
        seen = [(it.script_in(root), out) for it, out in zip(commands, outputs, strict=True)]
        answer = relocated(answer, ROOT, root)
        job.remember(Remembered(tuple(outlined(job.key[:16], job.call.prompt, seen, answer))))
        if recorder := job.start_recording(None, began):
            recorder.basis.commands, recorder.basis.images = commands, paths
        await job.finish_recording(keys.input_paths(job.options))
        await result_of(job.save("answered", answer))
        run.emit(Recalled(run.id, job.task.id, job.task.name, job.call.prompt, answer))
        return Record("answered", answer, job.details())
    job.rung = 0
    return None


async def offer(job: Job, key: str, record: Record) -> str | None:
    """Store the answer if it may be shared, and return a digest of it that holds in any run."""
    run, root, basis = job.scope.run, _root(job), job.basis_in(record)
    commands, images = (basis.commands, basis.images) if basis else ([], [])
    if basis and job.options.verify == "files":
        commands, images = [], await in_thread(basis.opened_files)
    if basis:
        is_known = basis.complete or job.options.verify == "files"
        is_plain = is_known and not basis.searched and not job.has_acted(record)
        # Even a digest would give away a short file of secrets.
        is_plain &= not any("/.env" in path for path in basis.paths())
    else:
        is_plain = job.options.lean and not record.details["acted"]
    if not is_plain or job.task.steering_notes or not (cache := run.reuse.cache):
        return None

    versions = await in_thread(keys.versions_of, images) if images else []
    names = await in_thread(names_in, root) if root in record.answer else ()
    entry = {
        "answer": relocated(record.answer, root, ROOT, names),
        "rung": job.rung,
        "commands": [dataclasses.asdict(command) for command in commands],
        "images": dict(zip(relocated(images, root, ROOT), versions, strict=True)),
    }
    if not job.task.reused:  # Or the files that its key covers may have changed since.
        await in_thread(cache.put, key, entry)
    return digest(key, entry["answer"], [command.output for command in commands])


def _root(job: Job) -> str:
    return job.place.root if job.place else job.scope.run.reuse.facts.root


def _parsed(entry: Json, job: Job) -> tuple[str, list[Command], dict[str, str], int] | None:
    with contextlib.suppress(KeyError, TypeError):
        images, rung = entry["images"], entry["rung"]
        commands = [Command(**command) for command in entry["commands"]]
        is_sound = type(rung) is int and 0 <= rung < len(job.rungs)
        is_sound &= isinstance(images, dict) and all(it.is_sound() for it in commands)
        if is_sound and not (job.options.lean and (commands or images)):
            return entry["answer"], commands, images, rung
    return None
