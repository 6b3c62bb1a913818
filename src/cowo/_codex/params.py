"""The parameters of codex's requests, built from a spec or a turn."""

from collections.abc import Iterable, Iterator
from typing import Any

from cowo._backend import Json, Provider, ThreadSpec, TurnRequest
from cowo._codex import providers
from cowo._errors import InvalidArgument

_LEAN: Json = {
    "skills.include_instructions": False,
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "project_doc_max_bytes": 0,
    "features.shell_tool": False,
    "features.view_image": False,
    "features.sleep_tool": False,
    "features.image_generation": False,
    "web_search": "disabled",
}


def thread_params(
    spec: ThreadSpec, provider: str | Provider, user_config: Json, secrets: Iterable[str]
) -> Json:
    """What `thread/start` and `thread/fork` have in common."""
    secrets = [*secrets, *providers.key_variables(user_config, spec.config)]
    config = {
        **(_LEAN if spec.lean else {}),
        "agents.enabled": spec.subagents,
        "shell_environment_policy.filters": _env_filters(user_config, secrets),
        "shell_environment_policy.set": spec.env,
        "mcp_servers": mcp_servers(spec, user_config),
        **dict(_dotted(spec.config)),
        **providers.settings(provider),
    }
    return {
        "cwd": spec.cwd,
        "model": spec.model,
        "approvalPolicy": "never",
        # A thread that starts writable marks its repository as trusted in the user's
        # config.toml. The real sandbox comes with each turn.
        "sandbox": "read-only",
        "baseInstructions": "" if spec.lean else None,
        "developerInstructions": spec.instructions,
        "config": config,
    }


def turn_params(thread_id: str, request: TurnRequest) -> Json:
    content: list[Json] = []
    if request.prompt is not None:
        content.append({"type": "text", "text": request.prompt})
        content += [{"type": "localImage", "path": path} for path in request.images]
    return {
        "threadId": thread_id,
        "input": content,
        "effort": request.effort,
        "outputSchema": request.schema,
        "sandboxPolicy": sandbox_policy(request.spec),
    }


def sandbox_policy(spec: ThreadSpec) -> Json:
    if spec.sandbox == "full-access":
        return {"type": "dangerFullAccess"}
    if spec.sandbox == "read-only":
        return {"type": "readOnly", "networkAccess": spec.network}
    # A turn's policy overrides the config, so what `config=` says about it is repeated here.
    config = dict(_dotted(spec.config))
    section = "sandbox_workspace_write"
    return {
        "type": "workspaceWrite",
        "networkAccess": spec.network or config.get(f"{section}.network_access", False),
        "writableRoots": config.get(f"{section}.writable_roots", []),
        "excludeSlashTmp": config.get(f"{section}.exclude_slash_tmp", False),
        "excludeTmpdirEnvVar": config.get(f"{section}.exclude_tmpdir_env_var", False),
    }


def mcp_servers(spec: ThreadSpec, user_config: Json) -> Json:
    known = user_config.get("mcp_servers") or {}
    servers: Json = {name: {"enabled": False} for name in known}
    for name, settings in spec.mcp.items():
        if name not in known and not settings:
            raise InvalidArgument(
                f"mcp: codex's config has no server {name!r}; it has {sorted(known) or 'none'}"
            )
        # Asking for a server approves its tools, unless the user has set a mode for it.
        approval = known.get(name, {}).get("default_tools_approval_mode") or "approve"
        servers[name] = {
            "enabled": True,
            "required": True,
            "default_tools_approval_mode": approval,
            **settings,
        }
    return servers


def _env_filters(user_config: Json, secrets: Iterable[str]) -> Json:
    """`filters` replaces the user's `exclude` and `include_only`, so those are carried over."""
    policy = user_config.get("shell_environment_policy") or {}
    filters = dict.fromkeys(policy.get("include_only") or (), "include")
    filters |= dict.fromkeys([*(policy.get("exclude") or ()), *secrets], "exclude")
    # Codex ignores the patterns' case, and refuses two that differ only in it.
    return {pattern.upper(): action for pattern, action in filters.items()}


def _dotted(config: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as dotted keys, which merge with ours where a table would replace them."""
    for key, value in config.items():
        if isinstance(value, dict) and value and not any("." in inner for inner in value):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
