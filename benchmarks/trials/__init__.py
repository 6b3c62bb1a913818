"""The measured work. Each trial is a function, run in a fresh process, that returns its figures.

A peer's trial imports nothing of cowo, so that none of cowo's memory counts against it.
"""

import contextlib
import json
import resource
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NotRequired, TypedDict

Figures = dict[str, Any]
Ask = Callable[[str], Awaitable[str]]
ANSWER = "done"


class Setup(TypedDict):
    """How cowo runs codex, for a peer to do the same."""

    binary: str
    settings: list[str]
    unwanted_notifications: list[str]
    profile: NotRequired[dict[str, Any]]
    """The permission profile of each turn."""


def script(number: int, **orders: float) -> str:
    """A prompt that tells the model what to do. See `benchmarks.model`."""
    return json.dumps({"number": number, **orders})


def require(found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"expected {expected!r:.200}, and got {found!r:.200}")


@contextlib.contextmanager
def timed() -> Iterator[Figures]:
    """Seconds on the clock, of this process's CPU, and of the CPU of children that have ended."""

    def now() -> Figures:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {
            "seconds": time.perf_counter(),
            "python_cpu": time.process_time(),
            "codex_cpu": children.ru_utime + children.ru_stime,
        }

    figures, before = {}, now()
    yield figures
    figures.update({name: value - before[name] for name, value in now().items()})
