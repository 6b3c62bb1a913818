"""A turn's signals, kept on the worker until the caller has them in its journal."""

from collections import deque
from dataclasses import dataclass

from cowo._backend import Json, Progress, Remembered
from cowo.temporal import _wire as wire

LARGEST_BATCH = wire.PAYLOAD_LIMIT - 100_000
"""The rest is room for the report around it."""
_HEARTBEAT_BATCH = 200_000
_WORTH_A_RECEIPT = 50_000


@dataclass(frozen=True, slots=True)
class _Entry:
    signal: Json
    size: int


class Outbox:
    def __init__(self) -> None:
        self.first = 0
        self.size = 0
        self._entries: deque[_Entry] = deque()

    def add(self, signal: Progress) -> None:
        if isinstance(signal, Remembered) and len(signal.items) > 1:  # A whole history, perhaps.
            for at, item in enumerate(signal.items):
                self.add(Remembered((item,), signal.replace and at == 0))
            return
        packed, size = wire.pack_signal(signal)
        wire.require_size(size, "one message or tool output", LARGEST_BATCH)
        self._entries.append(_Entry(packed, size))
        self.size += size

    def drop_before(self, serial: int) -> None:
        while self.first < serial and self._entries:
            self.size -= self._entries.popleft().size
            self.first += 1

    def batch(self, limit: int = _HEARTBEAT_BATCH) -> list[Json]:
        """The oldest signals that fit, and at least one."""
        signals: list[Json] = []
        for entry in self._entries:
            limit -= entry.size
            if signals and limit < 0:
                break
            signals.append(entry.signal)
        return signals

    @property
    def is_heavy(self) -> bool:
        return self.size > _WORTH_A_RECEIPT
