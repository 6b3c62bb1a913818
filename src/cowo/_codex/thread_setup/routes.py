"""Deciding whether a thread's requests go through the gateway, and along which route.

The *gateway* is cowo's local HTTP proxy, and a *route* says where it sends a request and what it
changes in it. Requests go that way only if they must be changed or, under a strict spending cap,
measured. Otherwise codex talks to the service itself.
"""

import re
from dataclasses import dataclass, field, replace

from cowo._backend import Json, Provider, ThreadSpec
from cowo._backend.sampling import STRICT_OUTPUT_TOKENS, ZERO_WHERE_TAKEN
from cowo._codex.app_server.server import Server
from cowo._codex.config import providers
from cowo._codex.config.settings import nested
from cowo._errors import InvalidArgument
from cowo._gateway.route import Route

_OPENAI_ENTRY: Json = {
    # Codex lets the service compact a history only if the provider has this name.
    "name": "OpenAI",
    "requires_openai_auth": True,
    "env_http_headers": {
        "OpenAI-Organization": "OPENAI_ORGANIZATION",
        "OpenAI-Project": "OPENAI_PROJECT",
    },
}
_KEY_SETTINGS = ("env_key", "env_http_headers", "experimental_bearer_token", "auth")
_REASONING_MODEL = re.compile(r"(.*/)?(gpt-[5-9]|gpt-daybreak|o\d|codex-)")


@dataclass(frozen=True, slots=True)
class _Destination:
    route: Route | None = None
    """The route to the service, before options are applied. It is None if LiteLLM is used."""
    entry: Json = field(default_factory=dict)
    """The service's entry under `model_providers` in codex's config."""
    is_foreign: bool = False
    """True if every request needs the gateway, as the service may not accept codex's format."""
    has_key: bool = True
    obstacle: str | None = None
    """The reason why requests to the service cannot go through the gateway, if there is one."""


async def strict_output_limit(server: Server, spec: ThreadSpec) -> int | None:
    """Return the output limit of a request under a strict cap, or None if it would have none."""
    if not _needs_gateway(await _service(server, spec), replace(spec, strict=True)):
        return None
    return spec.max_output_tokens or STRICT_OUTPUT_TOKENS


async def provider_settings(server: Server, spec: ThreadSpec) -> Json:
    """Return the settings that send a thread's requests to its service, or to the gateway."""
    service = await _service(server, spec)
    provider = await server.provider(spec)
    if service.obstacle and (option := _option_to_send(spec)):
        raise InvalidArgument(f"{option} cannot be sent: {service.obstacle}")
    if not _needs_gateway(service, spec):
        return providers.settings(provider)

    route = service.route
    settings: Json = {}
    if route is None:
        route, settings = await _litellm_route(server, spec, str(provider))
    temperature = spec.temperature
    if temperature == ZERO_WHERE_TAKEN:
        is_taken = service.is_foreign and not _REASONING_MODEL.match(await server.model(spec))
        temperature = temperature if is_taken else None
    route = replace(
        route,
        temperature=temperature,
        max_output_tokens=spec.max_output_tokens,
        is_strict=spec.strict,
    )
    if route.is_plain or route.is_strict:
        # Not every service has a search, and no cap can foresee what one will cost.
        settings["web_search"] = "disabled"
    given = nested(spec.config)
    name, entry = await server.gateway.provider_for(route, service.entry)
    settings = {key: given.get(key, value) for key, value in settings.items()}
    return settings | {"model_provider": name, "model_providers": {name: entry}}


async def require_temperature(server: Server, spec: ThreadSpec, effort: str | None) -> None:
    """Refuse a temperature for a model that takes none while it reasons."""
    if not isinstance(spec.temperature, float):
        return
    model = await server.model(spec)
    effort = effort or (await server.config_for(spec)).get("model_reasoning_effort")
    is_thinking_claude = "claude" in model and effort and spec.temperature != 1
    if effort != "none" and (is_thinking_claude or _REASONING_MODEL.match(model)):
        raise InvalidArgument(
            f"{model} takes no temperature while it reasons; drop temperature=, or give "
            "effort='none' if the model has that"
        )


def _option_to_send(spec: ThreadSpec) -> str | None:
    if isinstance(spec.temperature, float):
        return "temperature"
    return "max_output_tokens" if spec.max_output_tokens else None


def _needs_gateway(service: _Destination, spec: ThreadSpec) -> bool:
    is_wanted = service.is_foreign or _option_to_send(spec) or (spec.strict and service.has_key)
    return bool(is_wanted) and not service.obstacle


async def _service(server: Server, spec: ThreadSpec) -> _Destination:
    provider = await server.provider(spec)
    config = await server.config_for(spec)
    if providers.is_litellms(provider, config):
        return _Destination(entry={"stream_max_retries": 0}, is_foreign=True)
    openai_url = providers.openai_url(config)
    provider = providers.local_server(provider, server.env) or provider
    if isinstance(provider, Provider):
        is_foreign = provider != Provider(openai_url, providers.openai_key_variable(server.env))
        return await _service_at(provider, server, spec, is_foreign=is_foreign)

    entry = (
        _OPENAI_ENTRY if provider == "openai" else config.get("model_providers", {}).get(provider)
    )
    if entry is None or "aws" in entry:
        return _Destination(
            obstacle="codex signs its requests to Bedrock, so they cannot be changed"
        )
    uses_login = entry.get("requires_openai_auth", False)
    if uses_login and not server.uses_api_key:
        return _Destination(
            obstacle="OpenAI accepts this option only with an API key, not with a ChatGPT login"
        )
    route = Route(entry.get("base_url", openai_url).rstrip("/"))
    return _Destination(route, entry, has_key=uses_login or any(map(entry.get, _KEY_SETTINGS)))


async def _service_at(
    provider: Provider, server: Server, spec: ThreadSpec, *, is_foreign: bool
) -> _Destination:
    entry = providers.entry(provider)
    url = entry["base_url"].rstrip("/")
    if provider.api == "chat":
        route = Route(url, "chat", is_plain=True)
        entry["stream_max_retries"] = 0
    elif not is_foreign or await server.knows_model(await server.model(spec)):
        # Codex knows this model, so the request is already in the form that the model expects.
        route = Route(url, may_lack_responses=is_foreign)
    else:
        route = Route(url, api=None, is_plain=True)
    return _Destination(route, entry, is_foreign)


async def _litellm_route(server: Server, spec: ThreadSpec, provider: str) -> tuple[Route, Json]:
    model = spec.model or spec.config.get("model")
    temperature = spec.temperature if isinstance(spec.temperature, float) else None
    limit = spec.max_output_tokens or (STRICT_OUTPUT_TOKENS if spec.strict else None)
    facts = await server.gateway.litellm.describe(provider, model or "", temperature, limit)
    if not model:
        raise InvalidArgument(f"provider={provider!r} needs a model= too")
    if not facts.takes_temperature:
        raise InvalidArgument(f"{model} does not take temperature={temperature}; drop it")
    if not facts.takes_output_limit:
        raise InvalidArgument(f"{model} takes no max_output_tokens, which a strict cap needs too")
    route = Route(
        server.gateway.litellm.url_for(provider),
        facts.api,
        is_plain=True,
        is_litellm=True,
        longest_output=facts.longest_output,
    )
    window = {"model_context_window": facts.context_window} if facts.context_window else {}
    return route, {"service_tier": "default", **window}
