"""Interpreting a service's HTTP errors, which each service words in its own way."""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Literal

from cowo._backend import Json
from cowo._gateway.route import SPENDING_LIMIT

Feature = Literal["temperature", "effort", "max_tokens", "stream_options", "schema"]
"""A part of a request that a service may refuse, and that the gateway can do without or replace."""

_FEATURES: dict[Feature, str] = {
    "temperature": "temperature",
    "effort": r"reasoning.effort|support (thinking|reasoning)|['\"`]reasoning['\"`]|think value",
    "max_tokens": "max_completion_tokens",
    "stream_options": "stream_options",
    "schema": "schema|grammar",
}
# Each of these codes is one that `_codex.protocol.faults` knows, from OpenAI or from the gateway.
_CODES = {
    SPENDING_LIMIT: r"credit balance|credits are depleted|insufficient.(balance|credits|quota)"
    r"|spend(ing)?.(limit|cap)|specified (workspace )?API usage limits|key limit exceeded"
    r"|blocked_api_access|all available credits",
    "context_length_exceeded": r"exceed_context_size|exceeds the (available )?context"
    r"|maximum context length|prompt is too long|context_length_exceeded",
    "model_not_found": r"model \S+ (was )?not found|model_not_found",
}
_STATUSES = {SPENDING_LIMIT: 400, "context_length_exceeded": 400, "model_not_found": 404}
_LIMIT_OUT_OF_RANGE = r"max_?\w*tokens\b.{0,60}(too large|less than|at most|range|exceed)"
_PAYMENT_REQUIRED = 402


@dataclass(frozen=True, slots=True)
class Refusal:
    """An HTTP error from a service, which bills nothing for such a request."""

    url: str
    status: int
    text: str
    headers: dict[str, str]

    @property
    def code(self) -> str | None:
        return SPENDING_LIMIT if self.status == _PAYMENT_REQUIRED else code_for(self.text)

    @property
    def lacks_the_api(self) -> bool:
        return self.status in (404, 405, 501) and not self.code

    def blames(self, feature: Feature) -> bool:
        """Return True if the service might accept the request without that feature."""
        if self.status not in (400, 422, 500) or self.code:
            return False
        # Gemini refuses a complex schema without saying what it objects to.
        is_suspect = feature == "schema" and self.status != 500
        return is_suspect or bool(re.search(_FEATURES[feature], self.text, re.I))

    def finds_too_high(self, output_limit: int) -> bool:
        """Return True if the error says that the output limit does not fit the model or prompt."""
        words = rf"\b{output_limit}\b|{_LIMIT_OUT_OF_RANGE}"
        return self.status in (400, 422) and bool(re.search(words, self.text, re.I))

    def for_codex(self) -> tuple[int, Json]:
        """Return a status and a body that codex sorts into the right kind of error."""
        error = self._error()
        if code := self.code:
            return _STATUSES[code], {"error": {"message": error.get("message"), "code": code}}
        if self.lacks_the_api:
            error["message"] = f"{error.get('message') or 'not found'}, at {self.url}"
        # Codex hides the message of a 500.
        return 502 if self.status == 500 else self.status, {"error": error}

    def _error(self) -> Json:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            error = json.loads(self.text)["error"]
            return error if isinstance(error, dict) else {"message": str(error)}
        return {"message": self.text}


def code_for(text: str) -> str | None:
    return next((code for code, words in _CODES.items() if re.search(words, text, re.I)), None)
