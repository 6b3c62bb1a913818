"""Where codex is, and what it starts with."""

import contextlib
import os
import resource
import shutil
from collections.abc import Mapping

import codex_cli_bin

from cowo._errors import CodexUnavailable

# A live turn takes about one descriptor, and far more with shell commands.
WANTED_DESCRIPTORS = 65_536
# macOS reports no hard limit, yet may refuse a soft one above this. Its default is 256.
_MACOS_OPEN_MAX = 10_240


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


def raise_descriptor_limit() -> int:
    """Lift this process's soft limit, which the server inherits, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    for limit in wanted, min(wanted, _MACOS_OPEN_MAX):
        if soft != resource.RLIM_INFINITY and soft < limit:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                break
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
