"""The turnstile, where a request waits until a strict spending cap has room for it.

Other requests wait in a hook that codex runs before each one. But that hook is not told the
request's size, and codex sends the request even if the hook fails. Here the gateway has the request
itself, which can be measured and cannot leave without permission.
"""

import asyncio
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cowo._backend import Json

# A service adds text of its own, such as a chat template and rules for calling tools.
_ADDED_TOKENS = 2_000
_MOST_TOKENS_PER_IMAGE = 50_000
_TOOLS_THAT_CODEX_RUNS = ("function", "custom", "namespace", "tool_search")


@dataclass(frozen=True, slots=True)
class Contents:
    """A summary of a request's input, from which an upper bound on its tokens is worked out."""

    parts: Counter[tuple[int, int]]
    """The number of times that each part occurs, by its hash and its most possible tokens."""
    has_hosted_tool: bool
    """True if the service may run a tool itself, and bill for input that nobody can foresee."""

    @classmethod
    def of(cls, body: Json) -> "Contents":
        tools = body.get("tools") or ()
        # The schema counts twice, as it may be both enforced and described in the instructions.
        parts = [body.get("instructions"), tools, body.get("text"), body.get("text")]
        return cls(
            Counter(map(_measured, [*parts, *body["input"]])),
            any(tool["type"] not in _TOOLS_THAT_CODEX_RUNS for tool in tools),
        )

    def most_tokens(self, billed: "tuple[Contents, int] | None") -> int | None:
        """Return an upper bound on the input tokens, or None if there can be no bound.

        `billed` is an earlier request of the thread with its reported total, which stands for all
        the parts that the two requests share.
        """
        if self.has_hosted_tool:
            return None
        new = self.parts - billed[0].parts if billed else self.parts
        known = billed[1] if billed else 0
        return known + sum(tokens for _, tokens in new.elements()) + _ADDED_TOKENS


def _measured(part: object) -> tuple[int, int]:
    """Return a part's hash and the most tokens that it can have.

    Text has at most one token for each byte. An image counts as a fixed number, whatever its size.
    """
    text = json.dumps(part, ensure_ascii=False).encode(errors="replace")
    pieces = (part.get("content") or part.get("output")) if isinstance(part, dict) else None
    images = [piece for piece in pieces if "image_url" in piece] if isinstance(pieces, list) else []
    for_images = sum(_MOST_TOKENS_PER_IMAGE - len(image["image_url"]) for image in images)
    return hash(text), len(text) + for_images


@dataclass(slots=True)
class RequestAtTurnstile:
    contents: Contents
    _output_limit: asyncio.Future[int] = field(default_factory=asyncio.Future)

    def let_through(self, max_output_tokens: int) -> None:
        if not self._output_limit.cancelled():
            self._output_limit.set_result(max_output_tokens)


class Turnstile:
    """The held requests, by the id of their turn. A turn sends one request at a time."""

    def __init__(self) -> None:
        self._arrivals: dict[str, asyncio.Queue[RequestAtTurnstile]] = defaultdict(asyncio.Queue)

    async def wait(self, body: Json) -> int:
        """Hold a request until it is let through, and return its output limit."""
        held = RequestAtTurnstile(Contents.of(body))
        self._arrivals[body["client_metadata"]["turn_id"]].put_nowait(held)
        return await held._output_limit

    async def next_held(self, turn_id: str) -> RequestAtTurnstile:
        """Wait for the turn's request, passing over any that codex has given up."""
        while (held := await self._arrivals[turn_id].get())._output_limit.cancelled():
            pass
        return held

    def forget(self, turn_id: str) -> None:
        self._arrivals.pop(turn_id, None)
