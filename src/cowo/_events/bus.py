"""The bus that delivers each event to every subscribed callback, called a sink."""

import logging
import threading
from collections.abc import Callable

from cowo._events import Event

log = logging.getLogger("cowo")


class Bus:
    """A list of sinks. They run on the emitting thread, so they must be quick and thread-safe."""

    def __init__(self) -> None:
        self.sinks: tuple[Callable[[Event], None], ...] = ()
        self._wanting_text: list[Callable[[Event], None]] = []
        self._lock = threading.Lock()

    @property
    def wants_text(self) -> bool:
        """Return True if any sink wants the model's text as it arrives.

        Streaming text has a cost, so a codex server that starts now streams only if this is true.
        """
        return bool(self._wanting_text)

    def subscribe(self, sink: Callable[[Event], None], *, text: bool = False) -> None:
        with self._lock:
            self.sinks += (sink,)
            if text:
                self._wanting_text.append(sink)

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
