"""Serving a toolbox of procedures as an MCP server on stdio."""

import contextlib
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from cowo._concurrency.sync_calls import in_thread
from cowo._procedures.toolbox import Toolbox


class _Requests(anyio.AsyncFile[str]):
    """A reader of stdin that Ctrl-C can interrupt, unlike the reader in the mcp package."""

    def __init__(self) -> None:
        super().__init__(os.fdopen(os.dup(0), encoding="utf-8", errors="replace", closefd=False))
        # Point file descriptor 0 at the null device, so that a child process of a tool cannot
        # consume the client's requests.
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)

    async def readline(self) -> str:
        return await in_thread(self.wrapped.readline)


async def serve(box: Toolbox) -> None:
    """Serve the toolbox until the client closes stdin or the user presses Ctrl-C."""
    specs = [procedure.as_tool().spec for procedure in box]
    tools = [
        types.Tool(name=spec.name, description=spec.description, input_schema=spec.parameters)
        for spec in specs
    ]

    async def list_tools(_: Any, __: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await box.handle(call.name, call.arguments)
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=result.content)],
            structured_content=result.data if isinstance(result.data, dict) else None,
            is_error=not result.success,
        )

    # This uses the low-level server, because `MCPServer` derives schemas from function signatures,
    # and procedures have their own schemas.
    server: Server[Any] = Server(
        "cowo", version=version("cowo"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server(_Requests()) as (incoming, outgoing):
        # Stdout carries the protocol, so anything that a user's tool prints goes to stderr.
        with contextlib.redirect_stdout(sys.stderr):
            await server.run(incoming, outgoing, server.create_initialization_options())
