"""Translating between Chat Completions and Ollama's native chat API.

Ollama has OpenAI's APIs too, but on those it silently cuts a long prompt, and that cannot be turned
off.
"""

import json
from collections.abc import AsyncIterator

from cowo._backend import Json
from cowo._gateway.plain_form import text_of

_THINK = {"none": False, "minimal": "low", "low": "low", "medium": "medium"}


def ollama_request(chat: Json) -> Json:
    tool_names = {
        call["id"]: call["function"]["name"]
        for message in chat["messages"]
        for call in message.get("tool_calls", ())
    }
    options = {"temperature": chat.get("temperature"), "num_predict": chat.get("max_tokens")}
    request = {
        "model": chat["model"],
        "messages": [_message(message, tool_names) for message in chat["messages"]],
        "tools": chat.get("tools", []),
        "options": {name: value for name, value in options.items() if value is not None},
        "truncate": False,
        "shift": False,  # Shifting would drop the start of the prompt to make room for the answer.
    }
    if "response_format" in chat:
        request["format"] = chat["response_format"]["json_schema"]["schema"]
    if "reasoning_effort" in chat:
        request["think"] = _THINK.get(chat["reasoning_effort"], "high")
    return request


def _message(message: Json, tool_names: dict[str, str]) -> Json:
    content = message["content"]
    result: Json = {"role": message["role"], "content": text_of(content)}
    if isinstance(content, list):
        urls = (part["image_url"]["url"] for part in content if "image_url" in part)
        result["images"] = [url.partition(",")[2] for url in urls]
    if thinking := message.get("reasoning_content"):
        result["thinking"] = thinking
    if call_id := message.get("tool_call_id"):
        result |= {"tool_call_id": call_id, "tool_name": tool_names.get(call_id, "")}
    for call in message.get("tool_calls", ()):
        function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        result.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
    return result


async def chat_chunks(lines: AsyncIterator[Json]) -> AsyncIterator[Json]:
    async for line in lines:
        message = line.get("message") or {}
        calls = [
            call | {"function": function | {"arguments": json.dumps(function["arguments"])}}
            for call in message.get("tool_calls") or ()
            for function in [call["function"]]
        ]
        delta = {
            "content": message.get("content"),
            "reasoning_content": message.get("thinking"),
            "tool_calls": calls,
        }
        choice = {"delta": delta, "finish_reason": line.get("done_reason")}
        chunk = {"choices": [choice], "error": line.get("error")}
        if line.get("done"):
            read = line.get("prompt_eval_count")
            written = line.get("eval_count")
            chunk["usage"] = {"prompt_tokens": read, "completion_tokens": written}
        yield chunk
