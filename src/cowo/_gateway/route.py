"""Where the gateway sends a thread's requests, and what it changes in them."""

from dataclasses import dataclass
from typing import Literal

from cowo._backend.sampling import Temperature

Api = Literal["responses", "chat", "ollama"]
SECRET_HEADER = "X-Cowo-Secret"
# These are the gateway's own words in a response, which codex repeats in its errors.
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
    """Whether requests are reduced to the plain form, as the service may lack codex's dialect."""
    may_lack_responses: bool = False
    """Whether a request that is not plain is made so, for Chat Completions, if need be."""
    is_litellm: bool = False
    temperature: Temperature | None = None
    max_output_tokens: int | None = None
    longest_output: int | None = None
    """The most tokens that the model can write in one response, where that is known."""
    is_strict: bool = False
    """Whether each request waits at the turnstile."""
