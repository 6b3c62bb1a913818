"""Translating a Responses API request, already simplified by `plain_form`, to Chat Completions."""

import json

from cowo._backend import Json
from cowo._gateway.plain_form import schema_of, text_of


def chat_request(body: Json) -> Json:
    request = {
        "model": body["model"],
        "messages": _messages(body),
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [_tool(tool) for tool in body["tools"] if tool["type"] == "function"] or None,
        "temperature": body.get("temperature"),
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": (body.get("reasoning") or {}).get("effort"),
    }
    # Cowo prices the request at its tier, so the service must be told the tier too.
    if body.get("service_tier") in ("flex", "priority"):
        request["service_tier"] = body["service_tier"]
    if schema := schema_of(body):
        named = {"name": "answer", "schema": schema, "strict": True}
        request["response_format"] = {"type": "json_schema", "json_schema": named}
    return {name: value for name, value in request.items() if value is not None}


def _tool(tool: Json) -> Json:
    function = {name: tool[name] for name in ("name", "description", "parameters") if name in tool}
    return {"type": "function", "function": function}


def _messages(body: Json) -> list[Json]:
    """Return the history as chat messages.

    Consecutive items of one role are joined, as many chat templates need the roles to alternate.
    """
    messages = [{"role": "system", "content": body["instructions"]}] if body["instructions"] else []
    extras_by_call: Json = {}

    def last_from(role: str) -> Json:
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        return messages[-1]

    for item in body["input"]:
        match item:
            case {"type": "reasoning"} if echo := _echo_in(item):
                extras_by_call |= echo.pop("extras_by_call", {})
                last_from("assistant").update(echo)
            case {"type": "function_call", "call_id": call_id}:
                function = {"name": item["name"], "arguments": _as_object(item["arguments"])}
                call = {"id": call_id, "type": "function", "function": function}
                calls = last_from("assistant").setdefault("tool_calls", [])
                calls.append(call | extras_by_call.get(call_id, {}))
            case {"type": "function_call_output", "call_id": call_id, "output": output}:
                # A tool's images go in a user message, the only kind that can hold them. That
                # message is moved behind later results, since it may not come between two tools'
                # results.
                shown = [messages.pop()] if messages and messages[-1]["role"] == "user" else []
                result = {"role": "tool", "tool_call_id": call_id, "content": text_of(output)}
                messages += [result, *shown]
                if images := _images_in(output):
                    last_from("user")["content"] += images
            case {"content": list(content)} if item["type"] != "reasoning":
                last_from(item.get("role", "user"))["content"] += content
    return [message | {"content": _content(message["content"])} for message in messages]


def _echo_in(reasoning: Json) -> Json:
    """Return the fields that the service wants back, which `chat_stream` stored in the item."""
    try:
        echo = json.loads(reasoning.get("encrypted_content") or "{}")
    except ValueError:  # This is reasoning that OpenAI encrypted, which no other service can read.
        return {}
    # Histories that were recorded with cowo 0.1 have Claude's blocks as a bare list.
    return echo if isinstance(echo, dict) else {"thinking_blocks": echo}


def _as_object(arguments: str) -> str:
    """Return a tool call's arguments, or "{}" if they are not a JSON object.

    Services parse the calls in a history, so one malformed call would fail every later request.
    """
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except ValueError:
        return "{}"


def _images_in(content: str | list[Json]) -> list[Json]:
    return [] if isinstance(content, str) else [part for part in content if "image_url" in part]


def _content(content: str | list[Json]) -> str | list[Json]:
    """Return a message's content as a string if possible, since some services take nothing else."""
    if isinstance(content, str) or not _images_in(content):
        return text_of(content)
    return [
        {"type": "image_url", "image_url": {"url": part["image_url"]}}
        if "image_url" in part
        else {"type": "text", "text": part["text"]}
        for part in content
        if "image_url" in part or part.get("text")
    ]
