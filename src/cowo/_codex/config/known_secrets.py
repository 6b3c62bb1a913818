"""Registering the secrets in codex's login and config, so that cowo masks them in its output."""

import contextlib
import json
from collections.abc import Mapping

from cowo._backend import Json
from cowo._codex.config import providers
from cowo._errors import InvalidArgument
from cowo._folders import codex_home
from cowo._masking import learn, learn_from

_NAMES_A_VARIABLE = ("env_key", "bearer_token_env_var", "env_key_instructions", "env_http_headers")


def learn_logins(env: Mapping[str, str]) -> None:
    """Register the secrets in codex's login files and in `env`. This function blocks."""
    for name in ("auth.json", ".credentials.json"):
        with contextlib.suppress(OSError, ValueError, InvalidArgument):
            content = json.loads((codex_home(env) / name).read_bytes())
            learn_from({"login": content})
    learn_from(env)


def learn_config(config: Json, env: Mapping[str, str]) -> None:
    for section in ("model_providers", "mcp_servers"):
        entries = config.get(section)
        for entry in entries.values() if isinstance(entries, dict) else ():
            if isinstance(entry, dict):
                learn_from({k: v for k, v in entry.items() if k not in _NAMES_A_VARIABLE})
    learn_from({"policy": config.get("shell_environment_policy")})
    for variable in providers.key_variables(config):
        learn(variable, env.get(variable, ""))
