"""Finding the user's, codex's and cowo's own folders, and a few helpers for files."""

import os
import pwd
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from cowo._errors import InvalidArgument

ENV_FILE = "COWO_ENV_FILE"
"""The variable that names the file given with `--env-file`, so that it is hidden from agents."""


def user_home(env: Mapping[str, str]) -> Path | None:
    """Return the home folder, or None if neither HOME nor /etc/passwd gives one."""
    try:
        return Path(env.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir).absolute()
    except KeyError:
        return None


def codex_home(env: Mapping[str, str]) -> Path:
    return _named_by("CODEX_HOME", env) or _require_home("CODEX_HOME", env) / ".codex"


def cowo_home(env: Mapping[str, str]) -> Path:
    if folder := _named_by("COWO_HOME", env):
        return folder
    import platformdirs

    if not env.get("XDG_STATE_HOME"):
        _require_home("COWO_HOME", env)
    return platformdirs.user_state_path("cowo")


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InvalidArgument("the working folder no longer exists") from None


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, even if it replaces one that others could."""
    with open(
        path, "w", encoding="utf-8", opener=lambda p, flags: os.open(p, flags, 0o600)
    ) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fchmod(file.fileno(), 0o600)
        file.write(text)


def write_whole(path: Path, text: str) -> None:
    """Write a private file in one step, so that another process never reads a part of it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(text.encode())
    Path(draft.name).replace(path)


def is_checkout(folder: Path) -> bool:
    # While a command runs, codex's sandbox leaves an empty .git in each folder it may write to.
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove(path: Path) -> None:
    """Remove a file, link or folder if it is there, read-only parts too."""
    if not is_real_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for parent, children, _ in os.walk(path):
            for child in filter(is_real_folder, (Path(parent, name) for name in children)):
                child.chmod(0o700)
        shutil.rmtree(path)


def _named_by(variable: str, env: Mapping[str, str]) -> Path | None:
    # Path.expanduser() raises where there is no home.
    return Path(os.path.expanduser(env[variable])).absolute() if env.get(variable) else None  # noqa: PTH111


def _require_home(variable: str, env: Mapping[str, str]) -> Path:
    if (home := user_home(env)) is None:
        raise InvalidArgument(f"this user has no home folder; set HOME or {variable}")
    return home
