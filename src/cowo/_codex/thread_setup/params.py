"""Building the parameters of `thread/start`, `thread/fork` and `turn/start` from an agent's
options.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from cowo._backend import Json, ThreadSpec, TurnRequest
from cowo._codex.app_server.server import Server
from cowo._codex.config import project_docs, providers
from cowo._codex.config.settings import dotted, nested, overlay
from cowo._codex.sandbox import environment, npmrc, orphans, permissions
from cowo._codex.thread_setup import services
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
# These settings are not passed on as given. They are merged into the permission profile and the
# environment policy that cowo builds.
_APPLIED_BY_COWO = ("default_permissions", "sandbox_mode", "shell_environment_policy")
_STOP_HOOK = re.compile(r":stop:\d+:\d+$")


class ThreadParams(NamedTuple):
    shared: Json
    """The parameters that `thread/start` and `thread/fork` have in common."""
    project_docs: str
    """The text of AGENTS.md, if cowo can send it in place of codex's search for it."""

    def without_search(self) -> Json:
        """Return the shared parameters, with codex's own search for AGENTS.md turned off."""
        return {**self.shared, "config": self.shared["config"] | project_docs.NO_SEARCH}


async def thread_params(
    server: Server, spec: ThreadSpec, scratch: Path | None = None
) -> ThreadParams:
    sandbox = await sandbox_settings(server, spec, scratch, with_profile=uses_profile(spec))
    users = await server.config(spec.cwd)
    given = nested(spec.config)
    ours = {
        **(_CODE_ONLY if spec.code_only else {}),
        **(_LEAN if spec.lean else {}),
        "agents.enabled": spec.subagents,
        # Codex requires a default wherever a permission profile is defined.
        "default_permissions": ":read-only",
        "mcp_servers": mcp_servers(spec, users),
        "hooks.state": _hook_states(server, users) | server.hooks.trust,
    }
    docs = project_docs.ProjectDocs({})
    if uses_profile(spec):
        cwd = Path(spec.cwd)
        profile = sandbox["permissions"][permissions.PROFILE]
        can_read = functools.partial(permissions.surely_allows_reading, profile, cwd)
        docs = await in_thread(project_docs.find, cwd, overlay(users, given), can_read)
    if not spec.subagents:
        ours["features.multi_agent_v2"] = False  # This feature would override `agents.enabled`.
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

    `with_profile=False` leaves out the permission profile, which is slow to build and parse, for a
    thread whose turns never use it.
    """
    users = await server.config(spec.cwd)
    given = nested(spec.config)
    keys = providers.key_variables(users, given, {"mcp_servers": spec.mcp})
    variables = {**spec.env, orphans.MARK: server.connection.process.mark}
    if scratch:
        variables["TMPDIR"] = str(scratch)
    secrets = server.secrets | dict.fromkeys(keys)
    policies = [layer.get("shell_environment_policy", {}) for layer in (users, given)]

    def from_disk() -> Json:
        if not Path(spec.cwd).is_dir():
            raise InvalidArgument(f"the folder {spec.cwd!r} no longer exists")
        settings = {}
        for_npm = {}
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
    """Return True if the agent's turns run under cowo's permission profile.

    An agent with full access needs none. Nor does one with no tool that can touch a file, for which
    a profile would only start a needless sandbox on each turn.
    """
    features = nested(spec.config).get("features", {})
    has_tools = not spec.lean or spec.mcp or spec.subagents or any(features.values())
    return bool(has_tools) and spec.sandbox != "full-access"


def mcp_servers(spec: ThreadSpec, user_config: Json) -> Json:
    """Return settings that enable the agent's MCP servers and disable the user's other ones."""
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
    """Return the user's hook states with Stop hooks disabled, as they could replace the answer."""
    states = {}
    for key, state in user_config.get("hooks", {}).get("state", {}).items():
        # A key begins with the path of the hook's file, which differs if the server has another
        # home.
        if server.stand_in_home and key.startswith(server.real_home):
            key = server.stand_in_home + key.removeprefix(server.real_home)
        states[key] = {**state, "enabled": False} if _STOP_HOOK.search(key) else state
    return states
