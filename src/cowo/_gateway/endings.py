"""Making sure that only a response which is known to have finished reaches codex's history.

Codex keeps each item, and runs each tool call, as soon as the item is done. So the gateway holds
the items back until the response's last event. Nothing then remains of a response that was cut off,
and its request can be made again.
"""

import re
from collections.abc import AsyncIterator, Iterator

from cowo._backend import Json
from cowo._gateway.flat_tools import FlatTools
from cowo._gateway.plain_form import text_of
from cowo._gateway.refusals import code_for
from cowo._gateway.route import PROMPT_CUT, Route

_INLINE_THOUGHTS = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_LEAST_TOKENS_PER_WORD = 0.75
_FEWEST_WORDS_TO_JUDGE = 500


async def finished_only(
    events: AsyncIterator[Json], sent: Json, route: Route, tools: FlatTools | None
) -> AsyncIterator[Json]:
    """Pass on a response's events, but its finished items only once it has ended well.

    `sent` is the request. If its tools were flattened, `tools` restores the calls to codex's form.
    """
    held: list[Json] = []
    async for event in events:
        if tools and "item" in event:
            event["item"] = tools.restored(event["item"])
        match event.get("type"):
            case "response.output_item.done":
                held.append(event)
            case "response.completed" | "response.incomplete":
                for last in _last_events(event, held, sent, route):
                    yield last
                return
            case "response.failed":
                error = event["response"].get("error") or {}
                # Codex cannot read an error whose code is a number.
                code = code_for(str(error)) or str(error.get("code") or "")
                event["response"]["error"] = error | {"code": code}
                yield event
                return
            case _:
                yield event


def _last_events(last: Json, held: list[Json], sent: Json, route: Route) -> Iterator[Json]:
    response = last["response"]
    items = [event["item"] for event in held]
    reason = _why_unfinished(last, items)
    if route.is_plain and not route.is_litellm:
        reason = _why_cut_in_silence(response.get("usage") or {}, sent) or reason
    if reason:
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield {"type": "response.incomplete", "response": response}
        return
    if route.is_plain:
        for item in items:
            if item["type"] == "message" and item["content"] and "text" in item["content"][0]:
                item["content"][0]["text"] = _INLINE_THOUGHTS.sub("", item["content"][0]["text"])
    yield from held
    yield last


def _why_unfinished(last: Json, items: list[Json]) -> str | None:
    response = last["response"]
    status = response.get("status") or last["type"].removeprefix("response.")
    if status == "completed" and last["type"] == "response.completed":
        is_cut = any(item.get("status") == "incomplete" for item in items)
        return "max_output_tokens" if is_cut else None
    details = response.get("incomplete_details") or response.get("error") or {}
    return str(details.get("reason") or details.get("message") or status)


def _why_cut_in_silence(usage: Json, sent: Json) -> str | None:
    """Return a reason if the usage shows that the prompt or the answer was cut off.

    Some servers cut either one, and still report the response as complete.
    """
    read = usage.get("input_tokens") or 0
    details = usage.get("input_tokens_details") or {}
    cached = (details.get("cached_tokens") or 0) + (details.get("cache_write_tokens") or 0)
    texts = (
        text_of(item.get("content") or item.get("output"))
        for item in sent["input"]
        if item["type"] in ("message", "function_call_output")
    )
    words = sum(len(text.split()) for text in texts)
    # Cached tokens are added because some servers leave them out of the input count.
    if read and words >= _FEWEST_WORDS_TO_JUDGE and read + cached < words * _LEAST_TOKENS_PER_WORD:
        return f"{PROMPT_CUT}: {read:,} tokens of {words:,} words"
    limit = sent.get("max_output_tokens")
    return "max_output_tokens" if limit and usage.get("output_tokens") == limit else None
