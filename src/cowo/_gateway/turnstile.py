"""Where a request under a strict cap waits to be admitted.

Codex's hook says that a request is coming, but not how large it is, and codex sends the request
even if the hook fails. Here the request itself is at hand, and it cannot leave without consent.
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
    """What a request gives the model to read."""

    parts: Counter[tuple[int, int]]
    """How often each part occurs, by its hash and the most tokens that it can have."""
    has_hosted_tool: bool
    """Whether the service may run a tool itself, and bill for input that nobody can foresee."""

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
        """Bound the input, given an earlier request of the thread and its bill's total."""
        if self.has_hosted_tool:
            return None
        new, known = (self.parts - billed[0].parts, billed[1]) if billed else (self.parts, 0)
        return known + sum(tokens for _, tokens in new.elements()) + _ADDED_TOKENS


def _measured(part: object) -> tuple[int, int]:
    """No tokenizer makes more than one token of a byte. An image's bytes say nothing, though."""
    text = json.dumps(part, ensure_ascii=False).encode(errors="replace")
    pieces = (part.get("content") or part.get("output")) if isinstance(part, dict) else None
    images = [each for each in pieces if "image_url" in each] if isinstance(pieces, list) else []
    for_images = sum(_MOST_TOKENS_PER_IMAGE - len(image["image_url"]) for image in images)
    return hash(text), len(text) + for_images


@dataclass(slots=True)
class HeldRequest:
    contents: Contents
    _output_limit: asyncio.Future[int] = field(default_factory=asyncio.Future)

    def let_through(self, max_output_tokens: int) -> None:
        if not self._output_limit.cancelled():
            self._output_limit.set_result(max_output_tokens)


class Turnstile:
    """Requests are known by the id of their turn, which sends one at a time."""

    def __init__(self) -> None:
        self._arrivals: dict[str, asyncio.Queue[HeldRequest]] = defaultdict(asyncio.Queue)

    async def wait(self, body: Json) -> int:
        """Hold a request until it is let through, and return its output limit."""
        held = HeldRequest(Contents.of(body))
        self._arrivals[body["client_metadata"]["turn_id"]].put_nowait(held)
        return await held._output_limit

    async def next_held(self, turn_id: str) -> HeldRequest:
        """Wait for the turn's request, passing over any that codex has given up."""
        while (held := await self._arrivals[turn_id].get())._output_limit.cancelled():
            pass
        return held

    def forget(self, turn_id: str) -> None:
        self._arrivals.pop(turn_id, None)
