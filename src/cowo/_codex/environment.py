"""The variables that the server gets, and those that an agent's commands get."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cowo._backend import Json
from cowo._codex import server_log
from cowo._codex.binary import with_bundled_tools
from cowo._codex.settings import overlay
from cowo._errors import InvalidArgument
from cowo._folders import codex_home
from cowo._secrets import is_secret, without_secret_parts
from cowo._text import encodable

STAND_IN = "hidden"
"""What commands see in place of a secret inside a longer value."""

_LOOPBACK = ("localhost", "127.0.0.1", "127.0.0.0/8", "0.0.0.0", "::1")
# Shells run start-up files even for one command, and those often export secrets.
_NO_START_UP_FILES = {"ZDOTDIR": os.devnull, "BASH_ENV": "", "SHLVL": "1"}
_SORTED_SEARCHES = str(Path(__file__).with_name("ripgreprc"))
_CORE = "HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TEMP TMP TMPDIR USER".split()  # noqa: SIM905
_OTHER_KEYS = ("inherit", "ignore_default_excludes")
_CODEX_EXCLUDES = ("*KEY*", "*SECRET*", "*TOKEN*")
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|(KEY|VALUE)_\d+)")


class Live:
    """Variables that the program may change at any time."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        # The dict behind os.environ compares a hundred times faster.
        self._tables = [getattr(each, "_data", each) for each in getattr(env, "maps", [env])]
        self._seen: list[dict[object, object]] = []
        self._usable: dict[str, str] = {}

    def usable(self) -> dict[str, str]:
        if self._tables != self._seen:
            seen = list(map(dict, self._tables))
            self._usable, self._seen = usable(self._env), seen
        return self._usable


def usable(env: Mapping[str, str]) -> dict[str, str]:
    """Without what is not UTF-8: with one such variable, codex can start no command at all."""
    kept = {name: value for name, value in env.items() if _is_utf8(name + value)}
    kept["PATH"] = os.pathsep.join(filter(_is_utf8, os.get_exec_path(env)))
    if kept.get("CODEX_HOME"):  # It may be relative, and the server has another working folder.
        kept["CODEX_HOME"] = str(codex_home(kept))
    elif env.get("CODEX_HOME"):
        raise InvalidArgument("codex cannot use a CODEX_HOME that is not UTF-8")
    return kept


def for_server(env: Mapping[str, str]) -> dict[str, str]:
    """What the server needs changed. Commands get the caller's own values back."""
    direct = ",".join(filter(None, dict.fromkeys(map(env.get, ("NO_PROXY", "no_proxy")))))
    # A loopback provider's prompts and key must not go to a proxy.
    direct = direct if direct == "*" else ",".join(filter(None, [direct, *_LOOPBACK]))
    return {"NO_PROXY": direct, "no_proxy": direct, **server_log.VARIABLES}


def find_secrets(env: Mapping[str, str]) -> dict[str, str | None]:
    """Each variable that holds a secret, with what may be shown in its place, if anything."""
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
        # Kept, as pip without its index or curl without its proxy would go elsewhere.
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
    """A `shell_environment_policy` that adds to the user's `policies`. `given` is `env=`."""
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
    if "include" in filters.values():  # Codex applies these last, to what is set as well.
        filters |= {name.lower(): "include" for name in values}
    others = {key: value for key, value in users_policy.items() if key in _OTHER_KEYS}
    return {**others, "filters": filters, "set": values}


def _filters(users_policy: Json) -> dict[str, str]:
    """`filters` replaces `exclude` and `include_only`, and ignores the case of its patterns."""
    filters = dict.fromkeys(users_policy.get("include_only", ()), "include")
    filters |= dict.fromkeys(users_policy.get("exclude", ()), "exclude")
    filters |= users_policy.get("filters", {})
    return {pattern.lower(): action for pattern, action in filters.items()}


def _passes(name: str, users_policy: Json, filters: Mapping[str, str]) -> bool:
    """Whether the user's own policy lets commands inherit the variable."""
    inherit = users_policy.get("inherit", "all")
    if inherit == "none" or (inherit == "core" and name not in _CORE):
        return False
    if not users_policy.get("ignore_default_excludes", True):
        filters = {**filters, **{pattern.lower(): "exclude" for pattern in _CODEX_EXCLUDES}}
    matched = {action for pattern, action in filters.items() if fnmatchcase(name.lower(), pattern)}
    return "exclude" not in matched and ("include" in matched or "include" not in filters.values())


def _is_utf8(text: str) -> bool:
    return text.isascii() or encodable(text) == text
