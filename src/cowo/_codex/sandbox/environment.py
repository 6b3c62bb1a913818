"""The environment variables that the app-server gets, and those that an agent's commands get."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cowo._backend import Json
from cowo._codex.config.binary import with_bundled_tools
from cowo._codex.config.settings import overlay
from cowo._codex.protocol import server_log
from cowo._errors import InvalidArgument
from cowo._folders import codex_home
from cowo._secrets import is_secret, without_secret_parts
from cowo._text import encodable

STAND_IN = "hidden"
"""The text that commands see in place of a secret inside a longer value."""

_LOOPBACK = ("localhost", "127.0.0.1", "127.0.0.0/8", "0.0.0.0", "::1")
# Shells run start-up files even for one command, and those often export secrets.
_NO_START_UP_FILES = {"ZDOTDIR": os.devnull, "BASH_ENV": "", "SHLVL": "1"}
_SORTED_SEARCHES = str(Path(__file__).with_name("ripgreprc"))
_CORE = "HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TEMP TMP TMPDIR USER".split()  # noqa: SIM905
_OTHER_KEYS = ("inherit", "ignore_default_excludes")
_CODEX_EXCLUDES = ("*KEY*", "*SECRET*", "*TOKEN*")
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|(KEY|VALUE)_\d+)")


class Live:
    """A cached view of environment variables that the program may change at any time."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        # Comparing the dict behind os.environ is a hundred times faster than comparing os.environ.
        self._tables = [getattr(table, "_data", table) for table in getattr(env, "maps", [env])]
        self._seen: list[dict[object, object]] = []
        self._usable: dict[str, str] = {}

    def usable(self) -> dict[str, str]:
        if self._tables != self._seen:
            seen = list(map(dict, self._tables))
            self._usable = usable(self._env)
            self._seen = seen
        return self._usable


def usable(env: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `env` without the variables and PATH entries that are not UTF-8.

    A single such variable keeps codex from starting any command.
    """
    kept = {name: value for name, value in env.items() if _is_utf8(name + value)}
    kept["PATH"] = os.pathsep.join(filter(_is_utf8, os.get_exec_path(env)))
    # CODEX_HOME is made absolute, because the server has another working folder.
    if kept.get("CODEX_HOME"):
        kept["CODEX_HOME"] = str(codex_home(kept))
    elif env.get("CODEX_HOME"):
        raise InvalidArgument("codex cannot use a CODEX_HOME that is not UTF-8")
    return kept


def for_server(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to change for the server alone. Commands get the caller's values."""
    direct = ",".join(filter(None, dict.fromkeys(map(env.get, ("NO_PROXY", "no_proxy")))))
    # A loopback provider's prompts and key must not go to a proxy.
    direct = direct if direct == "*" else ",".join(filter(None, [direct, *_LOOPBACK]))
    return {"NO_PROXY": direct, "no_proxy": direct, **server_log.VARIABLES}


def find_secrets(env: Mapping[str, str]) -> dict[str, str | None]:
    """Map each variable that holds a secret to a harmless value, or to None if it must be unset."""
    found: dict[str, str | None] = {}
    for name, value in env.items():
        if _GIT_SETTING.fullmatch(name):  # Git does not start if one of these is missing.
            setting = env.get(name.replace("VALUE", "KEY"), "").rpartition(".")[2]
            if "VALUE" in name and is_secret(setting, value):
                found[name] = STAND_IN
                continue
        elif is_secret(name, value):
            found[name] = None
            continue
        # A value that only contains a secret is kept with that part masked. Without their index or
        # proxy URL, pip and curl would connect to somewhere else.
        if (harmless := without_secret_parts(value, STAND_IN)) != value:
            found[name] = harmless
    return found


def policy(
    env: Mapping[str, str],
    secrets: Mapping[str, str | None],
    server_only: Collection[str],
    policies: Sequence[Json],
    given: Mapping[str, str],
) -> Json:
    """Return the `shell_environment_policy` that decides which variables an agent's commands get.

    The policy adds to the user's own `policies`. It hides `secrets`, gives the `server_only`
    variables their values from `env` again, and sets `given`, which holds the agent's `env=`.
    """
    users_policy = overlay(*policies)
    filters = overlay(*map(_filters, policies))
    excluded = {*secrets, *(name for name in server_only if name not in env)}
    put_back = {name: env[name] for name in server_only if name in env}
    put_back |= {name: harmless for name, harmless in secrets.items() if harmless is not None}

    git_settings = [name for name in env if _GIT_SETTING.fullmatch(name)]
    left_out = {n for n in (*put_back, *git_settings) if not _passes(n, users_policy, filters)}
    if left_out.intersection(git_settings):
        excluded.update(git_settings)
        left_out.update(git_settings)

    values = {name: value for name, value in put_back.items() if name not in left_out}
    if not env.get("RIPGREP_CONFIG_PATH"):
        values["RIPGREP_CONFIG_PATH"] = _SORTED_SEARCHES
    values |= _NO_START_UP_FILES | users_policy.get("set", {}) | dict(given)
    if "PATH" in values:
        values = with_bundled_tools(values)
    filters |= {name.lower(): "exclude" for name in sorted(excluded)}
    # Codex applies "include" filters last, even to the variables that the policy sets.
    if "include" in filters.values():
        filters |= {name.lower(): "include" for name in values}
    others = {key: value for key, value in users_policy.items() if key in _OTHER_KEYS}
    return {**others, "filters": filters, "set": values}


def _filters(users_policy: Json) -> dict[str, str]:
    """Return a policy's rules as one `filters` table, with its patterns in lower case.

    In codex, `filters` replaces `exclude` and `include_only`, and ignores case.
    """
    filters = dict.fromkeys(users_policy.get("include_only", ()), "include")
    filters |= dict.fromkeys(users_policy.get("exclude", ()), "exclude")
    filters |= users_policy.get("filters", {})
    return {pattern.lower(): action for pattern, action in filters.items()}


def _passes(name: str, users_policy: Json, filters: Mapping[str, str]) -> bool:
    """Return True if the user's own policy lets commands inherit the variable."""
    inherit = users_policy.get("inherit", "all")
    if inherit == "none" or (inherit == "core" and name not in _CORE):
        return False
    if not users_policy.get("ignore_default_excludes", True):
        filters = {**filters, **{pattern.lower(): "exclude" for pattern in _CODEX_EXCLUDES}}
    matched = {action for pattern, action in filters.items() if fnmatchcase(name.lower(), pattern)}
    return "exclude" not in matched and ("include" in matched or "include" not in filters.values())


def _is_utf8(text: str) -> bool:
    return text.isascii() or encodable(text) == text
