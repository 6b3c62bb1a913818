"""The checks of `cowo doctor --live`, which send a few cents' worth of requests to the provider."""

import dataclasses
import datetime
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

import cowo
from cowo._backend import ThreadSpec
from cowo._backend.sampling import LONGEST_OUTPUT_TOKENS
from cowo._codex.backend import CodexBackend
from cowo._usage import Usage, list_price

FIXES = {
    "schema": "If the provider has no strict mode, schemas rely on repair turns.",
    "tool": "Check the credential and the model's name, and that the model can call tools.",
    "cache": "Forks still work, but pay for their shared history in full.",
    "history": "Resuming, and retrying after a crash, may fail with this provider.",
    "bill": "Budgets rest on estimates with this provider.",
}
_STOP_AT_TOKENS = 30_000
_MOST_INPUT = _STOP_AT_TOKENS + 5_000
"""The largest possible input: all that earlier requests were billed for, plus a short prompt."""
_FIRST_INPUT = 5_000
"""A rough upper bound on the input tokens of the first request."""
_USUAL = Usage(input=11_000, cached=4_000, output=1_000)
# OpenAI caches nothing shorter than 1,024 tokens.
_FILLER = " ".join(f"Shelf {number} of the archive is empty." for number in range(150))
_CACHE_TRIES = 2


class Unconfirmed(cowo.CowoError):
    """The service answered, but did not behave in the way that cowo relies on."""


class _Stop(BaseModel):
    place: str = Field(pattern="^[A-Z][a-z]+$")
    kind: Literal["start", "end"]


class _Trip(BaseModel):
    """Has each form that cowo rewrites for strict mode."""

    day: datetime.date
    stops: list[_Stop] = Field(min_length=1)
    position: tuple[float, float]
    fares: dict[str, Annotated[int, Field(ge=0)]]
    note: str = ""
    extra: Any = None


@asynccontextmanager
async def live_probes(
    spec: ThreadSpec, model: str
) -> AsyncIterator[dict[str, Callable[[], Awaitable[str]]]]:
    """Print what the checks will cost, and yield them by name.

    They must run in order, since the later ones continue the conversation that "tool" starts.
    """
    checks = _Checks(spec, model, *await _plan(spec))
    try:
        yield {name: getattr(checks, name) for name in FIXES}
    finally:
        await checks.aclose()


async def _plan(spec: ThreadSpec) -> tuple[str | None, int | None]:
    """Return the cheapest model and the output limit of a request.

    The model is None unless the provider is OpenAI and the user has named no model.
    """
    async with aclosing(CodexBackend()) as backend:
        server = await backend.server()
        limit = (await backend.profile(spec)).strict_output_limit
        if spec.model or await server.provider(spec) != "openai":
            return None, limit
        names = [model["model"] for model in await server.models() if not model["hidden"]]
    priced = [(price, name) for name in names if (price := list_price(name, _USUAL))]
    return min(priced)[1] if priced else None, limit


class _Checks:
    def __init__(
        self, spec: ThreadSpec, configured: str, cheapest: str | None, output_limit: int | None
    ) -> None:
        self._spec = spec
        self._configured = configured
        self._code = str(secrets.randbelow(900_000) + 100_000)
        self._opening = f"This is check {secrets.token_hex(4)}."
        """A random start for the prompts, so that no journal or provider cache has seen them."""
        # A strict cap admits a request only if its worst case fits. Without an output limit, that
        # worst case is the model's largest request.
        most_input = _FIRST_INPUT if output_limit else _MOST_INPUT
        most_output = _STOP_AT_TOKENS + (output_limit or LONGEST_OUTPUT_TOKENS)
        self._worst = Usage(most_input, output=most_output, cache_write=most_input)
        self._cap = cowo.Limits(budget=self._worst.total)
        self._cap.spent.strict = True
        self._chat: cowo.Session[str] | None = None
        self._has_conversation = False
        self._announce(cheapest or configured)

    def _announce(self, model: str) -> None:
        self._model = model
        cowo.spent.set_largest_request(model, input=_MOST_INPUT, output=LONGEST_OUTPUT_TOKENS)
        usual, most = (list_price(model, usage) for usage in (_USUAL, self._worst))
        print(
            f"Sending 5 or 6 requests to {model}, one at a time, for about {_USUAL.total:,} tokens"
            + (f" (${usual:.3f} at list prices)" if usual else "")
            + f", under a strict cap of {self._worst.total:,} tokens"
            + (f" (${most:.2f} at most)." if most else "."),
            file=sys.stderr,
            flush=True,
        )

    async def aclose(self) -> None:
        if self._chat:
            await self._chat.close()

    @contextmanager
    def _capped(self) -> Iterator[None]:
        model = self._spec.model if self._model == self._configured else self._model
        options = cowo.defaults(
            model=model, tier="standard", lean=True, effort="low", retries=1, repairs=0
        )
        with self._cap, options, cowo.defaults(provider=self._spec.provider):
            yield

    async def schema(self) -> str:
        try:
            with self._capped():
                await cowo.agent(f"{self._opening} Make up a short trip in Norway.", schema=_Trip)
        except cowo.UnknownModel:  # Not every account has every model.
            if self._model == self._configured:
                raise
            self._announce(self._configured)
            return await self.schema()
        return "a strict schema was accepted, and the answer fitted it"

    async def tool(self) -> str:
        def locker_code(locker: Annotated[int, Field(ge=1, le=99)]) -> str:
            """Look up a locker's code."""
            return self._code if locker == 7 else "There is no such locker."

        with self._capped():
            self._chat = cowo.session(tools=[locker_code])
            task = "Look up the code of locker 7, and say only that."
            self._require_code(await self._chat.send(f"{self._opening} {_FILLER}\n\n{task}"))
        self._has_conversation = True
        return "a Python tool was called, and its result came back"

    async def cache(self) -> str:
        for _ in range(_CACHE_TRIES):  # A cache may miss once.
            before = self._cap.spent.usage
            await self._recall()
            after = self._cap.spent.usage
            if cached := after.cached - before.cached:
                return (
                    f"a fork read {cached:,} of its {after.input - before.input:,} tokens from it"
                )
        raise Unconfirmed("no fork read any of its history from the cache")

    async def history(self) -> str:
        # A thread cannot be forked with different instructions, so this rebuilds it from its
        # history, as a resume does.
        await self._recall(instructions="Be brief.")
        return "a rebuilt thread was accepted, and remembered the tool's result"

    async def bill(self) -> str:
        usage = self._cap.spent.usage
        usd = self._cap.spent.usd()
        if not usage.total:
            raise Unconfirmed("no request was billed")
        if usage.estimated:
            raise Unconfirmed(f"{usage.estimated:,} of {usage.total:,} tokens had to be estimated")
        parts = ", ".join(f"{n:,} {name}" for name, n in dataclasses.asdict(usage).items() if n)
        price = "no known price" if usd is None else f"${usd:.4f} at list prices"
        return f"{parts}: {price}. Compare this with the provider's usage page"

    async def _recall(self, instructions: str | None = None) -> None:
        if not self._has_conversation:
            raise Unconfirmed("not tried, as it needs the tool check to pass")
        prompt = "Without calling a tool, say only the code again."
        with self._capped():
            answer = await cowo.agent(prompt, context=self._chat, instructions=instructions)
        self._require_code(answer)

    def _require_code(self, answer: str) -> None:
        if self._code not in answer:
            raise Unconfirmed(f"the model answered {answer!r:.80}, and not {self._code}")
