"""The tools and permissions that the caller grants to a plan, and each agent's share of them.

A `lean` agent has none of Codex's built-in tools, and a `code_only` one has no web search. A fleet
runs agents on other machines. A rehearsal is a dry run, which calls no real model.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cowo._agents.arguments.defaults import applying, current_defaults
from cowo._agents.arguments.options import (
    FOR_TOOL_AGENTS,
    NOT_FOR_PLANS,
    Options,
    names_in,
    validated,
)
from cowo._agents.arguments.tools import Tool
from cowo._backend import Backend, Json, ThreadSpec
from cowo._codex.backend import CodexBackend
from cowo._codex.inventory import Inventory, only_built_ins, take_inventory
from cowo._errors import InvalidArgument
from cowo._planner.errors import InvalidPlan
from cowo._planner.outline import PlanNode
from cowo._runtime.runtime import current_runtime
from cowo._text import headline

SHELL = "shell"
WEB_SEARCH = "web_search"
_MCP_TOOL_NAME = re.compile(r'[^/"\s]+')


@dataclass(slots=True)
class Catalogue:
    """The tools that a plan may use, and those that are kept from it."""

    tools: dict[str, str] = field(default_factory=dict)
    """The description of each tool, by name. An MCP tool is named "server/tool"."""
    withheld: dict[str, str] = field(default_factory=dict)
    """The reason why a tool or a whole MCP server is left out, by its name."""


class Grants:
    def __init__(self, given: Mapping[str, Any]) -> None:
        for name in names_in(NOT_FOR_PLANS):
            if given.get(name) is not None:
                raise InvalidArgument(f"a plan runs many agents, so it takes no {name}")
        self._shared = validated(given)
        options = {**current_defaults(), **self._shared}
        if "sandbox" not in options and not current_runtime().env.get("COWO_SANDBOX"):
            options["sandbox"] = "read-only"
        self._caller = Options.resolve(options, current_runtime().env)
        self._tools = {
            tool.spec.name: self._with_callers_defaults(tool) for tool in self._caller.tools
        }
        self._mcp_was_given = "mcp" in options

    @property
    def may_write(self) -> bool:
        return self._caller.thread_spec().sandbox != "read-only"

    def options_for(self, tools: Collection[str]) -> dict[str, Any]:
        """Return the caller's agent options, restricted to these tools."""
        caller = self._caller
        servers: dict[str, Json] = {}
        for server, _, tool in (name.rpartition("/") for name in tools if "/" in name):
            settings = {**caller.mcp.get(server, {}), "enabled_tools": []}
            servers.setdefault(server, settings)["enabled_tools"].append(tool)
        return {
            **self._shared,
            "sandbox": caller.sandbox,
            "tools": [self._tools[name] for name in tools if name in self._tools],
            "mcp": servers,
            **only_built_ins(caller.config, shell=SHELL in tools, web_search=WEB_SEARCH in tools),
        }

    def options_for_planning(self) -> dict[str, Any]:
        """Return the options of the agent that drafts the plan, which may only read files."""
        options = self.options_for([] if self._caller.lean else [SHELL])
        return {**options, "sandbox": "read-only", "network": False, "subagents": False}

    async def catalogue(self, only: Collection[str] | None = None) -> Catalogue:
        """List the available tools. With `only`, start no server that those tools do not need."""
        catalogue = Catalogue()
        caller = self._caller
        if not caller.lean:
            files = "read and change" if self.may_write else "read, but not change,"
            online = caller.network or caller.sandbox == "full-access"
            catalogue.tools[SHELL] = (
                f"Run shell commands and programs in the project's folder, to search and {files} "
                f"files. It has {'' if online else 'no '}network access."
            )
        catalogue.tools |= {name: tool.spec.description for name, tool in self._tools.items()}
        if caller.fleet and not current_runtime().rehearsal:
            self._withhold_codex_tools(catalogue, only or ())
        elif only is None:
            await self._add_from_codex(catalogue, None)
        else:
            servers = {name.rpartition("/")[0] for name in only if "/" in name}
            if servers or WEB_SEARCH in only:
                await self._add_from_codex(catalogue, servers)
        return catalogue

    async def verify(self, nodes: Sequence[PlanNode]) -> None:
        """Raise `InvalidPlan` if a node names a tool that the caller has not made available."""
        wanted = {tool for node in nodes for tool in node.tools}
        if current_runtime().rehearsal:
            # A rehearsal starts no MCP server, so it cannot check the servers' tools.
            wanted = {tool for tool in wanted if "/" not in tool}
        catalogue = await self.catalogue(wanted)
        faults = [
            f"the node {node.name!r} uses {tool!r}, but {_why_missing(tool, catalogue)}"
            for node in nodes
            for tool in node.tools
            if tool in wanted and tool not in catalogue.tools
        ]
        if faults:
            raise InvalidPlan.listing("the plan names tools that are not on offer", faults)

    def _with_callers_defaults(self, tool: Tool) -> Tool:
        """Wrap a tool, so that any agents that it starts default to the caller's options."""
        defaults = validated(
            {name: getattr(self._caller, name) for name in names_in(FOR_TOOL_AGENTS)}
        )

        async def run(arguments: Any) -> Any:
            with applying(defaults):
                return await tool.run(arguments)

        return Tool(tool.spec, run)

    def _withhold_codex_tools(self, catalogue: Catalogue, wanted: Collection[str]) -> None:
        """Withhold MCP tools and web search, since the local Codex cannot list a fleet's tools."""
        reason = "a plan on a fleet has no MCP tools or web search; with fleet=False it runs here"
        if self._caller.mcp:
            raise InvalidArgument(f"mcp: {reason}")
        names = [WEB_SEARCH, *(name for name in wanted if "/" in name)]
        catalogue.withheld |= dict.fromkeys(names, reason)

    async def _add_from_codex(self, catalogue: Catalogue, servers: set[str] | None) -> None:
        """Add web search and the tools of these MCP servers, or of all if `servers` is None."""
        rehearsal = current_runtime().rehearsal
        caller = self._caller.for_rehearsal() if rehearsal else self._caller
        named = {
            server: settings
            for server, settings in caller.mcp.items()
            if servers is None or server in servers
        }
        thread = caller.thread_spec()
        spec = ThreadSpec(
            str(caller.cwd),
            model=thread.model,
            provider=thread.provider,
            mcp=named,
            config=caller.config,
        )
        inventory = await _inventory(spec, set() if self._mcp_was_given else servers)
        if (inventory.web_search or rehearsal) and not (caller.lean or caller.code_only):
            catalogue.tools[WEB_SEARCH] = "Search the public web, and read its pages."
        for server, reason in inventory.broken.items():
            failure = f"the MCP server {server!r} did not start: {headline(reason, 200)}"
            if server in named:
                raise InvalidArgument(failure)
            catalogue.withheld[server] = failure
        for tool in inventory.mcp_tools:
            name = f"{tool.server}/{tool.name}"
            if not _MCP_TOOL_NAME.fullmatch(tool.name):
                catalogue.withheld[name] = "its name has a slash, a quote or a space in it"
            elif tool.read_only or tool.server in named:
                catalogue.tools[name] = tool.description
            else:
                # MCP tools run outside the sandbox, so one that can write needs the caller's
                # consent.
                catalogue.withheld[name] = (
                    "it is not marked read-only; allow its server with "
                    f"mcp=[{tool.server!r}] or --mcp {tool.server}"
                )


async def _inventory(spec: ThreadSpec, wanted: set[str] | None) -> Inventory:
    async def ask(backend: Backend) -> Inventory:
        assert isinstance(backend, CodexBackend)
        return await take_inventory(await backend.server(), spec, wanted)

    return await current_runtime().engine().call(ask)


def _why_missing(tool: str, catalogue: Catalogue) -> str:
    server = tool.rpartition("/")[0]
    if reason := catalogue.withheld.get(tool) or catalogue.withheld.get(server):
        return reason
    if server:
        return f"no MCP server {server!r} with that tool is enabled for this run"
    if tool == SHELL:
        return "it is turned off for this run"
    if tool == WEB_SEARCH:
        return "it is turned off for this run, or the provider is not OpenAI"
    return "no such function was given; pass it with tools=[...] or --tools FILE"
