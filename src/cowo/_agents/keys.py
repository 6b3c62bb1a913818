"""What makes two calls the same call, for the journal."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from cowo._agents.effects import current_effects
from cowo._agents.job import Job
from cowo._agents.options import Options
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._text import digest, looks_secret

_IMAGE_TYPES = {".gif", ".jpeg", ".jpg", ".png", ".webp"}
_NOT_INPUT = {".git", "__pycache__"}


def content_of(job: Job) -> str:
    """All that shapes the answer and is known at once. Limits and labels do not."""
    options = job.options
    spec = options.thread_spec()
    workspace = job.conversation.workspace
    # A rotated credential is no reason to pay again.
    env = {name: "" if looks_secret(name, value) else value for name, value in spec.env.items()}
    mcp = {
        name: [server.get(part) for part in ("command", "args", "url", "enabled_tools")]
        for name, server in spec.mcp.items()
    }
    shaping = {
        "cwd": spec.cwd,
        "model": spec.model,
        "provider": spec.provider,
        "inputs": sorted(map(str, options.inputs)),
        "images": list(map(str, options.images)),
        "sandbox": spec.sandbox,
        "instructions": spec.instructions,
        "lean": spec.lean,
        "network": spec.network,
        "subagents": spec.subagents,
        "tools": [(tool.name, tool.description, tool.parameters) for tool in spec.tools],
        "mcp": mcp,
        "env": env,
        "config": spec.config,
        "effort": options.effort,
        "schema": options.schema and options.schema.original,
        "check": getattr(options.check, "__name__", bool(options.check)),
        "worktree": workspace and workspace.identity,
        "after": current_effects().before,
    }
    # Unset options are left out, so that a release which adds one keeps the old keys.
    used = {name: value for name, value in shaping.items() if value}
    return digest(job.prompt, used, job.upstream, job.conversation.history_hash)


def require_files(options: Options) -> None:
    for name, paths in (("inputs", options.inputs), ("images", options.images)):
        for path in paths:
            if not (options.cwd / path).exists():
                raise InvalidArgument(f"{name}: {str(options.cwd / path)!r} does not exist")
    for image in options.images:
        if image.suffix.lower() not in _IMAGE_TYPES or not (options.cwd / image).is_file():
            raise InvalidArgument(f"images: {str(image)!r} is not a PNG, JPEG, GIF or WebP file")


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
