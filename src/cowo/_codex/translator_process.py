"""A program that serves the Responses API, and passes each request on through LiteLLM.

It has a process of its own because LiteLLM takes seconds to import and has global settings.
Its standard input is a socket, on which it is told its secret and then asked about models.
It ends when that closes.
"""

import asyncio
import contextlib
import difflib
import functools
import hmac
import itertools
import json
import os
import re
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

import litellm
import openai
from aiohttp import web

Json = dict[str, Any]

_PASSED_ON = ("instructions", "input", "tools", "text", "service_tier")
_CAN_CALL_TOOLS_UNDER_A_SCHEMA = re.compile(r"claude|gemini-[3-9]|gpt-[4-9]")
_OUT_OF_CREDIT = re.compile(
    r"credit balance|credits are depleted|insufficient.(balance|credits)", re.I
)
_UNREACHABLE = 523


async def respond(request: web.Request) -> web.StreamResponse:
    arguments = _arguments(await request.json(), request.headers)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def send(event: Json) -> None:
        if not response.prepared:
            await response.prepare(request)
        await response.write(f"data: {json.dumps(event)}\n\n".encode())

    try:
        # Retries are cowo's, which counts and bills each one.
        events: Any = await litellm.aresponses(**arguments, stream=True, max_retries=0)
        async with contextlib.aclosing(events):
            async for event in _with_signed_reasoning(events):
                await send(event)
    except Exception as error:
        status, body = _as_openai_error(error, arguments)
        if not response.prepared:
            said = getattr(error, "litellm_response_headers", None) or {}
            headers = {"Retry-After": said["retry-after"]} if "retry-after" in said else None
            return web.json_response({"error": body}, status=status, headers=headers)
        await send({"type": "response.failed", "response": {"error": body}})
    return response


async def _with_signed_reasoning(events: AsyncIterator[Any]) -> AsyncIterator[Json]:
    """Claude must get its signatures back. Codex keeps each item as it is when it is done, but
    LiteLLM gives them only in the last event. So reasoning, and the items after it, wait for that.
    """
    held: list[Json] = []
    async for each in events:
        event = each.model_dump(mode="json", exclude_none=True)
        is_done = event["type"] == "response.output_item.done"
        if is_done and (held or event["item"]["type"] == "reasoning"):
            held.append(event)
            continue
        if held and "response" in event:
            final = {item.get("id"): item for item in event["response"]["output"]}
            for done in held:
                if signed := final.get(done["item"].get("id"), {}).get("encrypted_content"):
                    done["item"]["encrypted_content"] = signed
                yield done
            held = []
        yield event


def _arguments(body: Json, headers: Mapping[str, str]) -> Json:
    provider, url = headers["X-Cowo-Provider"], headers.get("X-Cowo-Chat-Url")
    model = body["model"] if url else body["model"].removeprefix(f"{provider}/")
    arguments = {name: body[name] for name in _PASSED_ON if body.get(name)}
    arguments |= {"model": f"{provider}/{model}", "drop_params": True}
    if effort := (body.get("reasoning") or {}).get("effort"):
        arguments["reasoning"] = {"effort": effort}
    if url:
        key = headers.get("Authorization", "").removeprefix("Bearer ") or "none"
        arguments |= {"api_base": url.partition("?")[0], "api_key": key}
        arguments |= {"client": _chat_client(url, key), "use_chat_completions_api": True}

    has_tools = "tools" in arguments or any(item.get("tools") for item in body["input"])
    shape = arguments.pop("text", {}).get("format")
    if shape and _can_enforce_a_schema(provider, model, has_tools):
        arguments["text"] = {"format": shape}
    elif shape:
        rule = (
            f"Your final answer must be only JSON, with this schema: {json.dumps(shape['schema'])}"
        )
        arguments["instructions"] = f"{arguments.get('instructions', '')}\n\n{rule}".strip()

    if "claude" in model:  # Other models cache unasked.
        _mark_for_caching(arguments, has_tools)
    return arguments


@functools.cache
def _chat_client(url: str, key: str) -> openai.AsyncOpenAI:
    """LiteLLM's own cannot send a URL's query."""
    base_url, _, query = url.partition("?")
    return openai.AsyncOpenAI(base_url=base_url, api_key=key, default_query=dict(parse_qsl(query)))


def _mark_for_caching(arguments: Json, has_tools: bool) -> None:
    items = arguments["input"]
    # What comes before the first user message is the same for many agents.
    opening = itertools.takewhile(lambda item: item.get("role") != "user", items)
    if parts := [part for item in opening for part in item.get("content") or ()]:
        parts[-1]["cache_control"] = {"type": "ephemeral"}
    # Writing to the cache costs extra, which pays only if the conversation goes on.
    if has_tools or any(item.get("role") == "assistant" for item in items):
        arguments["cache_control_injection_points"] = [{"location": "message", "index": -1}]


def _can_enforce_a_schema(provider: str, model: str, has_tools: bool) -> bool:
    """Given both, many services refuse the request, or let the model call no tool."""
    if _CAN_CALL_TOOLS_UNDER_A_SCHEMA.search(model):
        return True
    return not has_tools and _facts(provider, model).get("supports_response_schema", True)


def _as_openai_error(error: Exception, arguments: Json) -> tuple[int, Json]:
    """A status and body that codex sorts into the right kind."""
    error = getattr(error, "original_exception", None) or error
    status, causes = getattr(error, "status_code", 500), list(_causes(error))
    body = {"message": re.sub(r"^(litellm\.\w+: )+", "", str(error))}
    if status == 401 and "api_key" not in arguments:
        for name in litellm.utils.validate_environment(arguments["model"])["missing_keys"]:
            body["message"] += f"; {name} is not set"
    if isinstance(error, litellm.exceptions.ContextWindowExceededError):
        return 400, {**body, "code": "context_length_exceeded"}
    if isinstance(error, litellm.exceptions.NotFoundError):
        return 404, {**body, "code": "model_not_found"}
    if _OUT_OF_CREDIT.search(str(error)) or any(
        getattr(cause, "code", None) == "insufficient_quota" for cause in causes
    ):
        return 402, body
    if any(type(cause).__name__ == "ConnectError" for cause in causes):
        service = arguments.get("api_base") or arguments["model"].partition("/")[0]
        return _UNREACHABLE, {"message": f"cannot reach {service}: {body['message']}"}
    return 502 if status >= 500 else status, body  # Codex hides the message of a 500.


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _facts(provider: str, model: str) -> Json:
    """From the table that LiteLLM ships. Its own look-up asks some services."""
    facts: Json = litellm.model_cost.get(f"{provider}/{model}") or litellm.model_cost.get(model, {})
    return facts


def describe(provider: str, model: str) -> Json:
    known = [name.value for name in litellm.provider_list]
    if provider not in known:
        return {"unknown": True, "similar": difflib.get_close_matches(provider, known, n=1)}
    return {"context_window": _facts(provider, model).get("max_input_tokens")}


async def serve(listener: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=sys.stdin.fileno()))
    secret = (await reader.readline()).strip()

    async def guarded(request: web.Request) -> web.StreamResponse:
        offered = request.headers.get("X-Cowo-Secret", "").encode(errors="replace")
        if not hmac.compare_digest(offered, secret):
            raise web.HTTPUnauthorized
        return await respond(request)

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/responses", guarded)
    # An interrupted turn must stop the service too, which bills for as long as it writes.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    async for question in reader:
        writer.write(json.dumps(describe(**json.loads(question))).encode() + b"\n")
    os._exit(0)


if __name__ == "__main__":
    litellm.disable_hf_tokenizer_download = True
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # Its parent reads only why it did not start.
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
