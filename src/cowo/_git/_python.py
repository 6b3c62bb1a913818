"""This module lets Python in a worktree use the user's packages with the worktree's own code."""

import os
import re
import shlex
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STARTUP = Path(__file__).parent / "startup"
"""The folder that makes Python import from the worktree, once it is on PYTHONPATH."""

_USUAL_NAMES = (".venv", "venv")
_EDITABLE_FILES = ("*.pth", "*.egg-link", "*editable*.py", "*.dist-info/direct_url.json")
_checks_running = 0
_lock = threading.Lock()


def active_virtualenv() -> Path | None:
    python = shutil.which("python3") or shutil.which("python")
    prefix = Path(python).absolute().parent.parent if python else None
    return prefix if prefix and (prefix / "pyvenv.cfg").is_file() else None


def virtualenv_in(*folders: Path) -> Path | None:
    candidates = (folder / name for folder in folders for name in _USUAL_NAMES)
    return next((folder for folder in candidates if (folder / "pyvenv.cfg").is_file()), None)


def editable_installs(virtualenv: Path, checkout: Path) -> list[Path]:
    """Return the files that make `virtualenv` import code from the user's checkout."""
    mention = re.compile(re.escape(bytes(checkout)) + rb"""(/|["'\s]|$)""")
    files = (
        file
        for site in _sites(virtualenv)
        for pattern in _EDITABLE_FILES
        for file in site.glob(pattern)
    )
    return [file for file in files if file.is_file() and mention.search(file.read_bytes())]


def make_stand_in(original: Path, stand_in: Path) -> None:
    """Create a virtualenv with the packages of `original` and the worktree's project code.

    Unlike PYTHONPATH, this still works when a command sets that variable itself. Installing into
    the stand-in also leaves the user's own virtualenv unchanged.
    """
    (stand_in / "bin").mkdir(parents=True)
    shutil.copy(original / "pyvenv.cfg", stand_in)
    for name in ("etc", "include", "share"):
        if (original / name).exists():
            (stand_in / name).symlink_to(original / name)
    for program in (original / "bin").iterdir():
        _add_program(program, stand_in / "bin" / program.name)
    for site in _sites(original):
        own_site = stand_in / site.relative_to(original)
        own_site.mkdir(parents=True)
        (own_site / "_cowo_startup.py").symlink_to(STARTUP / "sitecustomize.py")
        # The .pth file is named to be read last, so that packages installed here come first.
        # The path has a line of its own too, by which pip knows to hide it from a build.
        code = f"site.addsitedir({str(site)!a}); _cowo_startup.redirect_imports()"
        lines = f"{site}\nimport site, _cowo_startup; {code}\n"
        (own_site / "zz-cowo.pth").write_bytes(os.fsencode(lines))


@contextmanager
def redirecting_subprocesses() -> Iterator[None]:
    """Make Python subprocesses that start in a worktree import from it, during the block.

    This changes `os.environ`, because the user's own code starts programs with that environment.
    """
    global _checks_running
    with _lock:
        _checks_running += 1
        os.environ["PYTHONPATH"] = os.pathsep.join([str(STARTUP), *_python_path()])
    try:
        yield
    finally:
        with _lock:
            _checks_running -= 1
            if not _checks_running and (entries := _python_path()):
                os.environ["PYTHONPATH"] = os.pathsep.join(entries)
            elif not _checks_running:
                os.environ.pop("PYTHONPATH", None)


def _python_path() -> list[str]:
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    return [entry for entry in entries if entry != str(STARTUP)]


def _sites(virtualenv: Path) -> Iterator[Path]:
    return virtualenv.glob("lib/*/site-packages")


def _add_program(program: Path, copy: Path) -> None:
    if not program.is_file():
        return
    with program.open("rb") as file:
        start = file.read(1024)
    if program.name == "activate":
        home = shlex.quote(str(copy.parent.parent))
        script = f'export VIRTUAL_ENV={home}\nexport PATH="$VIRTUAL_ENV/bin:$PATH"\n'
    elif start.startswith(b"#!") and b"python" in b"".join(start.splitlines()[:2]):
        python = copy.with_name("python")
        script = f'#!/bin/sh\nexec {shlex.join([str(python), str(program)])} "$@"\n'
    else:
        copy.symlink_to(program.resolve())
        return
    copy.write_bytes(os.fsencode(script))
    copy.chmod(0o755)
