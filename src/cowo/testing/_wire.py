"""Converting a scripted reply into the streamed events of OpenAI's Responses API."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from cowo._backend import Json
from cowo._text import plain
from cowo._usage import Usage
from cowo.testing._replies import Call, Reply
from cowo.testing._requests import Request


def output_events(reply: Reply, request: Request, response_id: str) -> Iterator[Json]:
    yield {"type": "response.created", "response": {"id": response_id}}
    if reply.answer is not None:
        yield from _message_events(_answer_text(reply.answer, request), reply.deltas)
    for item in (*reply.items, *(_call_item(call, request) for call in reply.calls)):
        if item["type"] == "message" and "id" in item:
            yield {"type": "response.output_item.added", "item": {**item, "content": []}}
        yield {"type": "response.output_item.done", "item": item}


def last_event(reply: Reply, usage: Usage | None, response: Json) -> Json | None:
    if reply.cut:
        return None
    event = reply.ending or {"type": "response.completed"}
    if event["type"] == "error":
        return event
    bill = {"usage": _tokens(usage)} if usage else {}
    return event | {"response": {**response, **bill, **event.get("response", {})}}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def _tokens(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_write,
        },
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.total,
    }


def _answer_text(answer: Any, request: Request) -> str:
    if isinstance(answer, str):
        return answer
    data = plain(answer, str)
    # cowo wraps an answer that is not an object as {"value": ...}. The same is done here, so that a
    # test's reply function need not know about it.
    if not isinstance(data, dict) and _wraps_a_value(request.schema):
        data = {"value": data}
    return json.dumps(data)


def _wraps_a_value(schema: Json | None) -> bool:
    return list((schema or {}).get("properties", ())) == ["value"]


def _message_events(text: str, deltas: int) -> Iterator[Json]:
    message = {"type": "message", "id": new_id("msg"), "role": "assistant"}
    if deltas:
        yield {"type": "response.output_item.added", "item": {**message, "content": []}}
    for number in range(deltas):
        piece = text[len(text) * number // deltas : len(text) * (number + 1) // deltas]
        yield {"type": "response.output_text.delta", "item_id": message["id"], "delta": piece}
    content = [{"type": "output_text", "text": text}]
    yield {"type": "response.output_item.done", "item": {**message, "content": content}}


def _call_item(call: Call, request: Request) -> Json:
    arguments = json.dumps(call.arguments)
    item = {"call_id": new_id("call")}
    offered = [tool for tool in request.tools if tool.get("name") == call.name]
    if request.code_mode and not offered:
        name = "__".join(filter(None, [call.namespace, call.name]))
        script = f"text(await tools[{json.dumps(name)}]({arguments}))"
        return {**item, "type": "custom_tool_call", "name": "exec", "input": script}
    if namespace := call.namespace or (offered and offered[0].get("namespace")):
        item["namespace"] = namespace
    return {**item, "type": "function_call", "name": call.name, "arguments": arguments}
