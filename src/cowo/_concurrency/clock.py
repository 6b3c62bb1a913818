"""A timeout that can be paused while its work is made to wait."""

import contextlib
import math
from collections.abc import Iterator

import anyio


class Clock:
    """A timer that cancels `scope` after `seconds`, not counting time inside `stopped()`."""

    def __init__(self, seconds: float) -> None:
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._left = seconds
        self._stops = 0

    @property
    def left(self) -> float:
        return self._left if self._stops else self.scope.deadline - anyio.current_time()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._left = self.left
        self.scope.deadline = math.inf
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self.scope.deadline = anyio.current_time() + self._left
