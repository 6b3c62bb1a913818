"""Finding the codex program, and the tools that are bundled with it."""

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
    """Return `env` with the bundled `rg`, which codex's prompts rely on, at the end of PATH."""
    folders = [env.get("PATH", os.defpath), codex_cli_bin.bundled_path_dir()]
    return {**env, "PATH": os.pathsep.join(str(folder) for folder in folders if folder)}
