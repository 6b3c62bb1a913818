"""Keeping the tokens in the user's .npmrc from agents, while its other settings still work.

The file is hidden, and npm and Yarn are pointed at a copy without the tokens. All functions here
block.
"""

import contextlib
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from cowo._codex.sandbox.environment import STAND_IN
from cowo._folders import codex_home, user_home, write_whole
from cowo._secrets import without_secret_parts
from cowo._text import digest

_VARIABLES = "npm_config_userconfig", "NPM_CONFIG_USERCONFIG"
_FOR_YARN = Path(__file__).with_name("yarn_npmrc.cjs")
_CREDENTIAL = re.compile(r"(^|[\s:;#])(_auth|_authToken|_password|key)\s*=", re.IGNORECASE)
_FROM_A_VARIABLE = re.compile(r"[^=]*=\s*[\"']?\$\{\w+\??\}[\"']?\s*")


class Npmrc(NamedTuple):
    path: Path
    harmless: str
    """The file's text without the tokens."""


def with_tokens(env: Mapping[str, str]) -> Npmrc | None:
    """Return the user's .npmrc if it holds a token, or else None."""
    named = next(filter(None, map(env.get, _VARIABLES)), None)
    path = Path(user_home(env) or "/", named or ".npmrc")
    try:
        lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    except OSError:
        return None
    kept = [
        line if _FROM_A_VARIABLE.fullmatch(line) else without_secret_parts(line, STAND_IN)
        for line in lines
        if _FROM_A_VARIABLE.fullmatch(line) or not _CREDENTIAL.search(line)
    ]
    return None if kept == lines else Npmrc(path.resolve(), "\n".join(kept) + "\n")


def variables(env: Mapping[str, str], cwd: Path, readable: Collection[str]) -> dict[str, str]:
    """Return the variables that point npm at the copy, or none if the user's file is not hidden."""
    npmrc = with_tokens(env)
    if npmrc is None or any(Path(path).resolve() == npmrc.path for path in readable):
        return {}
    # Every agent can read codex's home, and none can write there.
    copy = codex_home(env) / f"cowo-npmrc-{digest(npmrc.harmless)[:12]}"
    if not copy.exists():
        with contextlib.suppress(OSError):  # Without the copy, npm uses its defaults.
            write_whole(copy, npmrc.harmless)
    pointers = dict.fromkeys(_VARIABLES, str(copy))
    if any(os.path.lexists(folder / "yarn.lock") for folder in (cwd, *cwd.parents)):
        options = without_secret_parts(env.get("NODE_OPTIONS", ""), STAND_IN)
        preload = json.dumps(str(_FOR_YARN), ensure_ascii=False)
        pointers["NODE_OPTIONS"] = f"{options} --require {preload}".lstrip()
    return pointers
