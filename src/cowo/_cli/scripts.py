"""Running the user's script as Python itself would."""

import os
import runpy
import sys
import threading
from pathlib import Path
from typing import Any


def is_plan(file: Path) -> bool:
    return file.suffix.lower() == ".json"


def job_script(name: str) -> Path:
    """Return the path of a job script that ships with cowo."""
    return Path(__file__).parent.parent / "jobs" / f"{name}.py"


def execute(file: Path, arguments: list[str]) -> dict[str, Any]:
    """Run a script as `python FILE ARGS` would, wait for its threads, and return its globals."""
    argv = sys.argv
    path = list(sys.path)
    sys.argv = [os.fspath(file), *arguments]
    sys.path.insert(0, os.fspath(file.resolve().parent))
    threads = set(threading.enumerate())
    names = {}
    try:
        try:
            names = runpy.run_path(os.fspath(file), run_name="__main__")
        except SystemExit as exit:
            if exit.code not in (0, None):
                raise
        while unfinished := [*filter(_holds_up_exit, set(threading.enumerate()) - threads)]:
            unfinished[0].join()
        return names
    finally:
        sys.argv = argv
        sys.path[:] = path


def _holds_up_exit(thread: threading.Thread) -> bool:
    """Return True if the script is not finished until this thread ends.

    An executor's workers do not count, since idle ones end only when Python exits.
    """
    work = getattr(thread, "_target", None) or type(thread)
    return not thread.daemon and not str(getattr(work, "__module__", "")).startswith("concurrent.")
