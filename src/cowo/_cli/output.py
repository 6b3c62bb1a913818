"""Printing helpers that the commands share."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from cowo._masking import masked_json


def print_json(data: Any, *, indent: int | None = 2) -> None:
    """Print JSON with secrets masked. It is ASCII, so it holds no terminal escape sequence."""
    print(masked_json(json.dumps(data, indent=indent)), flush=True)


def print_outcome(text: str, data: Any, *, json: bool) -> None:
    if json:
        print_json(data)
    else:
        print(text)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep a script's output, and that of the programs it starts, out of the command's own."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
