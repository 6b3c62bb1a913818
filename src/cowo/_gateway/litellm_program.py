"""A program that takes the gateway's requests, and passes each on to a service through LiteLLM.

The program has a process of its own because LiteLLM takes seconds to import and has global
settings. Its standard input is a socket, on which it first gets the secret that requests must
carry, and then questions about models. The program ends when that socket closes.
"""

import asyncio
import contextlib
import difflib
import json
import os
import re
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

import httpx
import litellm
from aiohttp import web
from litellm.litellm_core_utils import core_helpers

from cowo._backend import Json
from cowo._gateway.listener import serving
from cowo._gateway.route import UNREACHABLE_STATUS
from cowo._gateway.upstream import NEVER_SENT

_PASSED_ON_TO_RESPONSES = ("instructions", "input", "tools", "text", "max_output_tokens")
_GOOD_ENDINGS = {"stop", "end_turn", "stop_sequence", "complete", "eos", "eos_token"}
_CACHED = {"type": "ephemeral"}
_abnormal_endings: ContextVar[list[str]] = ContextVar("abnormal_endings")


class _WatchedEndings(dict[str, str]):
    """A stand-in for LiteLLM's table of finish reasons that records the abnormal ones.

    LiteLLM maps unknown and abnormal reasons to "stop", which would make them look like success.
    """

    def get(self, ending: str, default: Any = None) -> Any:
        mapped = super().get(ending, default)
        if mapped in (None, "stop") and ending.lower() not in _GOOD_ENDINGS:
            _abnormal_endings.get([]).append(ending)
        return mapped


async def respond(request: web.Request) -> web.StreamResponse:
    provider = request.match_info["provider"]
    body = await request.json()
    body["model"] = f"{provider}/{body['model'].removeprefix(f'{provider}/')}"
    is_chat = request.match_info["api"] != "responses"
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def send(event: Json) -> None:
        await response.prepare(request)
        await response.write(f"data: {json.dumps(event)}\n\n".encode())

    try:
        async for event in (_chat_chunks if is_chat else _response_events)(body):
            await send(event)
    except Exception as error:
        status, said = _as_openai_error(error, body["model"])
        # An HTTP error would say that nothing was billed, but a dropped request may have been.
        is_lost = status != UNREACHABLE_STATUS and _is_caused_by(error, httpx.TransportError)
        if not response.prepared and not is_lost:
            received = getattr(error, "litellm_response_headers", None) or {}
            headers = {"Retry-After": received["retry-after"]} if "retry-after" in received else {}
            return web.json_response({"error": said}, status=status, headers=headers)
        failure = {"error": said}
        await send(failure if is_chat else {"type": "response.failed", "response": failure})
    return response


async def _chat_chunks(body: Json) -> AsyncIterator[Json]:
    if "claude" in body["model"]:
        _mark_for_caching(body)
        # Given an effort and no limit, LiteLLM would leave the answer only 4,096 tokens.
        if longest := _facts(*body["model"].split("/", 1)).get("max_output_tokens"):
            body.setdefault("max_tokens", longest)
    abnormal: list[str] = []
    _abnormal_endings.set(abnormal)
    thinking = []
    # LiteLLM may ask Bedrock for a structured answer as a tool call. It turns that call into text,
    # but leaves "tool_calls" as the finish reason, which would look like a lost call.
    answers_by_call = "response_format" in body and body["model"].startswith("bedrock/")
    # Retrying is left to cowo, which counts and bills each try.
    chunks = await litellm.acompletion(**body, drop_params=True, max_retries=0)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            plain = chunk.model_dump(mode="json", exclude_none=True, warnings=False)
            for choice in plain["choices"]:
                if choice["delta"].pop("thinking_blocks", None):
                    thinking.append(chunk)
                if answers_by_call and choice.get("finish_reason") == "tool_calls":
                    choice["finish_reason"] = "stop"
            yield plain
    if thinking:  # Claude must get its signed blocks back whole, and they come in pieces.
        message = litellm.stream_chunk_builder(thinking).choices[0].message
        yield {"choices": [{"delta": {"thinking_blocks": message.get("thinking_blocks")}}]}
    if abnormal:
        yield {"choices": [{"finish_reason": abnormal[0]}]}


async def _response_events(body: Json) -> AsyncIterator[Json]:
    arguments = {name: body[name] for name in _PASSED_ON_TO_RESPONSES if body.get(name)}
    arguments |= {"model": body["model"], "temperature": body.get("temperature")}
    if effort := (body.get("reasoning") or {}).get("effort"):
        arguments["reasoning"] = {"effort": effort}
    if "claude" in body["model"] and _will_be_read_again(body, body["input"]):
        arguments["extra_body"] = {"cache_control": _CACHED}
    events = await litellm.aresponses(**arguments, stream=True, drop_params=True, max_retries=0)
    async with contextlib.aclosing(events):
        async for event in events:
            yield event.model_dump(mode="json", exclude_none=True, warnings=False)


def _mark_for_caching(body: Json) -> None:
    """Add cache marks to the messages, since Claude caches a request only up to its last mark."""
    messages = body["messages"]
    marked = [message for message in messages[:1] if message["role"] == "system"]
    if _will_be_read_again(body, messages):
        # Claude looks for a cached prefix only within 20 blocks before a mark, so the place where
        # the previous request ended is marked again.
        replies = [
            place for place, message in enumerate(messages) if message["role"] == "assistant"
        ]
        marked += [messages[place - 1] for place in replies[-1:]] + messages[-1:]
    for message in marked:
        if message["role"] == "tool":
            message["cache_control"] = _CACHED
        elif isinstance(content := message["content"], str):
            message["content"] = [{"type": "text", "text": content, "cache_control": _CACHED}]
        else:
            content[-1]["cache_control"] = _CACHED


def _will_be_read_again(body: Json, messages: list[Json]) -> bool:
    """Return True if the conversation is likely to go on, so that caching it is worth the fee."""
    return bool(body.get("tools")) or any(item.get("role") == "assistant" for item in messages)


def _as_openai_error(error: Exception, model: str) -> tuple[int, Json]:
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", 500)
    said = {"message": re.sub(r"^(litellm\.\w+: )+", "", str(error))}
    if status == 401:
        for name in _missing_keys(model):
            said["message"] += f"; {name} is not set"
    if isinstance(error, litellm.exceptions.ContextWindowExceededError):
        return 400, {**said, "code": "context_length_exceeded"}
    if isinstance(error, litellm.exceptions.NotFoundError):
        return 404, {**said, "code": "model_not_found"}
    if any(getattr(cause, "code", None) == "insufficient_quota" for cause in _causes(error)):
        return 402, said
    if _is_caused_by(error, httpx.ConnectError, *NEVER_SENT):
        message = f"cannot reach {model.partition('/')[0]}: {said['message']}"
        return UNREACHABLE_STATUS, {"message": message}
    return min(status, 502), said


def _is_caused_by(error: Exception, *kinds: type[Exception]) -> bool:
    return any(isinstance(cause, kinds) for cause in _causes(error))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _facts(provider: str, model: str) -> Json:
    """Read a model's entry in LiteLLM's table. LiteLLM's own look-up may use the network."""
    facts: Json = litellm.model_cost.get(f"{provider}/{model}") or litellm.model_cost.get(model, {})
    return facts


def describe(provider: str, model: str, temperature: float | None, limit: int | None) -> Json:
    """Return the fields of `litellm_child.ModelFacts`, or the name that the user may have meant."""
    known = [name.value for name in litellm.provider_list]
    if provider not in known:
        return {"similar": difflib.get_close_matches(provider, known, n=1)}
    model = model.removeprefix(f"{provider}/")
    facts = _facts(provider, model)
    native = litellm.utils.ProviderConfigManager.get_provider_responses_api_config(provider, model)
    return {
        "api": "responses" if native else "chat",
        "context_window": facts.get("max_input_tokens"),
        "longest_output": facts.get("max_output_tokens"),
        "takes_temperature": _takes(provider, model, temperature=temperature),
        "takes_output_limit": _takes(provider, model, max_tokens=limit),
        "missing_keys": _missing_keys(f"{provider}/{model}"),
    }


def _missing_keys(model: str) -> list[str]:
    return list(litellm.utils.validate_environment(model)["missing_keys"])


def _takes(provider: str, model: str, **parameter: object) -> bool:
    try:
        if None not in parameter.values():
            litellm.utils.get_optional_params(model, custom_llm_provider=provider, **parameter)
    except litellm.exceptions.UnsupportedParamsError:
        return False
    return True


async def serve(listener: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=sys.stdin.fileno()))
    secret = (await reader.readline()).decode().strip()
    async with serving(listener, "/{provider}/{api:responses|chat/completions}", respond, secret):
        async for question in reader:
            writer.write(json.dumps(describe(*json.loads(question))).encode() + b"\n")
        os._exit(0)


if __name__ == "__main__":
    litellm.disable_hf_tokenizer_download = True
    core_helpers._FINISH_REASON_MAP = _WatchedEndings(core_helpers._FINISH_REASON_MAP)
    # The parent reads stderr only if start-up fails, so later output must not fill that pipe.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
