"""Refuse options that cannot be sent to a fleet, which is a set of remote workers."""

import json
from collections.abc import Iterator
from typing import Any

from cowo._agents.arguments.options import NOT_ON_FLEETS, Options, names_in
from cowo._backend import Json, ThreadSpec
from cowo._concurrency.bridges import required_arguments
from cowo._errors import InvalidArgument
from cowo._secrets import holds_secret

_MAY_HOLD_KEYS = ("mcp_servers", "model_providers", "shell_environment_policy.set")
_REASONS = {
    "env": "env, whose values may be secrets (set them on the workers, and see their --env)",
    "readable": "readable, as a worker's keys and journals are not the caller's to grant",
    "worktree": "worktree, which belongs to this machine's repository",
    "images": "images, which are this machine's files",
}


def require_portable(options: Options) -> None:
    if not options.fleet:
        return
    spec = options.thread_spec()
    if problems := list(dict.fromkeys([*_tied_to_this_machine(options), *never_sent(spec)])):
        raise InvalidArgument(
            f"a fleet cannot take {'; nor '.join(problems)}. With fleet=False the agent runs here"
        )


def never_sent(spec: ThreadSpec) -> Iterator[str]:
    """Describe each setting that must not be sent, as it may be secret or grant access."""
    if spec.env:
        yield _REASONS["env"]
    if spec.readable:
        yield _REASONS["readable"]
    if any(spec.mcp.values()):
        yield "mcp with settings (put them in the workers' config.toml, and pass just the names)"
    if not isinstance(spec.provider, str | None):
        yield "provider as a URL (define it in the workers' config.toml, and pass its name)"
    for key, value in settings_in(spec.config):
        is_text = isinstance(value, str | list)
        if key.startswith(_MAY_HOLD_KEYS) or (is_text and holds_secret(key, json.dumps(value))):
            yield f"config {key!r}, which may hold a secret (set it in the workers' config.toml)"


def settings_in(config: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value with its full dotted name, however the tables were nested."""
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from settings_in(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _tied_to_this_machine(options: Options) -> Iterator[str]:
    for name in names_in(NOT_ON_FLEETS):
        if getattr(options, name):
            yield _REASONS.get(name, name)
    if options.check and required_arguments(options.check) > 1:
        yield "a check that takes the folder, which is on the worker while the check runs here"
