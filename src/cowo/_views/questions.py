"""Asking a gate's question at the terminal. A gate is a task that waits for a person's approval."""

import contextlib
import json
import os
import sys
import termios
from collections.abc import Callable, Coroutine
from typing import Any

import anyio

from cowo._admission.limiter import Limiter
from cowo._errors import InvalidArgument
from cowo._journal.gate_records import Answer, GateRecord
from cowo._text import printable
from cowo._views.live import views_hidden

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_REJECT = "/reject"
_LONGEST_LINE = 65_536
_one_at_a_time = Limiter(1)


def terminal_is_attended() -> bool:
    """Return True if this process is in the foreground of a terminal.

    A background job must not ask, because reading from the terminal would suspend it.
    """
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, OSError, ValueError):
        return False


def ask_if_attended(
    gate: GateRecord, read_value: Callable[[str], object]
) -> Coroutine[Any, Any, Answer | None] | None:
    return _ask(gate, read_value) if terminal_is_attended() else None


async def _ask(gate: GateRecord, read_value: Callable[[str], object]) -> Answer | None:
    """Ask until a valid answer is typed, and return it. Return None if stdin is closed."""
    stdin = sys.stdin.fileno()
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(_one_at_a_time)
        stack.enter_context(views_hidden())
        # Anything typed before the question appeared must not count as an answer.
        termios.tcflush(stdin, termios.TCIFLUSH)
        print(f"\n{printable(_introduction(gate))}", file=sys.stderr)
        while True:
            prompt = "Approve? [y/n] " if gate.schema is None else "Value: "
            print(prompt, end="", file=sys.stderr, flush=True)
            await anyio.wait_readable(stdin)
            if not (line := os.read(stdin, _LONGEST_LINE)):
                return None
            try:
                if answer := _answer(line.decode(errors="replace").strip(), gate, read_value):
                    return answer
            except Exception as refusal:  # A schema's validator may raise anything.
                print(printable(str(refusal)), file=sys.stderr)


def _introduction(gate: GateRecord) -> str:
    lines = [gate.question]
    if gate.schema is not None:
        lines += [f"Type JSON that fits {json.dumps(gate.schema)}, or {_REJECT}."]
    if gate.authors:
        lines += [f"To send the work back, type {_REJECT} and your feedback."]
    return "\n".join(lines)


def _answer(typed: str, gate: GateRecord, read_value: Callable[[str], object]) -> Answer | None:
    command, _, feedback = typed.partition(" ")
    if command == _REJECT:
        if feedback and not gate.authors:
            raise InvalidArgument("No agent can take feedback here.")
        return Answer(False, feedback.strip() or None)
    if gate.schema is None or not typed:
        return Answer(_ANSWERS[typed.lower()]) if typed.lower() in _ANSWERS else None
    try:
        read_value(typed)
    except InvalidArgument:
        if typed[0] in '{["':
            raise
        typed = json.dumps(typed)  # A person may type a string without JSON's quotes.
        read_value(typed)
    return Answer(True, typed)
