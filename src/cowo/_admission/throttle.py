"""Backing off when the provider asks for it."""

import math
import random
import time

import anyio

from cowo._admission.limiter import Limiter

_RISE_PER_REQUEST = 0.25
_LONGEST_BACKOFF = 60
# A suspended laptop stops the loop's clock, but not the provider's.
_LONGEST_NAP = 30


class Throttle(Limiter):
    """A second limit on all turns. It halves on a rate limit, and climbs with each success."""

    def __init__(self) -> None:
        super().__init__(math.inf)
        self.first_backoff = 1.0
        self.provider_has_answered = False
        self._ceiling = 0
        self._last_cut = -math.inf
        self._closed_until = 0.0

    def rate_limited(self, requested_at: float) -> None:
        # A wave of refusals counts once: its requests were sent before the cut.
        if requested_at > self._last_cut:
            self._last_cut = time.monotonic()
            self._ceiling = max(self._ceiling, self.in_use)
            self.limit = max(1, min(self.in_use, self.limit) // 2)

    def succeeded(self) -> None:
        self.provider_has_answered = True
        if self.limit < math.inf:
            risen = self.limit + _RISE_PER_REQUEST
            self.limit = risen if risen <= self._ceiling + 1 else math.inf

    def close_until(self, unix_time: float) -> None:
        self._closed_until = max(self._closed_until, unix_time)

    @property
    def closed(self) -> bool:
        return time.time() < self._closed_until

    async def wait_until_open(self) -> None:
        while self.closed:
            await anyio.sleep(min(self._closed_until - time.time(), _LONGEST_NAP))

    def backoff(self, failures: int) -> float:
        longest = min(self.first_backoff * 2.0 ** min(failures - 1, 30), _LONGEST_BACKOFF)
        return random.uniform(longest / 2, longest)
