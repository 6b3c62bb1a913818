"""Listing the tools that codex can give an agent: its built-in ones, and those of MCP servers."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

import anyio

from cowo._backend import Json, ThreadSpec
from cowo._codex.app_server.server import Server
from cowo._codex.config import advice
from cowo._codex.thread_setup import params

_NO_SEARCH: Json = {"web_search": "disabled"}
_NO_SHELL: Json = {"features.shell_tool": False, "features.view_image": False}
NARROWING = _NO_SEARCH | _NO_SHELL
"""The settings that do nothing but take a tool away."""


@dataclass(frozen=True, slots=True)
class McpTool:
    server: str
    name: str
    description: str
    read_only: bool
    """True if the MCP server says that the tool changes nothing."""


@dataclass(slots=True)
class Inventory:
    web_search: bool
    mcp_tools: list[McpTool] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    """The error of each MCP server that could not list its tools, by the server's name."""


async def take_inventory(server: Server, spec: ThreadSpec, wanted: set[str] | None) -> Inventory:
    """Start MCP servers and list their tools.

    The servers are those of `spec`, and those in the user's config that are enabled and named in
    `wanted`. If `wanted` is None, all the enabled ones are started.
    """
    config = await server.config(spec.cwd)
    params.mcp_servers(spec, config)  # This raises for a server that the config lacks.
    provider = await server.provider(spec)
    search_is_on = (await server.config_for(spec)).get("web_search") != "disabled"
    # Web search runs on OpenAI's servers. Elsewhere codex leaves it out, or the provider ignores
    # it.
    inventory = Inventory(web_search=search_is_on and provider == "openai")
    servers: dict[str, Json] = {
        name: {}
        for name, settings in (config.get("mcp_servers") or {}).items()
        if settings.get("enabled", True) and (wanted is None or name in wanted)
    }
    if not (servers := servers | spec.mcp):
        return inventory

    # A thread is needed, because only a thread sees a project's own MCP servers and can be limited
    # to the chosen ones.
    optional = {name: {**settings, "required": False} for name, settings in servers.items()}
    shared = (await params.thread_params(server, replace(spec, mcp=optional))).shared
    thread = (await server.request("thread/start", {**shared, "ephemeral": True}))["thread"]["id"]
    try:
        async for status in _statuses(server, thread):
            if said := status.get("toolsError"):
                inventory.broken[status["name"]] = advice.mcp_login(status["name"], said) or said
            inventory.mcp_tools += (_tool(status["name"], t) for t in status["tools"].values())
    finally:
        with anyio.CancelScope(shield=True):
            await server.request("thread/unsubscribe", {"threadId": thread})
    inventory.mcp_tools.sort(key=lambda tool: (tool.server, tool.name))  # Codex's order varies.
    return inventory


def only_built_ins(config: Json, *, shell: bool, web_search: bool) -> Json:
    """Return agent options that remove the built-in tools which were not asked for."""
    config = config if web_search else config | _NO_SEARCH
    if shell:
        return {"config": config}
    config = config | _NO_SHELL
    # Some models keep a tool to edit files, which only a read-only sandbox stops.
    return {"config": config, "lean": not web_search, "sandbox": "read-only"}


async def _statuses(server: Server, thread: str) -> AsyncIterator[Json]:
    query = {"threadId": thread, "detail": "toolsAndAuthOnly"}
    while True:
        page = await server.request("mcpServerStatus/list", query)
        for status in page["data"]:
            yield status
        if not page.get("nextCursor"):
            return
        query["cursor"] = page["nextCursor"]


def _tool(server: str, tool: Json) -> McpTool:
    read_only = (tool.get("annotations") or {}).get("readOnlyHint") is True
    return McpTool(server, tool["name"], tool.get("description") or "", read_only)
