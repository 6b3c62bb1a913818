"""Starting a child process from an event loop."""

import socket
import time
from collections.abc import Sequence
from typing import Any

import anyio
from anyio.abc import Process, UNIXSocketStream

from cowo._concurrency import shortages


async def start_process(command: Sequence[str], **options: Any) -> tuple[Process, UNIXSocketStream]:
    """Start a program that ends when its stdin does, and return it with its stdin.

    The program has a session of its own, so that Ctrl-C does not reach it. A shortage of
    processes is waited out. The options are those of `anyio.open_process`.
    """
    deadline = time.monotonic() + shortages.PATIENCE_SECONDS
    while True:
        # Stdin is a socket, as forked children must close it and anyio hides a pipe's descriptor.
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = await anyio.open_process(
                    command, stdin=theirs.fileno(), start_new_session=True, **options
                )
        except BaseException as error:
            # Python 3.11 starts a thread after each child. If that failed, this ends the child.
            ours.close()
            if not shortages.is_shortage(error):
                raise
            if time.monotonic() > deadline:
                raise shortages.gave_up(error) from None
            await anyio.sleep(shortages.PAUSE_SECONDS)
        else:
            return process, await UNIXSocketStream.from_socket(ours)
