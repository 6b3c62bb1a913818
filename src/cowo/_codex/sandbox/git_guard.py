"""Keeping the codex app-server from running git by itself.

On every turn the server runs `git status` and three more commands, only to describe the repository
to the provider. That is slow in a large repository. It also runs git's clean filters, which an
agent may have edited, outside the sandbox. No setting turns it off.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from cowo._errors import CodexUnavailable

_FIRST_SETTING_OF_CODEX = "safe.bareRepository=explicit"


def install(folder: Path | None, env: Mapping[str, str]) -> dict[str, str]:
    """Write a `git` wrapper into `folder`, and return a PATH that has the wrapper first.

    The wrapper fails for codex's own calls, which it knows by their first `-c` setting. Other
    calls, such as those of the user's hooks and MCP servers, reach the real git. This function
    blocks.
    """
    if not (folder and (git := shutil.which("git", path=env["PATH"]))):
        return {}
    script = f'#!/bin/sh\n[ "$2" != {_FIRST_SETTING_OF_CODEX} ] && exec {shlex.quote(git)} "$@"\n'
    try:
        (guard := folder / "git").write_text(script)
        guard.chmod(0o700)
    except OSError as error:
        raise CodexUnavailable(f"cannot write in {folder}: {error.strerror}") from None
    return {"PATH": f"{folder}{os.pathsep}{env['PATH']}"}
