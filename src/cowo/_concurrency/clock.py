"""A timeout that does not run while its work is made to wait."""

import contextlib
import math
from collections.abc import Iterator

import anyio


class Clock:
    """Cancels `scope` once it has run for `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._left = seconds
        self._stops = 0

    @property
    def left(self) -> float:
        return self._left if self._stops else self.scope.deadline - anyio.current_time()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._left, self.scope.deadline = self.left, math.inf
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self.scope.deadline = anyio.current_time() + self._left
