"""The parameters of codex's requests, built from a spec or a turn."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from cowo._backend import Json, ThreadSpec, TurnRequest
from cowo._codex import environment, npmrc, orphans, permissions, project_docs, providers, services
from cowo._codex.server import Server
from cowo._codex.settings import dotted, nested, overlay
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument

_CODE_ONLY: Json = {
    "features.view_image": False,
    "features.sleep_tool": False,
    "features.image_generation": False,
    "skills.bundled.enabled": False,
    "web_search": "disabled",
}
_LEAN: Json = {
    **_CODE_ONLY,
    "skills.include_instructions": False,
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "project_doc_max_bytes": 0,
    "features.shell_tool": False,
}
# These go through the permission profile and the environment's policy instead.
_APPLIED_BY_COWO = ("default_permissions", "sandbox_mode", "shell_environment_policy")
_STOP_HOOK = re.compile(r":stop:\d+:\d+$")


class ThreadParams(NamedTuple):
    shared: Json
    """What `thread/start` and `thread/fork` have in common."""
    project_docs: str
    """The text of AGENTS.md, if cowo can send it in place of codex's search for it."""

    def without_search(self) -> Json:
        return {**self.shared, "config": self.shared["config"] | project_docs.NO_SEARCH}


async def thread_params(
    server: Server, spec: ThreadSpec, scratch: Path | None = None
) -> ThreadParams:
    sandbox = await sandbox_settings(server, spec, scratch, with_profile=uses_profile(spec))
    users, given = await server.config(spec.cwd), nested(spec.config)
    ours = {
        **(_CODE_ONLY if spec.code_only else {}),
        **(_LEAN if spec.lean else {}),
        "agents.enabled": spec.subagents,
        "default_permissions": ":read-only",  # Codex wants one wherever a profile is defined.
        "mcp_servers": mcp_servers(spec, users),
        "hooks.state": _hook_states(server, users) | server.hooks.trust,
    }
    docs = project_docs.ProjectDocs({})
    if uses_profile(spec):
        cwd, profile = Path(spec.cwd), sandbox["permissions"][permissions.PROFILE]
        can_read = functools.partial(permissions.surely_allows_reading, profile, cwd)
        docs = await in_thread(project_docs.find, cwd, overlay(users, given), can_read)
    if not spec.subagents:
        ours["features.multi_agent_v2"] = False  # It would win over `agents.enabled`.
    config = overlay(
        nested(ours),
        {name: value for name, value in given.items() if name not in _APPLIED_BY_COWO},
        await services.settings(server, spec),
        docs.settings,
        sandbox,
    )
    house_rules = given.get("developer_instructions", users.get("developer_instructions"))
    has_own_base = "instructions" in given or "model_instructions_file" in given
    shared = {
        "cwd": spec.cwd,
        "model": await services.model_name(server, spec),
        "approvalPolicy": "never",
        # A thread that starts writable marks its repository as trusted in the user's
        # config.toml. The real sandbox comes with each turn.
        "sandbox": "read-only",
        "baseInstructions": "" if spec.lean and not has_own_base else None,
        "developerInstructions": "\n\n".join(filter(None, [house_rules, spec.instructions]))
        or None,
        "config": dict(dotted(config)),
    }
    # Sub-agents have threads of their own, which only codex can give the instructions.
    return ThreadParams(shared, "" if spec.subagents or spec.lean else docs.text)


async def sandbox_settings(
    server: Server, spec: ThreadSpec, scratch: Path | None, *, with_profile: bool = True
) -> Json:
    """Return the settings that decide what a command can see and do.

    A thread whose turns never name the profile goes without it, as it is slow to build and parse.
    """
    users, given = await server.config(spec.cwd), nested(spec.config)
    keys = providers.key_variables(users, given, {"mcp_servers": spec.mcp})
    variables = {**spec.env, orphans.MARK: server.connection.process.mark}
    if scratch:
        variables["TMPDIR"] = str(scratch)
    secrets = server.secrets | dict.fromkeys(keys)
    policies = [each.get("shell_environment_policy", {}) for each in (users, given)]

    def from_disk() -> Json:
        if not Path(spec.cwd).is_dir():
            raise InvalidArgument(f"the folder {spec.cwd!r} no longer exists")
        settings, for_npm = {}, {}
        if with_profile and spec.sandbox != "full-access":
            config = overlay(users, given)
            profile = permissions.profile(spec, config, server.env, server.binary, scratch)
            settings["permissions"] = {permissions.PROFILE: profile}
            for_npm = npmrc.variables(server.env, Path(spec.cwd), spec.readable)
        settings["shell_environment_policy"] = environment.policy(
            server.env, secrets, server.own_variables, policies, for_npm | variables
        )
        return settings

    return await in_thread(from_disk)


def turn_params(thread_id: str, request: TurnRequest, docs: str) -> Json:
    content: list[Json] = []
    if project_docs.is_due(docs, request):
        content.append({"type": "text", "text": docs})
    if request.prompt is not None:
        content.append({"type": "text", "text": request.prompt})
        content += [{"type": "localImage", "path": path} for path in request.images]
    return {
        "threadId": thread_id,
        "input": content,
        "effort": request.effort,
        "outputSchema": request.schema,
        **_sandbox_for_turn(request.spec),
    }


def _sandbox_for_turn(spec: ThreadSpec) -> Json:
    if spec.sandbox == "full-access":
        return {"sandboxPolicy": {"type": "dangerFullAccess"}}
    return {"permissions": permissions.PROFILE} if uses_profile(spec) else {"environments": []}


def uses_profile(spec: ThreadSpec) -> bool:
    """Not an agent with no tool that can touch a file: a profile starts a sandbox on each turn."""
    features = nested(spec.config).get("features", {})
    has_tools = not spec.lean or spec.mcp or spec.subagents or any(features.values())
    return bool(has_tools) and spec.sandbox != "full-access"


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


def _hook_states(server: Server, user_config: Json) -> Json:
    """The user's trust in their hooks, less Stop hooks, whose reply would replace the answer."""
    states = {}
    for key, state in user_config.get("hooks", {}).get("state", {}).items():
        if server.stand_in_home and key.startswith(server.real_home):  # Keys begin with a path.
            key = server.stand_in_home + key.removeprefix(server.real_home)
        states[key] = {**state, "enabled": False} if _STOP_HOOK.search(key) else state
    return states
