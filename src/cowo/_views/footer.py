"""The rows at the bottom of the terminal that are reserved for the live view.

The rows above them become the terminal's scrolling region. Output from a log handler, a child
process or a partial line lands there unchanged, so nothing has to be intercepted.
"""

import subprocess
import sys
import time
from collections.abc import Sequence
from typing import IO

from cowo._concurrency.shortages import patiently

_SAVE = "\x1b7"
_RESTORE = "\x1b8"
_DOWN = "\x1bD"
_RESET_SCROLLING = f"{_SAVE}\x1b[r{_RESTORE}{_DOWN}{_SAVE}\r\x1b[J{_RESTORE}\x1b[A"
"""The escape codes that make the whole screen scroll again, and erase below the cursor's line."""
_SUSPENDED_SECONDS = 0.5
"""A longer gap between draws may mean that the process was suspended and the scrolling reset."""
ROWS_LEFT = 3
"""The number of rows that are always left for ordinary output."""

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
        """Draw `lines`, which must fit the terminal's width and leave `ROWS_LEFT` rows free."""
        height = size[1]
        layout = ""
        now = time.monotonic()
        if size != self._size or now - self._drawn_at > _SUSPENDED_SECONDS:
            self._rows = 0
        # The footer grows but does not shrink, because the view would otherwise jump about.
        if len(lines) > self._rows:
            rows = len(lines)
            self._rows = rows
            room = f"{_DOWN * rows}\x1b[{rows}A"
            layout = f"{_RESET_SCROLLING}{room}{_SAVE}\x1b[1;{height - rows}r{_RESTORE}"
        self._size = size
        self._drawn_at = now
        padded = [*lines, *[""] * (self._rows - len(lines))]
        placed = enumerate(padded, height - self._rows + 1)
        drawing = "".join(f"\x1b[{row};1H\x1b[0m\x1b[K{line}" for row, line in placed)
        self._write(f"{layout}{_SAVE}{drawing}{_RESTORE}")

    def close(self) -> None:
        with self._watchdog:
            self._watchdog.kill()
            self._write(_RESET_SCROLLING)

    def _write(self, text: str) -> None:
        """Write `text` in one call, so that no other output lands while the cursor is moved."""
        self._terminal.write(text)
        self._terminal.flush()
