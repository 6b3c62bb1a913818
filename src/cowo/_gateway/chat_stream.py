"""Translating the chunks of a Chat Completions stream into events of the Responses API."""

import json
import uuid
from collections.abc import AsyncIterator, Iterator

from cowo._backend import Json

_CALL_ENDINGS = ("tool_calls", "function_call")
_GOOD_ENDINGS = ("stop", *_CALL_ENDINGS, "end_turn", "eos", "eos_token")
_REASONS = {"length": "max_output_tokens", "model_length": "max_output_tokens"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


async def response_events(chunks: AsyncIterator[Json]) -> AsyncIterator[Json]:
    response = _GrowingResponse()
    yield {"type": "response.created", "response": {"id": response.id}}
    async for chunk in chunks:
        if error := chunk.get("error"):
            yield failure_event(error if isinstance(error, dict) else {"message": error})
            return
        for event in response.take(chunk):
            yield event
    if response.finish_reason:
        for event in response.last_events():
            yield event
    else:
        yield failure_event({"message": "the stream ended before the response did"})


def failure_event(error: Json) -> Json:
    return {"type": "response.failed", "response": {"error": error}}


class _GrowingResponse:
    """A response that is assembled from chunks as they arrive."""

    def __init__(self) -> None:
        self.id = _new_id("resp")
        self.finish_reason: str | None = None
        self._usage: Json = {}
        self._message = {"type": "message", "id": _new_id("msg"), "role": "assistant"}
        self._reasoning = {"type": "reasoning", "id": _new_id("rs")}
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._thoughts: list[str] = []
        self._reasoning_field = ""
        self._signed_blocks: list[Json] = []
        self._calls: list[Json] = []
        self._calls_by_index: dict[int | None, Json] = {}
        self._extras_by_call: Json = {}

    def take(self, chunk: Json) -> Iterator[Json]:
        self._usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            if self.finish_reason in (None, *_GOOD_ENDINGS):
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
            delta = choice.get("delta") or {}
            self._signed_blocks += delta.get("thinking_blocks") or ()
            self._refusal += delta.get("refusal") or ""
            if field := next(filter(delta.get, _REASONING_FIELDS), None):
                self._reasoning_field = field
                yield from self._think(delta[field])
            content = delta.get("content") or ""
            # Mistral sends a list of parts while its model thinks.
            for part in content if isinstance(content, list) else [{"text": content}]:
                yield from self._say(part.get("text", ""))
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
                # This empty delta only shows codex that the stream is alive.
                yield {"type": "response.function_call_arguments.delta", "delta": ""}

    def last_events(self) -> Iterator[Json]:
        output = list(self._output())
        for item in output:
            yield {"type": "response.output_item.done", "item": item}
        response: Json = {"id": self.id, "status": "completed", "output": output}
        if self._usage:
            response["usage"] = _usage(self._usage)
        reason = self.finish_reason or ""
        if reason in _CALL_ENDINGS and not self._calls:
            # The call was lost on the way, so any text only leads up to it and is not an answer.
            reason = "the service announced a tool call, but sent none"
        if reason not in _GOOD_ENDINGS:
            details = {"reason": _REASONS.get(reason, reason)}
            response |= {"status": "incomplete", "incomplete_details": details}
        yield {"type": f"response.{response['status']}", "response": response}

    def _think(self, text: str) -> Iterator[Json]:
        if not self._thoughts:
            yield {"type": "response.output_item.added", "item": self._reasoning | {"summary": []}}
        self._thoughts.append(text)
        yield {"type": "response.reasoning_summary_text.delta", "delta": text, "summary_index": 0}

    def _say(self, text: str) -> Iterator[Json]:
        if not text:
            return
        if not self._text:
            yield {"type": "response.output_item.added", "item": {**self._message, "content": []}}
        self._text.append(text)
        yield {"type": "response.output_text.delta", "item_id": self._message["id"], "delta": text}

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index = piece.get("index")
        call = self._calls_by_index.get(index)
        # Some services send each call whole, and give all of them the same index.
        is_another = call and function.get("name") and piece.get("id") != call["call_id"]
        if call is None or is_another:
            call_id = piece.get("id") or _new_id("call")
            call = {"type": "function_call", "call_id": call_id, "name": "", "arguments": ""}
            self._calls.append(call)
            self._calls_by_index[index] = call
        call["name"] = function.get("name") or call["name"]
        call["arguments"] += function.get("arguments") or ""
        # Gemini puts a call's signature in this field, and needs it back.
        if extra := piece.get("extra_content"):
            self._extras_by_call[call["call_id"]] = {"extra_content": extra}

    def _output(self) -> Iterator[Json]:
        thoughts = "".join(self._thoughts)
        echo = {
            self._reasoning_field: thoughts,
            "thinking_blocks": self._signed_blocks,
            "extras_by_call": self._extras_by_call,
        }
        # Codex sends `encrypted_content` back unread with the next request, and `chat_request` then
        # returns these fields to the service.
        if echo := {name: value for name, value in echo.items() if value}:
            summary = [{"type": "summary_text", "text": thoughts}] if thoughts else []
            yield {**self._reasoning, "summary": summary, "encrypted_content": json.dumps(echo)}
        if self._refusal:
            refusal = {"type": "refusal", "refusal": "".join(self._refusal)}
            yield {**self._message, "content": [refusal]}
        elif self._text:
            text = {"type": "output_text", "text": "".join(self._text)}
            yield {**self._message, "content": [text]}
        for call in self._calls:
            yield call | {"arguments": call["arguments"] or "{}"}


def _usage(usage: Json) -> Json:
    read = usage.get("prompt_tokens") or 0
    # Some services count reasoning only in the total.
    written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    stored = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": cached or 0, "cache_write_tokens": stored or 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": reasoning or 0},
        "total_tokens": read + written,
    }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
