"""Waiting out a moment in which the system starts no thread or process.

That happens at `ulimit -u`, at a container's `pids.max`, and when memory runs out. A burst of
commands can reach such a limit for a second, which is no reason to end a run.
"""

import errno
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from cowo._errors import CowoError

T = TypeVar("T")

PATIENCE_SECONDS = 10.0
PAUSE_SECONDS = 0.02


def is_shortage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.EAGAIN, errno.ENOMEM)
    return isinstance(error, RuntimeError) and "start new thread" in str(error)


def gave_up(error: BaseException) -> CowoError:
    return CowoError(
        f"the system has started no new thread or process for {PATIENCE_SECONDS:g} s ({error}); "
        "raise its limit on processes (`ulimit -u`, or a container's pids.max), or lower the "
        "concurrency"
    )


def patiently(start: Callable[[], T], since: float | None = None) -> T:
    """Call `start`, and retry for up to `PATIENCE_SECONDS` after `since` during a shortage."""
    deadline = (since or time.monotonic()) + PATIENCE_SECONDS
    while True:
        try:
            return start()
        except (OSError, RuntimeError) as error:
            if not is_shortage(error):
                raise
            if time.monotonic() > deadline:
                raise gave_up(error) from None
        time.sleep(PAUSE_SECONDS)


def start_daemon(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a long-lived thread that does not keep Python alive."""
    return patiently(lambda: try_daemon(name, work))


def try_daemon(name: str, work: Callable[[], object]) -> threading.Thread:
    """Try once to start a daemon thread.

    Each try makes a new `Thread`, because since Python 3.13 one whose start failed cannot be
    started again.
    """
    thread = threading.Thread(target=work, name=f"cowo-{name}", daemon=True)
    thread.start()
    return thread
