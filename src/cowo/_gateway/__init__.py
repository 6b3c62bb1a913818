"""The gateway: a server on loopback, and the only place where a model request is changed.

Codex speaks only OpenAI's form of the Responses API, and can send neither a temperature nor an
output limit. A codex thread that needs more is pointed at the gateway, with a *route* that says
where its requests go and what must change. The gateway does no billing: usage is still counted
from codex's own reports.

A request comes in at `listener`, and `exchange` takes it through these steps:

- `plain_form` and `flat_tools` reduce it to what any service understands.
- `turnstile` holds it, under a strict spending cap, until the budget has room for its worst case.
- `chat_request`, `chat_stream` and `ollama` translate it, and its response, to and from other APIs.
- `upstream` sends it, to the service itself or to the process that runs LiteLLM (`litellm_child`).
- `refusals` reads a service's errors, and `endings` lets only a finished response through.
"""
