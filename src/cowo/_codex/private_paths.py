"""The files that agents may not read unless they are granted. Looks at the disk."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from cowo._errors import InvalidArgument
from cowo._folders import codex_home, cowo_home, user_home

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
_IN_CODEX_HOME = re.compile(
    r"(auth|account).*\.json|credential|secret|token|^\.env$|config\.toml|^shell_snapshots$"
    r"|sessions$|^history\.jsonl$|\.sqlite|^log$"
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


def hidden(env: Mapping[str, str], granted: Collection[Path]) -> list[Path]:
    """Only paths that exist: for others, codex may put an empty file in their place."""
    paths = [*cowo_homes(env), *_existing([*_key_stores(env), *_codex_secrets(env)])]
    denied = [part for path in dict.fromkeys(paths) for part in _apart_from(granted, path)]
    # With no denial at all, codex runs a command that a saved rule allows outside the sandbox.
    return denied or [codex_home(env).resolve() / "installation_id"]


def _key_stores(env: Mapping[str, str]) -> Iterator[Path]:
    if home := user_home(env):
        yield from (home / name for name in IN_HOME)
        for folder in {home / ".config", home / env.get("XDG_CONFIG_HOME", ".config")}:
            yield from (folder / name for name in IN_CONFIG)
    for variable in _MOVED_BY:
        paths = map(Path, env.get(variable, "").split(os.pathsep))
        yield from (path for path in paths if path.is_absolute() and path != Path(os.devnull))


def _codex_secrets(env: Mapping[str, str]) -> Iterator[Path]:
    for home in codex_homes(env):
        yield from (path for path in _children(home) if _IN_CODEX_HOME.search(path.name))


def _apart_from(granted: Collection[Path], path: Path) -> Iterator[Path]:
    """On Linux, codex cannot open a path for reading under a denied folder. So this denies all
    that is beside it."""
    if path in granted:
        return
    if not any(each.is_relative_to(path) for each in granted):
        yield path
    else:
        for child in _existing(_children(path)):
            if child.is_relative_to(path):
                yield from _apart_from(granted, child)


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _existing(paths: list[Path]) -> list[Path]:
    """Resolved, because codex's sandbox does not start if a denied path is a symbolic link."""
    real = (path for path in paths if os.path.exists(path) and not _is_placeholder(path))  # noqa: PTH110
    return sorted({path.resolve() for path in real})


def _is_placeholder(path: Path) -> bool:
    """While a command runs, codex's sandbox keeps these, empty, in each writable folder."""
    return path.name in (".aws", ".codex") and not _children(path)
