"""Where codex is, and what it starts with."""

import os
import shutil
from collections.abc import Mapping

import codex_cli_bin

from cowo._errors import CodexUnavailable


def find_binary(env: Mapping[str, str]) -> str:
    if override := env.get("COWO_CODEX_BIN"):
        if found := shutil.which(override):
            return found
        raise CodexUnavailable(
            f"COWO_CODEX_BIN is {override!r}, which is not a program; unset it to use the "
            "bundled codex"
        )
    try:
        return str(codex_cli_bin.bundled_codex_path())
    except FileNotFoundError as error:
        raise CodexUnavailable(f"{error}; reinstall cowo") from error


def with_bundled_tools(env: Mapping[str, str]) -> dict[str, str]:
    """Add `rg`, which codex's prompts rely on, behind the caller's own programs."""
    folders = [env.get("PATH", os.defpath), codex_cli_bin.bundled_path_dir()]
    return {**env, "PATH": os.pathsep.join(str(folder) for folder in folders if folder)}
