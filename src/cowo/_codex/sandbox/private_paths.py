"""Finding the files that agents may not read unless they are given access. All functions block."""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cowo._codex.sandbox import npmrc
from cowo._errors import InvalidArgument
from cowo._folders import ENV_FILE, codex_home, cowo_home, user_home

IN_HOME = """
    .ssh .gnupg .password-store .local/share/keyrings Library/Keychains
    .aws .azure .kube .oci .boto .s3cfg .databrickscfg .vault-token .docker/config.json
    .terraform.d/credentials.tfrc.json .cargo/credentials.toml
    .netrc .git-credentials .pgpass .pypirc
""".split()  # noqa: SIM905
IN_CONFIG = ("gcloud", "gh", "doctl", "rclone", "sops/age", "git/credentials")
_MOVED_BY = """
    AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE AZURE_CONFIG_DIR CLOUDSDK_CONFIG
    GH_CONFIG_DIR GNUPGHOME GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG NETRC PGPASSFILE
""".split()  # noqa: SIM905
# Only these parts of codex's home are hidden, because agents need the skills in it. The config may
# hold tokens, and the sessions may hold anything. A database's -shm file stays visible, since it
# holds only page numbers and each denial slows every command.
_IN_CODEX_HOME = re.compile(
    r"(auth|account).*\.json|credential|secret|token|^\.env$|config\.toml|^shell_snapshots$"
    r"|sessions$|^history\.jsonl$|\.sqlite(?!-shm)|^log$"
)


def codex_homes(env: Mapping[str, str]) -> list[Path]:
    """Return the codex home in use and `~/.codex`, which differ if CODEX_HOME is set."""
    usual = [home / ".codex"] if (home := user_home(env)) else []
    return _existing([codex_home(env), *usual])


def cowo_homes(env: Mapping[str, str]) -> list[Path]:
    homes = []
    for variables in (env, os.environ, {**env, "COWO_HOME": ""}):
        with contextlib.suppress(InvalidArgument):
            homes.append(cowo_home(variables))
    return _existing(homes)


class Private(NamedTuple):
    cowo_homes: list[Path]
    codex_homes: list[Path]
    hidden: list[Path]
    """The paths to deny. All exist, since codex may create an empty file at a missing one."""


def find(env: Mapping[str, str], granted: Collection[Path], also: Iterable[Path] = ()) -> Private:
    """Find the private paths, except those in `granted`.

    `also` lists further files to hide, with their links resolved.
    """
    cowos = cowo_homes(env)
    codexes = codex_homes(env)
    secrets = [path for home in codexes for path in _codex_secrets(home)]
    paths = dict.fromkeys([*cowos, *_existing(_key_stores(env)), *secrets, *also])
    around = {folder for path in granted for folder in path.parents}
    denied = [part for path in paths for part in _apart_from(granted, around, path)]
    # With no denial at all, codex would run outside the sandbox any command that a saved rule
    # allows. So one harmless file is denied if nothing else is.
    return Private(cowos, codexes, denied or [codex_home(env).resolve() / "installation_id"])


def _key_stores(env: Mapping[str, str]) -> Iterator[Path]:
    if home := user_home(env):
        yield from _usual_key_stores(home, env.get("XDG_CONFIG_HOME", ".config"))
    if env_file := env.get(ENV_FILE):
        yield Path(env_file)
    # ~/.npmrc still holds its tokens while a variable points npm at another file.
    for variables in (env, {"HOME": env.get("HOME", "")}):
        if tokens := npmrc.with_tokens(variables):
            yield tokens.path
    for variable in env.keys() & _MOVED_BY:
        paths = map(Path, env[variable].split(os.pathsep))
        yield from (path for path in paths if path.is_absolute() and path != Path(os.devnull))


@functools.lru_cache(maxsize=4)
def _usual_key_stores(home: Path, config_folder: str) -> list[Path]:
    folders = home / ".config", home / config_folder
    return [home / name for name in IN_HOME] + [
        base / name for base in folders for name in IN_CONFIG
    ]


def _codex_secrets(home: Path) -> Iterator[Path]:
    """Yield the private files in a codex home, whose path must be resolved already."""
    with contextlib.suppress(OSError), os.scandir(home) as entries:
        for entry in entries:
            if _IN_CODEX_HOME.search(entry.name):
                path = home / entry.name
                yield from _existing([path]) if entry.is_symlink() else [path]


def _apart_from(granted: Collection[Path], around: set[Path], path: Path) -> Iterator[Path]:
    """Yield the paths to deny in order to hide all of `path` but the `granted` paths.

    On Linux, codex cannot make a path readable under a denied folder. So a folder that contains a
    granted path is not denied itself, but its other children are. `around` holds those folders.
    """
    if path in granted:
        return
    if path not in around:
        yield path
    else:
        for child in _existing(_children(path)):
            if child.is_relative_to(path):
                yield from _apart_from(granted, around, child)


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _existing(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that exist, resolved: codex's sandbox fails if a denied path is a link."""
    real = {path for path in paths if os.access(path, os.F_OK) and not _is_placeholder(path)}
    return sorted({path.resolve() for path in real})


def _is_placeholder(path: Path) -> bool:
    """Return True for an empty folder that codex's sandbox creates while a command runs."""
    return path.name in (".aws", ".codex") and not _children(path)
