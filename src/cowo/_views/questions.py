"""A gate's question at the terminal."""

import contextlib
import os
import sys
import termios
from collections.abc import Coroutine
from typing import Any

import anyio

from cowo._admission.limiter import Limiter
from cowo._text import printable
from cowo._views.live import views_hidden

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_one_at_a_time = Limiter(1)


def terminal_is_attended() -> bool:
    """A background job that read from its terminal would be stopped."""
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, OSError, ValueError):
        return False


def ask_if_attended(question: str) -> Coroutine[Any, Any, bool | None] | None:
    return _ask(question) if terminal_is_attended() else None


async def _ask(question: str) -> bool | None:
    """None if the input has ended."""
    stdin = sys.stdin.fileno()
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(_one_at_a_time)
        stack.enter_context(views_hidden())
        termios.tcflush(stdin, termios.TCIFLUSH)  # What was typed earlier is no answer.
        print(f"\n{printable(question)}", file=sys.stderr)
        while True:
            print("Approve? [y/n] ", end="", file=sys.stderr, flush=True)
            await anyio.wait_readable(stdin)
            if not (line := os.read(stdin, 1024)):
                return None
            if (word := line.decode(errors="replace").strip().lower()) in _ANSWERS:
                return _ANSWERS[word]
