"""The foot of the terminal, set aside for the live view.

The rows above it are made the terminal's scrolling region. Whatever anyone writes lands there
untouched, be it a log handler, a child process or half a line, since nothing is intercepted.
"""

import subprocess
import sys
import time
from collections.abc import Sequence
from typing import IO

from cowo._concurrency.shortages import patiently

_SAVE, _RESTORE, _DOWN = "\x1b7", "\x1b8", "\x1bD"
_RESET_SCROLLING = f"{_SAVE}\x1b[r{_RESTORE}{_DOWN}{_SAVE}\r\x1b[J{_RESTORE}\x1b[A"
"""Scroll the whole screen again, and blank all that is below the cursor's line."""
_SUSPENDED_SECONDS = 0.5
ROWS_LEFT = 3

# A process that is killed or suspended cannot restore the terminal, so a child process does it.
_WATCHDOG = f"""
import os, signal
def reset_scrolling(*_): os.write(1, {_RESET_SCROLLING.encode()!r})
for number in signal.SIGINT, signal.SIGTERM, signal.SIGQUIT: signal.signal(number, signal.SIG_IGN)
signal.signal(signal.SIGTSTP, reset_scrolling)
os.read(0, 1)
reset_scrolling()
"""


class Footer:
    def __init__(self, terminal: IO[str]) -> None:
        self._terminal = terminal
        self._rows = 0
        self._size = 0, 0
        self._drawn_at = 0.0
        self._watchdog = patiently(
            lambda: subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHDOG],
                stdin=subprocess.PIPE,
                stdout=terminal,
                stderr=subprocess.DEVNULL,
            )
        )

    def draw(self, lines: Sequence[str], size: tuple[int, int]) -> None:
        """`lines` must fit the width, and leave `ROWS_LEFT` of the height."""
        height, layout, now = size[1], "", time.monotonic()
        if size != self._size or now - self._drawn_at > _SUSPENDED_SECONDS:
            self._rows = 0
        if len(lines) > self._rows:  # It does not shrink, or the view would jump about.
            self._rows = rows = len(lines)
            room = f"{_DOWN * rows}\x1b[{rows}A"
            layout = f"{_RESET_SCROLLING}{room}{_SAVE}\x1b[1;{height - rows}r{_RESTORE}"
        self._size, self._drawn_at = size, now
        padded = [*lines, *[""] * (self._rows - len(lines))]
        placed = enumerate(padded, height - self._rows + 1)
        drawing = "".join(f"\x1b[{row};1H\x1b[0m\x1b[K{line}" for row, line in placed)
        self._write(f"{layout}{_SAVE}{drawing}{_RESTORE}")

    def close(self) -> None:
        with self._watchdog:
            self._watchdog.kill()
            self._write(_RESET_SCROLLING)

    def _write(self, text: str) -> None:
        """In one piece, so that nobody's output can land while the cursor is away."""
        self._terminal.write(text)
        self._terminal.flush()
