"""Counts of tokens, and their prices."""

import contextlib
import functools
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import PriceCalculation

from cowo._public import public

Limit = Literal["concurrency", "throttle", "pause", "tokens", "usd"]
"""The kinds of limit that can hold a run back."""

TIER_FACTORS = {"fast": 2.0, "flex": 0.5}
"""Each service tier's price relative to the standard tier, for models with no listed rate."""


@public
@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens billed.

    `cached` and `cache_write` are parts of `input`, and `reasoning` is a part of `output`.
    `estimated` is the part of `total` that cowo estimated, as the provider reported nothing.
    """

    input: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0
    cache_write: int = 0
    estimated: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached + other.cached,
            self.output + other.output,
            self.reasoning + other.reasoning,
            self.cache_write + other.cache_write,
            self.estimated + other.estimated,
        )


@dataclass(frozen=True, slots=True)
class Price:
    """A model's rates in USD per million tokens, at the standard tier."""

    input: float
    cached: float
    output: float
    cache_write: float | None = None

    def of(self, usage: Usage, tier: str | None = None) -> float:
        write_rate = self.input if self.cache_write is None else self.cache_write
        millionths = (
            (usage.input - usage.cached - usage.cache_write) * self.input
            + usage.cached * self.cached
            + usage.cache_write * write_rate
            + usage.output * self.output
        )
        return millionths / 1e6 * TIER_FACTORS.get(tier or "", 1)


def list_price(model: str, request: Usage, tier: str | None = None) -> float | None:
    """Return the list price of one request in USD, or None for an unknown model.

    Do not pass a sum of requests, which would wrongly reach the rates for long contexts.
    """
    if (listed := _listed_rates(model, tier, int(time.time() // 60))) is None:
        return None
    factor, by_size = listed
    rates = by_size[max(size for size in by_size if size <= request.input)]
    cached = min(request.cached, request.input)
    written = min(request.cache_write, request.input - cached)
    counts = 1, request.input - cached - written, cached, written, request.output
    return float(sum(count * rate for count, rate in zip(counts, rates, strict=True))) * factor


@functools.lru_cache(maxsize=256)
def _listed_rates(
    model: str, tier: str | None, minute: int
) -> "tuple[float, dict[int, list[Decimal]]] | None":
    """Return the tier's price factor, and the rates by the input size from which they apply.

    The rates are a fixed price per request, and then the prices of an uncached, a cached, a
    cache-write and an output token. A look-up is too slow to make for each request, so the result
    is cached. `minute` expires it, since some prices vary with the time of day.
    """
    if (listed := _look_up(model, Usage(), tier)) is None:
        return None

    def rates(size: int) -> "list[Decimal]":
        def price(more: Usage) -> "Decimal":
            found = _look_up(model, Usage(size) + more, tier)
            assert found
            return found.total_price

        tokens = Usage(1), Usage(1, cached=1), Usage(1, cache_write=1), Usage(output=1)
        base = price(Usage())
        per_token = [price(token) - base for token in tokens]
        return [base - size * per_token[0], *per_token]

    prices = vars(listed.model_price).values()
    sizes = {0, *(step.start + 1 for price in prices for step in getattr(price, "tiers", ()))}
    tiers = {variant.when.get("service_tier") for variant in listed.model.price_variants or ()}
    factor = 1 if tier in tiers else TIER_FACTORS.get(tier or "", 1)
    return factor, {size: rates(size) for size in sizes}


@functools.cache
def listed_context_window(model: str) -> int | None:
    listed = _look_up(model, Usage(input=1), None)
    return listed.model.context_window if listed else None


def _look_up(model: str, request: Usage, tier: str | None) -> "PriceCalculation | None":
    """Look up a request's price. A name such as "groq/llama" is also tried as provider/model."""
    import genai_prices

    cached = min(request.cached, request.input)
    tokens = genai_prices.Usage(
        input_tokens=request.input,
        cache_read_tokens=cached,
        cache_write_tokens=min(request.cache_write, request.input - cached),
        output_tokens=request.output,
    )
    provider, _, rest = model.partition("/")
    names = [(rest, provider), (model, None), (rest, None)] if rest else [(model, None)]
    for name, provider_id in names:
        with contextlib.suppress(LookupError):
            return genai_prices.calc_price(
                tokens,
                name,
                provider_id=provider_id,
                price_context={"service_tier": tier} if tier else None,
            )
    return None
