"""The signals that a worker has yet to deliver to the caller, the process that it works for.

A signal is one piece of an agent's progress, such as a message, a tool call or a bill. Signals are
numbered in order, and each is kept until the caller sends a *receipt* to say that it has saved it.
"""

from collections import deque

from cowo._backend import Json, Progress, Remembered
from cowo.temporal import _wire as wire

LARGEST_BATCH = wire.PAYLOAD_LIMIT - 100_000
"""The most bytes of signals in one payload. The margin is for the report that wraps them."""
_HEARTBEAT_BATCH = 200_000
_WORTH_A_RECEIPT = 50_000


class SignalOutbox:
    def __init__(self) -> None:
        self.first = 0
        """The serial number of the oldest signal that is still kept."""
        self.size = 0
        self._entries: deque[tuple[Json, int]] = deque()
        """Each signal as JSON data, with its size in bytes."""

    def add(self, signal: Progress) -> None:
        # These items could be a whole history, too large for one payload, so they go one by one.
        if isinstance(signal, Remembered) and len(signal.items) > 1:
            for at, item in enumerate(signal.items):
                self.add(Remembered((item,), signal.replace and at == 0))
            return
        packed, size = wire.pack_signal(signal)
        wire.require_size(size, "one message or tool output", LARGEST_BATCH)
        self._entries.append((packed, size))
        self.size += size

    def drop_before(self, serial: int) -> None:
        while self.first < serial and self._entries:
            _, size = self._entries.popleft()
            self.size -= size
            self.first += 1

    def batch(self, limit: int = _HEARTBEAT_BATCH) -> list[Json]:
        """Return the oldest signals that fit in `limit` bytes. The first is included regardless."""
        signals: list[Json] = []
        for signal, size in self._entries:
            limit -= size
            if signals and limit < 0:
                break
            signals.append(signal)
        return signals

    @property
    def is_heavy(self) -> bool:
        """Return True if so much is kept that the worker should ask for a receipt."""
        return self.size > _WORTH_A_RECEIPT
