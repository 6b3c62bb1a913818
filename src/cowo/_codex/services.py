"""The settings that say which service a thread's requests go to, at which tier, and how lean."""

from cowo._backend import Json, ThreadSpec
from cowo._codex import providers
from cowo._codex.server import Server
from cowo._codex.settings import nested, overlay
from cowo._codex.translator import is_translated
from cowo._errors import InvalidArgument

_TIERS = {"flex": "flex", "standard": "default", "fast": "fast"}


async def settings(server: Server, spec: ThreadSpec) -> Json:
    provider, given = await server.provider(spec), nested(spec.config)
    config = overlay(await server.config(spec.cwd), given)
    if is_translated(provider, config):
        model = spec.model or given.get("model")
        chosen = await server.translator.settings(provider, model)
        chosen |= {
            name: given[name] for name in ("web_search", "model_context_window") if name in given
        }
        chosen["service_tier"] = "default"
    else:
        chosen = nested(providers.settings(provider))
    if spec.tier:
        chosen["service_tier"] = _TIERS[spec.tier]
    if spec.lean and not (spec.subagents or any(given.get("features", {}).values())):
        model = spec.model or config.get("model") or await server.default_model()
        if path := await server.catalogue.path_for(model, config.get("model_catalog_json")):
            chosen["model_catalog_json"] = path
    return chosen


async def model_name(server: Server, spec: ThreadSpec) -> str | None:
    """With a translated provider's name in front, as the same model has many prices."""
    provider, model = await server.provider(spec), spec.model or spec.config.get("model")
    is_named = isinstance(provider, str) and await _is_translated(server, spec)
    return f"{provider}/{model}" if is_named and model else spec.model


async def require_tier(server: Server, spec: ThreadSpec, model: str) -> None:
    """Refuse a tier that would be dropped in silence, or turned down on every request."""
    if spec.tier not in ("flex", "fast"):
        return
    provider = await server.provider(spec)
    if await _is_translated(server, spec):
        raise InvalidArgument(f"tier={spec.tier!r} is OpenAI's; give this agent tier='standard'")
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
        if not model.rpartition("/")[2].startswith(fast):
            raise InvalidArgument(
                f"codex has no fast tier for {model!r}, only for {', '.join(fast)}"
            )


async def _is_translated(server: Server, spec: ThreadSpec) -> bool:
    provider, users = await server.provider(spec), await server.config(spec.cwd)
    return is_translated(provider, users) and is_translated(provider, nested(spec.config))
