"""Handing each event to all who listen."""

import logging
import threading
from collections.abc import Callable

from cowo._events import Event

log = logging.getLogger("cowo")


class Bus:
    """Sinks are called on whichever thread emits, so they must be quick and thread-safe."""

    def __init__(self) -> None:
        self.sinks: tuple[Callable[[Event], None], ...] = ()
        self._wanting_text: list[Callable[[Event], None]] = []
        self._lock = threading.Lock()

    @property
    def wants_text(self) -> bool:
        """Whether a server that starts now should stream text, which has a cost."""
        return bool(self._wanting_text)

    def subscribe(self, sink: Callable[[Event], None], *, text: bool = False) -> None:
        with self._lock:
            self.sinks += (sink,)
            self._wanting_text += [sink] * text

    def unsubscribe(self, sink: Callable[[Event], None]) -> None:
        with self._lock:
            self.sinks = tuple(other for other in self.sinks if other != sink)
            self._wanting_text = [other for other in self._wanting_text if other != sink]

    def emit(self, event: Event) -> None:
        for sink in self.sinks:
            try:
                sink(event)
            except Exception:
                log.exception("An event listener failed")
