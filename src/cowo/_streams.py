"""Keeping a standard stream that is closed, or has lost its reader, from failing a run."""

import atexit
import contextlib
import io
import os
import sys
from typing import Any, TextIO


class _ForgivingFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def make_dependable() -> None:
    """Reopen closed standard streams, and ignore errors in writing to stderr.

    This affects the whole process, so only the `cowo` command calls it.
    """
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # It was closed when Python started.
            _point_at_nothing(number)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    atexit.register(_drop_unread_stdout)
    if (original := sys.__stderr__) and sys.stderr is original:
        file = io.BufferedWriter(_ForgivingFile(2, "w", closefd=False))
        encoding = original.encoding
        sys.stderr = io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=True)


def drop_unwritable_stderr() -> None:
    drop_unwritable(sys.stderr)


def drop_unwritable(stream: TextIO) -> None:
    """Discard a stream's buffer if it cannot be written, or Python would exit with code 120."""
    with contextlib.suppress(AttributeError, ValueError):  # The stream is None, or not a real file.
        try:
            stream.flush()
        except OSError:
            _point_at_nothing(stream.fileno())


def _drop_unread_stdout() -> None:
    """Discard stdout's buffer if its reader has gone, as in `cowo runs | head`.

    Any other failure, such as a full disk, is left for Python to report.
    """
    with contextlib.suppress(OSError, ValueError):
        try:
            sys.stdout.flush()
        except BrokenPipeError:
            _point_at_nothing(sys.stdout.fileno())


def _point_at_nothing(descriptor: int) -> None:
    if (nothing := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(nothing, descriptor)
        os.close(nothing)
    os.set_inheritable(descriptor, True)
