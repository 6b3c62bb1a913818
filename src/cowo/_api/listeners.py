"""`listen`, which passes events to a user's callback on a separate thread."""

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterator

from cowo import _checks as checks
from cowo._concurrency.shortages import start_daemon
from cowo._errors import InvalidArgument
from cowo._events import Event
from cowo._events.inbox import Inbox, matching
from cowo._runtime.runtime import current_runtime

log = logging.getLogger("cowo")

PATIENCE_SECONDS = 5.0


@contextlib.contextmanager
def listen(
    callback: Callable[[Event], object],
    *,
    run_id: str | None = None,
    task: str | int | None = None,
    text: bool = True,
) -> Iterator[None]:
    """Call `callback` with each of this process's events, in order, on a thread of its own.

    `run_id` and `task`, a name or a number, narrow them down. The end of the block waits up to
    five seconds for the callback to catch up.
    """
    if inspect.iscoroutinefunction(checks.function("callback", callback)):
        raise InvalidArgument("listen() takes a plain function; in async code, use stream()")
    bus = current_runtime().events
    arrived = threading.Event()
    over = threading.Event()
    inbox = Inbox(matching(run_id, task, text), arrived.set)

    def deliver() -> None:
        failed = False
        last = False
        while not last:
            arrived.wait()
            arrived.clear()
            last = over.is_set()
            while event := inbox.take():
                try:
                    callback(event)
                except BaseException:
                    # Report the error only once.
                    level = logging.DEBUG if failed else logging.ERROR
                    log.log(level, "An event listener failed; the run goes on", exc_info=True)
                    failed = True

    thread = start_daemon("listener", deliver)
    bus.subscribe(inbox.put, text=text)
    try:
        yield
    finally:
        bus.unsubscribe(inbox.put)
        over.set()
        arrived.set()
        thread.join(PATIENCE_SECONDS)
        if thread.is_alive():
            log.warning("An event listener is still behind; it is left to catch up by itself")
