"""Giving each app-server SQLite databases of its own, which keep no log.

The databases in the user's codex home would gain 50 to 300 kB of log rows for each agent, with its
prompts and answers, whatever RUST_LOG says. An empty folder will not do, since codex would first
index all the user's past sessions into new databases. So each server gets a copy of a blank set
that is already marked as indexed.
"""

import contextlib
import functools
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile

from cowo._backend import Json
from cowo._codex.config import settings
from cowo._concurrency.shortages import patiently
from cowo._folders import cowo_home
from cowo._text import digest

_START_SECONDS = 20
_DROP_LOG_ROWS = "CREATE TRIGGER no_rows BEFORE INSERT ON logs BEGIN SELECT RAISE(IGNORE); END"


def install(folder: Path | None, binary: str, env: Mapping[str, str]) -> Json:
    """Put the databases in the server's folder, and return the setting that points codex at them.

    This function blocks.
    """
    if folder is None:
        return {}
    own = folder / "databases"
    # Without the blank set, codex makes its own. That is slower, and just as private.
    with contextlib.suppress(OSError, BadZipFile, sqlite3.Error, subprocess.SubprocessError):
        release = Path(binary).stat()
        blank = cowo_home(env) / "blanks" / digest(binary, release.st_size, release.st_mtime)[:12]
        if not blank.exists():
            with tempfile.TemporaryDirectory(dir=folder) as workplace:
                _make_blank(blank, Path(workplace), binary, env)
        unpacked = Path(tempfile.mkdtemp(dir=folder))
        shutil.unpack_archive(blank, unpacked, "zip")
        for database in unpacked.iterdir():
            database.chmod(0o600)
        unpacked.rename(own)
    return {"sqlite_home": str(own)}


def _make_blank(blank: Path, folder: Path, binary: str, env: Mapping[str, str]) -> None:
    """Save as the zip file `blank` the databases that codex creates in an empty home.

    The app-server is started with its stdin closed, so it creates them and exits at once.
    """
    draft = folder / "draft"
    home = folder / "empty-home"
    home.mkdir()
    chosen = {**settings.UNATTENDED, "analytics.enabled": False, "sqlite_home": str(draft)}
    start = functools.partial(
        subprocess.run,
        [binary, "app-server", *settings.as_arguments(chosen)],
        env={**env, "CODEX_HOME": str(home)},
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_START_SECONDS,
        check=True,
    )
    patiently(start)
    for path in draft.glob("logs*.sqlite"):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.execute(_DROP_LOG_ROWS)
    archive = Path(shutil.make_archive(str(draft), "zip", draft))
    archive.chmod(0o600)
    blank.parent.mkdir(0o700, exist_ok=True)
    archive.replace(blank)
