"""A view of codex's home without its AGENTS.md, for lean agents.

A lean agent (`lean=True`) goes without codex's own instructions and tools. No setting keeps the
home's AGENTS.md out of a thread, so such agents get a server whose home is a folder of links.
"""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from cowo._backend import Json
from cowo._codex.config.providers import uses_keyring
from cowo._errors import InvalidArgument
from cowo._folders import codex_home, cowo_home
from cowo._text import digest

_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md")
_OWN_STATE = re.compile(r"\.sqlite|^(tmp|log|sessions)$")
# These files are linked even before they exist, so that a login is refreshed in one place, under
# one lock.
_LOGIN = ("auth.json", "auth.lock")


def prepare(env: Mapping[str, str], config: Json) -> Path | None:
    """Make the folder of links and return it, or return None if the usual home must do."""
    real = codex_home(env).resolve()
    # A keyring stores the login under the home's path, so another home would not find it.
    if uses_keyring(config) or not any((real / name).is_file() for name in _INSTRUCTIONS):
        return None
    try:
        view = cowo_home(env).resolve() / "lean" / digest(str(real))[:12]
        for level in (view.parent.parent, view.parent, view):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in {*_LOGIN, *(path.name for path in real.iterdir())}.difference(_INSTRUCTIONS):
            if not _OWN_STATE.search(name):
                with contextlib.suppress(FileExistsError):
                    (view / name).symlink_to(real / name)
    except (OSError, InvalidArgument):
        return None
    return view
