"""Choosing the model provider that a thread talks to, and the API key that it uses."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from cowo._backend import Json, Provider, ThreadSpec
from cowo._checks import one_of
from cowo._codex.protocol.faults import HOW_TO_SIGN_IN
from cowo._errors import AuthError, InvalidArgument
from cowo._secrets import holds_secret
from cowo._text import digest, require_text

_OPENAI = "openai"
_OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_BUILT_INTO_CODEX = (_OPENAI, "amazon-bedrock", "amazon-bedrock-runtime", *_LOCAL_PORTS)
_SECRET_IN_A_QUERY = ("sig", "signature", "code", "pwd")
"""Query parameters that hold a secret, besides those whose names look secret anywhere."""
_WORDS_IN_CAPITALS = re.compile(r"[A-Z0-9]{,16}(_[A-Z0-9]{,16})*")

_declared_keys: set[str] = set()
"""The variables that hold providers' keys. The set is global, to hide every key from every agent.
"""


def declare(name: str, value: object) -> str | Provider:
    """Parse a provider's name, a `URL`, a `URL#KEY_VARIABLE` or a `Provider`.

    The key's variable is recorded, to be hidden from agents. `name` is the option to name in
    errors.
    """
    if not isinstance(value, Provider):
        text = require_text(name, value).strip()
        if "://" not in text and "#" not in text:
            return text
        url = text.removeprefix("chat+")
        value = Provider(url, api="responses" if url == text else "chat")
    one_of("responses", "chat")(f"{name}: api", value.api)
    url, _, after_url = require_text(name, value.base_url).partition("#")
    _require_url(name, url)
    if key_env := value.key_env or after_url:
        if not _names_a_variable(key_env):
            # The message does not quote the value, since that may be the key itself.
            raise InvalidArgument(
                f"{name}: give the name of the key's variable, not the key: "
                "a variable that is set, or a name like MY_KEY, with no $"
            )
        _declared_keys.add(key_env)
    return Provider(url, key_env or None, value.api)


def choose(
    spec: ThreadSpec, user_config: Json, env: Mapping[str, str], *, has_login_file: bool
) -> str | Provider:
    usual = user_config.get("model_provider") or _OPENAI
    named = spec.provider or spec.config.get("model_provider") or usual
    if named != _OPENAI:
        return declare("provider", named)
    key_env = openai_key_variable(env)
    if base_url := env.get("OPENAI_BASE_URL", "").strip():
        # The URL becomes a separate provider, so that it is never sent a ChatGPT login's token.
        return declare("OPENAI_BASE_URL", Provider(base_url, key_env))
    if usual != _OPENAI and key_env and not (has_login_file or uses_keyring(user_config)):
        # The server's default provider needed no OpenAI credential, so the server was not signed in
        # with the key. A separate provider reads the key from its variable.
        return Provider(openai_url(user_config), key_env)
    return _OPENAI


def uses_keyring(config: Json) -> bool:
    return config.get("cli_auth_credentials_store") in ("keyring", "auto")


def openai_url(config: Json) -> str:
    return config.get("openai_base_url") or _OPENAI_URL


def is_litellms(provider: str | Provider, config: Json) -> bool:
    """Return True if the provider is a name that codex does not know, which is left to LiteLLM."""
    known = (*_BUILT_INTO_CODEX, *config.get("model_providers", ()))
    return isinstance(provider, str) and provider not in known


def local_server(provider: str | Provider, env: Mapping[str, str]) -> Provider | None:
    """Return the URL that codex would use for "ollama" or "lmstudio"."""
    if not isinstance(provider, str) or provider not in _LOCAL_PORTS:
        return None
    port = env.get("CODEX_OSS_PORT") or _LOCAL_PORTS[provider]
    return Provider(env.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1")


def openai_key_variable(env: Mapping[str, str]) -> str | None:
    return next((variable for variable in _OPENAI_KEYS if env.get(variable)), None)


def require_credential(
    provider: str | Provider, credential: str | None, env: Mapping[str, str]
) -> None:
    if provider == _OPENAI and credential is None:
        raise AuthError(f"codex has no credential: {HOW_TO_SIGN_IN}")
    if isinstance(provider, Provider) and provider.key_env:
        which = f"{provider.key_env}, the key for {provider.base_url},"
        if not (key := env.get(provider.key_env, "")).strip():
            raise AuthError(f"{which} is not set")
        if not key.isprintable():  # Codex would send the request without such a key.
            raise AuthError(f"{which} has a line break or another control character in it")


def settings(provider: str | Provider) -> Json:
    if isinstance(provider, str):
        return {"model_provider": provider}
    own = entry(provider)
    return {"model_provider": own["name"], "model_providers": {own["name"]: own}}


def entry(provider: Provider) -> Json:
    """Return a URL's settings as an entry under `model_providers`."""
    # Codex merges entries of one name, which would add a user's headers or login to this one.
    name = f"cowo-{digest(provider)[:8]}"
    # Codex appends its path to the base URL, so a query string must be given separately.
    base_url, _, query = provider.base_url.partition("?")
    result: Json = {"name": name, "base_url": base_url, "wire_api": "responses"}
    if query:
        result["query_params"] = dict(pair.partition("=")[::2] for pair in query.split("&"))
    if provider.key_env:
        result["env_key"] = provider.key_env
    return result


def key_variables(*configs: Json) -> list[str]:
    """Return the variables that hold a provider's or MCP server's key, whatever their names."""
    found = (
        value
        for config in configs
        for path, value in _leaves(config)
        if path[-1] in ("env_key", "bearer_token_env_var") or "env_http_headers" in path
    )
    return [*sorted(_declared_keys), *filter(None, found)]


def _leaves(table: Json, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        path = (*above, *key.split("."))
        yield from _leaves(value, path) if isinstance(value, dict) else [(path, value)]


def _names_a_variable(text: object) -> bool:
    """Return True if `text` looks like the name of a variable, and not like a key.

    Many keys are valid identifiers too. So the variable must be set or, as it need not be in a dry
    run, be named with short words in capitals.
    """
    if not (isinstance(text, str) and text.isidentifier()):
        return False
    return text in os.environ or bool(_WORDS_IN_CAPITALS.fullmatch(text))


def _require_url(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    # A URL must hold no secret, because errors, journals and reports quote it.
    if "@" in url.partition("://")[2].partition("/")[0] or _has_secret_query(url):
        raise InvalidArgument(f"{name}: put the key in a variable, not in the URL")
    if not is_valid or url.split() != [url]:
        raise InvalidArgument(f"{name}: {url!r} is not an http or https URL")


def _has_secret_query(url: str) -> bool:
    for pair in re.split("[&;]", url.partition("?")[2]):
        name, _, value = map(unquote, pair.partition("="))
        name = re.sub(r"\W", "_", name).lower()
        if holds_secret(name, value) or name.rpartition("_")[2] in _SECRET_IN_A_QUERY:
            return True
    return False
