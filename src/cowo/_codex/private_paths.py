"""The files that agents may not read unless they are granted. Looks at the disk."""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cowo._codex import npmrc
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
# Not the whole folder, as skills are in it. The config may hold tokens, and the sessions anything.
# A database's -shm file holds only page numbers, and each denial slows every command.
_IN_CODEX_HOME = re.compile(
    r"(auth|account).*\.json|credential|secret|token|^\.env$|config\.toml|^shell_snapshots$"
    r"|sessions$|^history\.jsonl$|\.sqlite(?!-shm)|^log$"
)


def codex_homes(env: Mapping[str, str]) -> list[Path]:
    """The one in use and the usual one, which differ under a scripted model for one."""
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
    """Only paths that exist: for others, codex may put an empty file in their place."""


def find(env: Mapping[str, str], granted: Collection[Path], also: Iterable[Path] = ()) -> Private:
    """`also` has further files to hide, with links resolved."""
    cowos, codexes = cowo_homes(env), codex_homes(env)
    secrets = [path for home in codexes for path in _codex_secrets(home)]
    paths = dict.fromkeys([*cowos, *_existing(_key_stores(env)), *secrets, *also])
    around = {folder for path in granted for folder in path.parents}
    denied = [part for path in paths for part in _apart_from(granted, around, path)]
    # With no denial at all, codex runs a command that a saved rule allows outside the sandbox.
    return Private(cowos, codexes, denied or [codex_home(env).resolve() / "installation_id"])


def _key_stores(env: Mapping[str, str]) -> Iterator[Path]:
    if home := user_home(env):
        yield from _usual_key_stores(home, env.get("XDG_CONFIG_HOME", ".config"))
    if env_file := env.get(ENV_FILE):
        yield Path(env_file)
    # The usual .npmrc has its tokens even while a variable points npm at another.
    for variables in (env, {"HOME": env.get("HOME", "")}):
        if tokens := npmrc.with_tokens(variables):
            yield tokens.path
    for variable in env.keys() & _MOVED_BY:
        paths = map(Path, env[variable].split(os.pathsep))
        yield from (path for path in paths if path.is_absolute() and path != Path(os.devnull))


@functools.lru_cache(maxsize=4)
def _usual_key_stores(home: Path, config_folder: str) -> list[Path]:
    folders = home / ".config", home / config_folder
    return [home / name for name in IN_HOME] + [it / name for it in folders for name in IN_CONFIG]


def _codex_secrets(home: Path) -> Iterator[Path]:
    """`home` is resolved."""
    with contextlib.suppress(OSError), os.scandir(home) as entries:
        for entry in entries:
            if _IN_CODEX_HOME.search(entry.name):
                path = home / entry.name
                yield from _existing([path]) if entry.is_symlink() else [path]


def _apart_from(granted: Collection[Path], around: set[Path], path: Path) -> Iterator[Path]:
    """On Linux, codex cannot open a path for reading under a denied folder. So this denies all
    that is beside it. `around` has the folders that hold a granted path."""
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
    """Resolved, because codex's sandbox does not start if a denied path is a symbolic link."""
    real = {path for path in paths if os.access(path, os.F_OK) and not _is_placeholder(path)}
    return sorted({path.resolve() for path in real})


def _is_placeholder(path: Path) -> bool:
    """While a command runs, codex's sandbox keeps these, empty, in each writable folder."""
    return path.name in (".aws", ".codex") and not _children(path)
