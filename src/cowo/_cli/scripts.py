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
    """One of the scripts that ship with cowo."""
    return Path(__file__).parent.parent / "jobs" / f"{name}.py"


def execute(file: Path, arguments: list[str]) -> dict[str, Any]:
    """As `python file arguments` would. Returns the script's globals."""
    argv, path = sys.argv, list(sys.path)
    sys.argv = [os.fspath(file), *arguments]
    sys.path.insert(0, os.fspath(file.resolve().parent))
    threads, names = set(threading.enumerate()), {}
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
        sys.argv, sys.path[:] = argv, path


def _holds_up_exit(thread: threading.Thread) -> bool:
    """Whether Python would wait for it. An executor's idle threads end only when Python exits."""
    work = getattr(thread, "_target", None) or type(thread)
    return not thread.daemon and not str(getattr(work, "__module__", "")).startswith("concurrent.")
