"""The codex settings that cowo changes, those that `config=` may not set, and helpers to merge
them.

docs/codex-settings.md gives the reason for each one.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

from cowo._backend import Json, ThreadSpec, TurnRequest
from cowo._errors import InvalidArgument
from cowo._text import did_you_mean

UNATTENDED: Json = {
    "agents.enabled": False,
    "allow_login_shell": False,  # A login shell loses the caller's virtualenv.
    "features.apps": False,  # Apps and plugins act outside the sandbox, unasked.
    "features.plugins": False,
    "features.goals": False,  # Goals let a thread start turns by itself.
    "features.instant_interrupt": False,  # Steering would drop a request that is paid for.
    "features.memories": False,  # Memories are written by requests that no budget sees.
    "features.shell_snapshot": False,  # A snapshot starts a login shell for every thread.
    "features.shell_snapshot_v2": False,
    "features.skill_mcp_dependency_install": False,
    "features.skill_search": False,  # The search ranks all skills on every turn.
    "features.unbounded_connection_retries": False,
    "features.use_legacy_landlock": False,  # That sandbox cannot deny a path.
    "notify": [],
    "shell_environment_policy.experimental_use_profile": False,
    "thread_unload_delay_secs": 0,
    "tools.experimental_request_user_input.enabled": False,  # Nobody is there to reply.
}
_TABLES = (
    "features",
    "hooks",
    "permissions",
    "sandbox_workspace_write",
    "shell_environment_policy",
)
_SHARED = "all agents share one codex server, so set it in codex's config.toml"
_NOBODY_TO_ASK = "nobody is there to approve anything; give the agent its rights with sandbox="
REFUSED = {
    "approval_policy": _NOBODY_TO_ASK,
    "approvals_reviewer": _NOBODY_TO_ASK,
    "auto_review": _NOBODY_TO_ASK,
    "sandbox_mode": "use sandbox=",
    "sqlite_home": "cowo gives each codex server databases of its own",
    "profile": "codex no longer has such profiles; give the settings themselves",
    "profiles": "codex no longer has such profiles; give the settings themselves",
    **dict.fromkeys(
        """allow_symlinked_codex_home analytics cli_auth_credentials_store
        experimental_thread_store experimental_thread_store_endpoint forced_chatgpt_workspace_id
        forced_login_method log_dir otel""".split(),  # noqa: SIM905
        _SHARED,
    ),
}


def check(spec: ThreadSpec, known: Collection[str]) -> None:
    """Raise for any setting in `config=` that would be ignored. `known` lists codex's settings."""
    given = nested(spec.config)
    in_force = {"approval_policy": "never", "sandbox_mode": spec.sandbox}
    for name, value in given.items():
        if name in _TABLES and not isinstance(value, dict):
            raise InvalidArgument(f"config: {name} must be a table, not {value!r}")
        if name in REFUSED and value != in_force.get(name):
            raise InvalidArgument(f"config: {name} cannot be set here: {REFUSED[name]}")
    for name in [*given, *(f"features.{flag}" for flag in given.get("features", ()))]:
        if name not in known:
            hint = did_you_mean(name, known)
            raise InvalidArgument(f"config: codex has no setting {name!r}{hint}")
    if given.get("hooks", {}).keys() - {"state"}:
        raise InvalidArgument("config: codex runs only hooks that you trust; add them in codex")
    _refuse_if_overridden(spec, "service_tier", spec.tier)
    _refuse_if_overridden(spec, "model", spec.model)
    _refuse_if_overridden(spec, "model_provider", spec.provider)
    if spec.sandbox == "full-access" and "default_permissions" in given:
        raise InvalidArgument("config: default_permissions has no effect with full-access")


def check_effort(request: TurnRequest) -> None:
    _refuse_if_overridden(request.spec, "model_reasoning_effort", request.effort)


def _refuse_if_overridden(spec: ThreadSpec, name: str, option: object) -> None:
    if option is not None and spec.config.get(name, option) != option:
        raise InvalidArgument(f"config: {name} is also given as an option; give it once")


def nested(config: Json) -> Json:
    """Return `config` with its dotted keys expanded into nested tables.

    Only top-level keys are expanded, because deeper ones may be file paths.
    """
    tables = []
    for key, value in config.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        tables.append(value)
    return overlay(*tables)


def overlay(*tables: Json) -> Json:
    """Merge tables deeply. Later values win, and a value of None is skipped."""
    result: Json = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict):
                below = result.get(key)
                result[key] = overlay(below if isinstance(below, dict) else {}, value)
            elif value is not None:
                result[key] = value
    return result


def dotted(table: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a table's values under dotted keys.

    Codex merges dotted keys into the server's settings, whereas a whole table would replace them.
    """
    for key, value in table.items():
        if isinstance(value, dict) and not any("." in inner for inner in value):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def as_arguments(settings: Json) -> list[str]:
    return [f"--config={key}={_toml(value)}" for key, value in settings.items()]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(k)}={_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
