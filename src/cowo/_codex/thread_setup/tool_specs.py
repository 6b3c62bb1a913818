"""Describing Python and MCP tools to codex, so that the model sees their whole schemas."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from cowo._backend import Json, ToolSpec
from cowo._codex.app_server.hooks import Rpc
from cowo._codex.protocol import items

# A built-in tool with one of these names would silently shadow a user's tool of the same name.
_BUILT_IN = frozenset(
    """apply_patch close_agent create_goal exec exec_command followup_task get_context_remaining
    get_goal image_generation interrupt_agent list_agents list_mcp_resource_templates
    list_mcp_resources local_shell mcp new_context read_mcp_resource request_permissions
    request_user_input request_user_input_async resume_agent send_input send_message_to_user_async
    shell shell_command spawn_agent tool_search update_goal update_plan view_image wait wait_agent
    wait_for_environment web_search write_stdin""".split()  # noqa: SIM905
)
# In JavaScript, a tool in a namespace is called `NAMESPACE__NAME`.
_NAMESPACES = "clock", "collaboration", "image_gen", "mcp", "multi_agent_v1", "web"
_REACHES_THE_MODEL = {
    *("type", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items"),
}
# Codex drops the descriptions, and then the deeper parts, of a schema of over 5,000 bytes.
_LARGE_BYTES = 4_000
_SCHEMAS_BY_NAME = "properties", "patternProperties", "dependentSchemas", "$defs", "definitions"
_SCHEMAS = "anyOf", "oneOf", "allOf", "items", "prefixItems", "additionalProperties"
_IMAGE_URL = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")


def script_name(name: str) -> str:
    """Return the tool's name as it appears to a model that calls tools from JavaScript."""
    return name.replace("-", "_")


def is_taken(name: str) -> bool:
    name = script_name(name)
    return name in _BUILT_IN or name.startswith(tuple(f"{space}__" for space in _NAMESPACES))


def dynamic_tool(tool: ToolSpec) -> Json:
    """Return codex's definition of a Python tool.

    Codex passes on only part of a schema. If any would be lost, the description gets all of it.
    """
    is_large = len(_compact(tool.parameters).encode()) > _LARGE_BYTES
    whole, loses_keywords = _trimmed(tool.parameters, keep_descriptions=is_large)
    description = tool.description
    if is_large or loses_keywords:
        description += f"\n\nThe arguments must fit this JSON Schema: {whole}"
    return {
        "type": "function",
        "name": tool.name,
        "description": description,
        "inputSchema": _rewritten(tool.parameters, _with_item_types),
    }


async def mcp_schemas(rpc: Rpc, thread_id: str, servers: Iterable[str]) -> list[Json]:
    """Return a message with the schemas of the MCP tools that codex would cut down, if any.

    Cowo cannot change these tools' descriptions, since codex gets them from the MCP servers.
    """
    lines = []
    for server in servers:
        which = {"threadId": thread_id, "serverName": server, "detail": "toolsAndAuthOnly"}
        for status in (await rpc("mcpServerStatus/list", which))["data"]:
            for name, tool in sorted(status["tools"].items()):
                whole, loses_keywords = _trimmed(tool["inputSchema"], keep_descriptions=False)
                if loses_keywords:
                    lines.append(f"{name}, of {server}: {whole}")
    text = "\n".join(["The arguments of these MCP tools must fit these JSON Schemas.", *lines])
    return [items.message("developer", text)] if lines else []


def tool_output(text: str) -> Json:
    if _IMAGE_URL.fullmatch(text):
        return {"type": "inputImage", "imageUrl": text}
    return {"type": "inputText", "text": text}


def _trimmed(parameters: Json, *, keep_descriptions: bool) -> tuple[str, bool]:
    """Return the schema as compact JSON, and whether codex would drop any of its keywords."""
    keywords: set[str] = set()

    def trim(schema: Json) -> Json:
        needless = {"title", "$schema"} | (set() if keep_descriptions else {"description"})
        if schema.get("default") is None:
            needless.add("default")
        keywords.update(schema.keys() - needless)
        return {keyword: value for keyword, value in schema.items() if keyword not in needless}

    return _compact(_rewritten(parameters, trim)), not keywords <= _REACHES_THE_MODEL


def _with_item_types(schema: Json) -> Json:
    """Give an array's schema an "items", without which codex takes it for an array of strings."""
    if kinds := schema.get("prefixItems"):
        is_closed = schema.get("items") is False or schema.get("maxItems") == len(kinds)
        kinds = kinds if is_closed else [*kinds, schema.get("items", {})]
        distinct = list({_compact(kind): kind for kind in kinds}.values())
        return schema | {"items": distinct[0] if len(distinct) == 1 else {"anyOf": distinct}}
    if schema.get("type") == "array" and not isinstance(schema.get("items"), dict):
        return schema | {"items": {}}
    return schema


def _rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Return the schema with `change` applied to each subschema, the innermost first."""
    if isinstance(schema, list):
        return [_rewritten(part, change) for part in schema]
    if not isinstance(schema, dict):
        return schema
    parts = {key: _rewritten(schema[key], change) for key in _SCHEMAS if key in schema}
    for key in schema.keys() & _SCHEMAS_BY_NAME:
        if isinstance(named := schema[key], dict):  # An MCP server may send anything.
            parts[key] = {name: _rewritten(part, change) for name, part in named.items()}
    return change(schema | parts)


def _compact(schema: Any) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
