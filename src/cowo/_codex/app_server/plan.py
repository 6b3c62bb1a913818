"""Tracking how much of a ChatGPT plan's allowance is used, in each of its rate-limit windows."""

import contextlib
import time

import anyio

from cowo._backend import Json
from cowo._codex.app_server.hooks import Rpc
from cowo._errors import AgentError, UsageLimitReached


class PlanUsage:
    def __init__(self) -> None:
        self._windows: dict[tuple[str | None, str], Json] = {}
        self._first_reading = anyio.Lock(fast_acquire=True)
        self._has_read = False

    def update(self, rate_limits: Json) -> None:
        for name in ("primary", "secondary"):
            if window := rate_limits.get(name):
                self._windows[rate_limits.get("limitId"), name] = window

    async def read_once(self, rpc: Rpc) -> None:
        """Ask codex for the plan's usage, the first time that this is called.

        A failure is ignored, because every model response brings the same figures.
        """
        async with self._first_reading:
            if not self._has_read:
                with contextlib.suppress(AgentError):
                    self.update((await rpc("account/rateLimits/read", {}))["rateLimits"])
                self._has_read = True

    def require_left(self, reserve: float) -> None:
        """Raise UsageLimitReached unless every window has more than the share `reserve` left."""
        now = time.time()
        reached = [
            window
            for window in self._windows.values()
            if window["usedPercent"] >= round(100 * (1 - reserve), 6)
            and (window.get("resetsAt") or now) >= now
        ]
        if reached:
            used = max(window["usedPercent"] for window in reached)
            error = UsageLimitReached(
                f"{used}% of the plan's window is used, and {100 * reserve:g}% is to be left"
            )
            error.resets_at = max(window.get("resetsAt") or 0 for window in reached) or None
            raise error
