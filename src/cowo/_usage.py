"""Tokens, and what they cost."""

import functools
from dataclasses import dataclass
from typing import Literal

from cowo._public import public

Limit = Literal["concurrency", "throttle", "pause", "tokens", "usd"]
"""What can hold a run back."""


@public
@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens billed. `cached` is a part of `input`, and `reasoning` a part of `output`."""

    input: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached + other.cached,
            self.output + other.output,
            self.reasoning + other.reasoning,
        )

    def __floordiv__(self, count: int) -> "Usage":
        return Usage(
            self.input // count, self.cached // count, self.output // count, self.reasoning // count
        )


@dataclass(frozen=True, slots=True)
class Price:
    """USD per million tokens."""

    input: float
    cached: float
    output: float

    def of(self, usage: Usage) -> float:
        fresh = usage.input - usage.cached
        return (fresh * self.input + usage.cached * self.cached + usage.output * self.output) / 1e6


@functools.lru_cache(maxsize=4096)
def list_price(model: str, request: Usage) -> float | None:
    """The price of one request. A sum of requests would wrongly reach long-context rates."""
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=request.input,
        cache_read_tokens=min(request.cached, request.input),
        output_tokens=request.output,
    )
    try:
        return float(genai_prices.calc_price(tokens, model).total_price)
    except LookupError:
        return None
