"""What makes two calls the same call, for the journal."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cowo._agents.content import require_image
from cowo._agents.effects import current_effects
from cowo._agents.job import Job
from cowo._agents.options import KEYED, Options, names_in
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._text import digest, looks_secret

_IMAGE_TYPES = {".gif", ".jpeg", ".jpg", ".png", ".webp"}
_NOT_INPUT = {".git", "__pycache__"}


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
    "env": lambda env: {name: "" if looks_secret(name, it) else it for name, it in env.items()},
    "schema": lambda schema: schema and schema.original,
    "check": lambda check: getattr(check, "__name__", bool(check)),
}
"""The part of an option that counts, where that is not its value as it stands."""


def content_of(job: Job) -> str:
    """All that shapes the answer and is known at once. Limits and labels do not."""
    options, workspace = job.options, job.conversation.workspace
    shaping = {name: getattr(options, name) for name in names_in(KEYED)}
    shaping |= {name: part_of(shaping[name]) for name, part_of in _AS_KEYED.items()}
    shaping |= {
        "sandbox": options.thread_spec().sandbox,
        "worktree": workspace and workspace.identity,
        "after": current_effects().before,
    }
    # Unset options are left out, so that a release which adds one keeps the old keys.
    used = {name: value for name, value in shaping.items() if value}
    return digest(job.call.prompt, used, job.call.upstream, job.conversation.history_hash)


def require_files(options: Options) -> None:
    for name, paths in (("inputs", options.inputs), ("images", options.images)):
        for path in paths:
            if not (options.cwd / path).exists():
                raise InvalidArgument(f"{name}: {str(options.cwd / path)!r} does not exist")
    for image in options.images:
        if image.suffix.lower() not in _IMAGE_TYPES or not (options.cwd / image).is_file():
            raise InvalidArgument(f"images: {str(image)!r} is not a PNG, JPEG, GIF or WebP file")
        require_image(options.cwd / image)


async def with_files(call: str, options: Options) -> str:
    """The call's key, as its files are now."""
    has_files = options.inputs or options.images
    return digest(call, await in_thread(_files_digest, options)) if has_files else call


def _files_digest(options: Options) -> str:
    require_files(options)
    # The order of inputs means nothing, and a glob's varies. That of images does.
    roots = [options.cwd / path for path in (*sorted(options.inputs), *options.images)]
    try:
        return digest([(str(file), _hash(file)) for root in roots for file in _files(root)])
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
