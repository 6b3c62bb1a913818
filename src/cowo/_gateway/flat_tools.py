"""Presenting codex's tools as plain functions, the only kind that every service supports.

Codex also has *namespaces*, which group tools, and *custom* tools, which take text and not JSON.
"""

import contextlib
import json

from cowo._backend import Json
from cowo._text import digest

_LONGEST_NAME = 64
_TEXT_PARAMETER = {
    "type": "object",
    "properties": {"content": {"type": "string"}},
    "required": ["content"],
}


class FlatTools:
    """The tools of one request, without those that the service itself would run."""

    def __init__(self, body: Json) -> None:
        holders = [body, *(item for item in body["input"] if item["type"] == "additional_tools")]
        self._by_name = {
            _flat_name(namespace, tool["name"]): (namespace, tool)
            for holder in holders
            for entry in holder.get("tools") or ()
            for namespace in [entry["name"] if entry["type"] == "namespace" else None]
            for tool in entry.get("tools", [entry])
            if tool["type"] in ("function", "custom")
        }

    def offered(self) -> list[Json]:
        return [_as_function(name, tool) for name, (_, tool) in self._by_name.items()]

    def restored(self, item: Json) -> Json:
        """Turn a function call in a response back into a call of codex's original tool."""
        if item["type"] != "function_call" or item["name"] not in self._by_name:
            return item
        namespace, tool = self._by_name[item["name"]]
        call = item | {"name": tool["name"]} | ({"namespace": namespace} if namespace else {})
        if tool["type"] == "custom" and "arguments" in call:
            call |= {"type": "custom_tool_call", "input": call.pop("arguments")}
            with contextlib.suppress(ValueError, LookupError, TypeError):
                call["input"] = str(json.loads(call["input"])["content"])
        return call


def flattened(item: Json) -> Json:
    """Return a history item, with any tool call or output rewritten as a plain function's."""
    if item["type"] == "custom_tool_call_output":
        return {
            "type": "function_call_output",
            "call_id": item["call_id"],
            "output": item["output"],
        }
    if item["type"] == "custom_tool_call":
        arguments = json.dumps({"content": item["input"]})
    elif item["type"] == "function_call" and item.get("namespace"):
        arguments = item["arguments"]
    else:
        return item
    name = _flat_name(item.get("namespace"), item["name"])
    return {
        "type": "function_call",
        "call_id": item["call_id"],
        "name": name,
        "arguments": arguments,
    }


def _flat_name(namespace: str | None, name: str) -> str:
    if namespace and namespace != "functions":
        name = f"{namespace}__{name}"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 8]}{digest(name)[:8]}"


def _as_function(name: str, tool: Json) -> Json:
    if tool["type"] == "function":
        return tool | {"name": name}
    description = tool.get("description", "")
    if grammar := tool.get("format", {}).get("definition"):
        description += f"\n\n`content` must follow this grammar:\n{grammar}"
    return {
        "type": "function",
        "name": name,
        "description": description,
        "parameters": _TEXT_PARAMETER,
    }
