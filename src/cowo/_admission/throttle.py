"""Backing off when the model provider limits the rate, and judging whom its refusals concern."""

import math
import random
from typing import NamedTuple

_RISE_PER_REQUEST = 0.25
_LONGEST_BACKOFF = 60
_FORBIDDEN_IN_A_ROW = 3
_RATE_WINDOW_SECONDS = 60


class _RateLimitHit(NamedTuple):
    agent: object = None
    at: float = -math.inf
    load: int = 0


class Throttle:
    """A limit on requests in flight. It halves on a rate limit, and climbs with each success."""

    def __init__(self) -> None:
        self.limit = math.inf
        self.closed_until = 0.0
        """The Unix time before which no request may be sent."""
        self.first_backoff = 1.0
        self.provider_has_answered = False
        self._ceiling = 0
        self._last_cut = -math.inf
        self._last_refusal = _RateLimitHit()
        self._successes = 0
        self._limited: dict[object, int] = {}
        """The agents that have not succeeded since a rate limit, and `_successes` at that time."""
        self._forbidden: set[object] = set()
        self._witnesses: set[object] | None = None
        """The requests that were in flight once several agents had got a 403."""

    def rate_limited(
        self, agent: object, sent_at: float, now: float, load: int, in_flight: set[object]
    ) -> None:
        """Record a 429, and halve the limit if it concerns more than this agent.

        One request may be too large for any rate, which is no reason to slow the others.
        """
        since = self._limited.get(agent)
        self._limited.setdefault(agent, self._successes)
        if since is not None and (since < self._successes or in_flight - self._limited.keys()):
            return  # This agent is refused again, while others get through.
        last = self._last_refusal
        self._last_refusal = _RateLimitHit(agent, now, load)
        if last.agent == agent or now - last.at > _RATE_WINDOW_SECONDS:
            return  # No other agent has been refused lately.
        # A wave of refusals counts once: its requests were sent before the cut.
        if sent_at > self._last_cut:
            load = max(load, last.load) if last.at >= sent_at else load
            self._last_cut = now
            self._ceiling = max(self._ceiling, load)
            self.limit = max(1, min(load, self.limit) // 2)

    def succeeded(self, agent: object) -> None:
        self._successes += 1
        self._limited.pop(agent, None)
        self.provider_has_answered = True
        self._forbidden.clear()
        self._witnesses = None
        if self.limit < math.inf:
            risen = self.limit + _RISE_PER_REQUEST
            self.limit = risen if risen <= self._ceiling + 1 else math.inf

    def forbids_everyone(self, agent: object, in_flight: set[object]) -> bool:
        """Record a 403, and return True if the provider seems to refuse the whole account.

        That takes 403s for several agents with no success in between. A firewall answers sooner
        than a model, so the requests that were in flight beside those must have ended too.
        """
        self._forbidden.add(agent)
        if len(self._forbidden) < _FORBIDDEN_IN_A_ROW:
            return False
        if self._witnesses is None:
            self._witnesses = in_flight
        return self._witnesses.isdisjoint(in_flight)

    def backoff(self, failures: int) -> float:
        longest = min(self.first_backoff * 2.0 ** min(failures - 1, 30), _LONGEST_BACKOFF)
        return random.uniform(longest / 2, longest)
