"""Compute *keys*, the hashes that decide whether two calls to an agent are the same call.

A run's *journal* records answers under keys, so that a resumed run can reuse them. The cache that
runs share uses *portable* keys, which do not depend on where the project is. A *claim* numbers a
call among those of its run that ask the same. A tool *carries* the values that its function
captures.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cowo._agents.arguments.content import require_image
from cowo._agents.arguments.options import KEYED, Options, names_in
from cowo._agents.state.effects import current_effects
from cowo._agents.state.job import Job
from cowo._backend import Json
from cowo._concurrency.sync_calls import in_thread
from cowo._concurrency.workers import BEFORE_A_SLOT
from cowo._errors import InvalidArgument
from cowo._journal.projects import relocated
from cowo._reuse.claims import CallClaim
from cowo._reuse.commands import ROOT
from cowo._runtime.run import Run
from cowo._secrets import without_credentials
from cowo._text import digest, plain

_IMAGE_TYPES = {".gif", ".jpeg", ".jpg", ".png", ".webp"}
_NOT_INPUT = {".git", "__pycache__"}
# These two patterns find the variables whose values are left out of keys as likely credentials.
# Stored keys depend on them, so they can never change. `_settings` covers their false matches.
_NAME_LEFT_OUT = re.compile(
    r"KEY|SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|PRIVATE|CONNECTION_?STRING"
    r"|(^|_)(PASS|PAT|DSN|JWT|AUTH|AUTHORIZATION|BEARER)(_|$)|_PWD$",
    re.IGNORECASE,
)
_VALUE_LEFT_OUT = re.compile(r"://[^/\s:@]*:[^/\s]+@|-----BEGIN [A-Z ]*PRIVATE KEY")


_AS_KEYED: dict[str, Callable[[Any], object]] = {
    "cwd": str,
    "inputs": lambda paths: sorted(map(str, paths)),
    "images": lambda paths: list(map(str, paths)),
    "tools": lambda tools: [(t.spec.name, t.spec.description, t.spec.parameters) for t in tools],
    "mcp": lambda servers: {
        name: [server.get(part) for part in ("command", "args", "url", "enabled_tools")]
        for name, server in servers.items()
    },
    # A rotated credential is no reason to pay again.
    "env": lambda env: {
        name: "" if _is_left_out(name, value) else value for name, value in env.items()
    },
    "schema": lambda schema: schema.original,
    "check": lambda check: getattr(check, "__name__", True),
}
"""Functions that extract the part of an option that goes into a key, if it is not the whole value.
"""


WHY_CHANGED = {
    "upstream": "what it depends on changed",
    "after": "what it depends on changed",
    "history": "an earlier turn of its conversation changed",
    "prompt": "its prompt changed",
    "model": "its model or provider changed",
    "files": "its inputs or images changed",
    "values": "a value that its tools or its env carry changed",
}
"""The reason to show when a part from `parts_of` has changed, for the parts that are not options.
"""
FROM_UPSTREAM = {"upstream", "after", "history", "prompt"}
"""The parts that another agent's answer can change."""


class Asked(NamedTuple):
    """All that identifies a call in the journal."""

    claim: CallClaim
    opaque: dict[str, str]
    """The types of the values that the call's tools carry and that cannot be compared, by name."""
    identity: Json
    """The settings that identify the model and provider."""
    files: str
    """A digest of the call's `inputs` and `images`."""

    @property
    def key(self) -> str:
        return key_of(self.claim, self.claim.number, self.identity, self.files)


def claim(job: Job, values: dict[str, str]) -> tuple[CallClaim, bool]:
    """Claim the call's place in the journal, using only what is known without any I/O.

    Returns the claim, and whether the call is a retry of one that has just failed.
    """
    reuse = job.scope.run.reuse
    shaping = _shaping(job)
    rest = job.call.upstream, job.conversation.history_hash
    content = reuse.facts.digest(job.call.prompt, shaping, *rest)
    question = content
    if job.call.anonymous:
        return CallClaim(question, {}, "", "", content, number=1), False
    if shaping.pop("check", None):
        question = reuse.facts.digest(job.call.prompt, shaping, *rest)
    return reuse.claims.claim(question, content, values)


def key_of(claim: CallClaim, number: int, identity: Json, files: str) -> str:
    call = digest(claim.content, number, identity)
    return digest(call, files) if files else call


def parts_of(job: Job, asked: Asked) -> dict[str, str]:
    """Return a digest of each thing that the call is made of, to tell which has changed."""
    shaping = _shaping(job)
    call = job.call
    shaping.pop("check", None)
    parts: Json = {"upstream": call.upstream, "history": job.conversation.history_hash}
    parts |= {"prompt": call.prompt, **shaping, "model": asked.identity}
    parts |= {"files": asked.files, "values": asked.claim.values}
    return {
        name: job.scope.run.reuse.facts.digest(part)[:8] for name, part in parts.items() if part
    }


def values_of(job: Job) -> tuple[dict[str, str], dict[str, str]]:
    """Return digests of the values that can differ between calls whose options look the same.

    These are the values that tools carry, and the variables from `_settings`. The second result is
    the value for `Asked.opaque`.
    """
    hashed = job.scope.run.reuse.facts.digest
    settings = _settings(job.options)
    values = {f"env.{name}": hashed(value)[:16] for name, value in settings.items()}
    opaque: dict[str, str] = {}
    for tool in job.options.tools:
        from cowo._reuse import captured

        carried = captured.values_of(tool, hashed)
        values |= {f"{tool.spec.name}.{name}": value for name, value in carried.digests.items()}
        opaque |= {f"{tool.spec.name}.{name}": kind for name, kind in carried.opaque.items()}
    return values, opaque


def check_of(job: Job) -> dict[str, str]:
    """Return the fingerprint of the job's check, by which a resumed run notices a changed check."""
    if not job.options.check:
        return {}
    from cowo._reuse import captured

    return captured.fingerprint_of(job.options.check, job.scope.run.reuse.facts.digest)


def is_check_of(job: Job, details: Json) -> bool:
    """Return True if the job's check is the one that accepted the recorded answer."""
    recorded = details["check"]
    return recorded is not None and recorded.items() <= check_of(job).items()


async def portable(run: Run, options: Options, text: str) -> str:
    """Return a digest of all that shapes the answer to `text`, the same in any run and clone."""
    spec = options.thread_spec()
    root = run.reuse.facts.root
    profile = await run.runtime.engine().profile(spec)
    paths: tuple[str, ...] = ()
    if not options.lean:
        place = await run.reuse.watcher.place(options.cwd, profile.instruction_files)
        root = place.root
        paths = place.instructions

    def files() -> object:
        instructions = dict.fromkeys(filter(None, versions_of(paths)))
        return list(instructions), _file_hashes(options)

    found = await in_thread(files) if paths or options.inputs or options.images else None
    shape = portable_shape(run, options, text, root)
    return digest(shape, profile.model, profile.identity, relocated(found, root, ROOT))


def portable_shape(run: Run, options: Options, text: str, root: str | None = None) -> str:
    shaping = {**_keyed(options), "check": None, "worktree": None, "settings": _settings(options)}
    used = plain({name: value for name, value in shaping.items() if value}, str)
    return digest(relocated([text, used], root or run.reuse.facts.root, ROOT))


def _keyed(options: Options) -> dict[str, Any]:
    """Return the options that go into a key.

    Unset options are left out, so that a release which adds an option keeps the old keys.
    """
    given = {name: value for name in names_in(KEYED) if (value := getattr(options, name))}
    given["sandbox"] = "read-only" if options.lean else str(options.sandbox)
    # The temperature is keyed as text, since 0 would be dropped as unset. ZERO_WHERE_TAKEN, a map's
    # default, is not a float and is left out.
    given.pop("temperature", None)
    if isinstance(options.temperature, float):
        given["temperature"] = str(options.temperature)
    for name in given.keys() & _AS_KEYED.keys():
        given[name] = _AS_KEYED[name](given[name])
    return given


def _shaping(job: Job) -> dict[str, Any]:
    workspace = job.conversation.workspace
    shaping = _keyed(job.options)
    shaping |= {"worktree": workspace and workspace.identity, "after": current_effects().before}
    return {name: value for name, value in shaping.items() if value}


def _is_left_out(name: str, value: str) -> bool:
    return bool(_NAME_LEFT_OUT.search(name) or _VALUE_LEFT_OUT.search(value))


def _settings(options: Options) -> dict[str, str]:
    """Return the non-secret parts of the variables that keys leave out, such as SORT_KEY=date."""
    left_out = {name: value for name, value in options.env.items() if _is_left_out(name, value)}
    harmless = {name: without_credentials(name, value) for name, value in left_out.items()}
    return {name: value for name, value in harmless.items() if value}


def require_files(options: Options) -> None:
    for name, paths in (("inputs", options.inputs), ("images", options.images)):
        for path in paths:
            if not (options.cwd / path).exists():
                raise InvalidArgument(f"{name}: {str(options.cwd / path)!r} does not exist")
    for image in options.images:
        if image.suffix.lower() not in _IMAGE_TYPES or not (options.cwd / image).is_file():
            raise InvalidArgument(f"images: {str(image)!r} is not a PNG, JPEG, GIF or WebP file")
        require_image(options.cwd / image)


async def files_digest(job: Job) -> str:
    """Return a digest of the job's `inputs` and `images` as they are now, or "" if it has none."""
    if not (job.options.inputs or job.options.images):
        return ""
    hashes = await in_thread(_file_hashes, job.options, lane=BEFORE_A_SLOT)
    return job.scope.run.reuse.facts.digest(hashes)


def input_paths(options: Options) -> list[str]:
    return [os.path.normpath(options.cwd / path) for path in (*options.inputs, *options.images)]


def versions_of(paths: Iterable[str]) -> list[str]:
    """Return the hash of each file, or "" for a file that cannot be read."""
    files = map(Path, paths)
    return [_hash(file) if os.access(file, os.R_OK) and file.is_file() else "" for file in files]


def _file_hashes(options: Options) -> list[tuple[str, str]]:
    require_files(options)
    # Inputs are sorted, as their order means nothing and a glob's varies. Images keep their order.
    roots = [options.cwd / path for path in (*sorted(options.inputs), *options.images)]
    try:
        return [(str(file), _hash(file)) for root in roots for file in _files(root)]
    except OSError as error:
        raise InvalidArgument(f"cannot read an input or image: {error}") from None


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(set(subfolders) - _NOT_INPUT)
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
