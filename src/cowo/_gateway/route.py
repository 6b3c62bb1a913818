"""A route, which says where the gateway sends a thread's requests and what it changes in them."""

from dataclasses import dataclass
from typing import Literal

from cowo._backend.sampling import Temperature

Api = Literal["responses", "chat", "ollama"]
SECRET_HEADER = "X-Cowo-Secret"
# The gateway puts these markers in its error responses. Codex quotes them in its own errors, where
# cowo recognises them.
PROMPT_CUT = "the service read only a part of the prompt"
SPENDING_LIMIT = "spending_limit_reached"
UNREACHABLE_STATUS = 523


@dataclass(frozen=True, slots=True)
class Route:
    url: str
    """The service's base URL, without its query, which codex sends with each request."""
    api: Api | None = "responses"
    """The API that the service speaks, or None if the gateway must find that out."""
    is_plain: bool = False
    """True if requests are simplified by `plain_form`, as the service may not take codex's own."""
    may_lack_responses: bool = False
    """True if the gateway falls back to Chat Completions when the service has no Responses API."""
    is_litellm: bool = False
    temperature: Temperature | None = None
    max_output_tokens: int | None = None
    longest_output: int | None = None
    """The most tokens that the model can write in one response, where that is known."""
    is_strict: bool = False
    """True under a strict spending cap, where each request is held until the budget allows it."""
