"""The settings that choose a thread's provider, service tier and catalogue of models."""

from cowo._backend import Json, Provider, ThreadSpec
from cowo._codex.app_server.server import Server
from cowo._codex.config import providers
from cowo._codex.config.catalogue import is_among
from cowo._codex.config.settings import nested
from cowo._codex.thread_setup import routes
from cowo._errors import InvalidArgument

_TIERS = {"flex": "flex", "standard": "default", "fast": "fast"}


async def settings(server: Server, spec: ThreadSpec) -> Json:
    chosen = await routes.provider_settings(server, spec)
    given = nested(spec.config)
    if spec.tier:
        chosen["service_tier"] = _TIERS[spec.tier]
    if spec.lean and not (spec.subagents or any(given.get("features", {}).values())):
        own_catalogue = (await server.config_for(spec)).get("model_catalog_json")
        if path := await server.catalogue.path_for(await server.model(spec), own_catalogue):
            chosen["model_catalog_json"] = path
    return chosen


async def model_name(server: Server, spec: ThreadSpec) -> str | None:
    """Return the model's name, as "provider/model" if the provider is reached through LiteLLM.

    The prefix is needed because providers charge different prices for the same model.
    """
    provider = await server.provider(spec)
    model = spec.model or spec.config.get("model")
    return f"{provider}/{model}" if model and await _is_litellms(server, spec) else spec.model


async def require_tier(server: Server, spec: ThreadSpec, model: str) -> None:
    """Refuse a tier that would be dropped in silence, or turned down on every request."""
    if spec.tier not in ("flex", "fast"):
        return
    provider = await server.provider(spec)
    is_chat = isinstance(provider, Provider) and provider.api == "chat"
    if is_chat or await _is_litellms(server, spec):
        raise InvalidArgument(
            f"this provider has no tier={spec.tier!r}, which only OpenAI offers; "
            "give this agent tier='standard'"
        )
    if spec.tier == "flex" and provider == "openai" and "chatgpt" in (server.credential or ""):
        raise InvalidArgument(
            "tier='flex' needs an API key, and codex is signed in with ChatGPT, whose plan has no "
            "such tier. Drop it, or run `codex logout` and set OPENAI_API_KEY"
        )
    if spec.tier == "fast":
        fast = tuple(
            entry["model"]
            for entry in await server.models()
            if any(tier["id"] == "priority" for tier in entry["serviceTiers"])
        )
        if not is_among(model, fast):
            raise InvalidArgument(
                f"codex has no fast tier for {model!r}, only for {', '.join(fast)}"
            )


async def _is_litellms(server: Server, spec: ThreadSpec) -> bool:
    return providers.is_litellms(await server.provider(spec), await server.config_for(spec))
