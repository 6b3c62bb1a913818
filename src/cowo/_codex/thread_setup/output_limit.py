"""The `max_output_tokens` that cowo's local HTTP gateway adds to a thread's requests."""

from dataclasses import dataclass
from typing import Self

from cowo._backend.sampling import LONGEST_OUTPUT_TOKENS, STRICT_OUTPUT_TOKENS
from cowo._gateway.route import Route

_SHARE_THAT_REACHES_A_LIMIT = 0.9


@dataclass(slots=True)
class OutputLimit:
    """A thread's limit on output tokens.

    A limit that the user gave never changes. A strict spending cap needs some limit, so without one
    cowo chooses a low limit, and raises it when an answer is cut off.
    """

    tokens: int | None = None
    ceiling: int = 0
    """The highest value to which the limit may be raised."""
    is_first_guess: bool = False
    """True if cowo chose the limit, and no answer has needed more yet."""
    last_sent: int = 0
    """The limit of the thread's latest request."""
    last_written: int = 0
    """The output tokens that were reported for that request, or 0 if none were."""

    @classmethod
    def on(cls, route: Route) -> Self:
        if route.max_output_tokens or not route.is_strict:
            return cls(route.max_output_tokens)
        ceiling = route.longest_output or LONGEST_OUTPUT_TOKENS
        return cls(min(STRICT_OUTPUT_TOKENS, ceiling), ceiling, is_first_guess=True)

    def raise_after_cut(self) -> bool:
        """Double the limit after an answer was cut off. Return False if that cannot help."""
        # An answer that stopped well short of the limit ran into the end of the model's context, or
        # into a limit of the service's own.
        is_cut_early = 0 < self.last_written < self.last_sent * _SHARE_THAT_REACHES_A_LIMIT
        if is_cut_early or self.last_sent >= self.ceiling:
            return False
        self.tokens = min(2 * self.last_sent, self.ceiling)
        self.is_first_guess = False
        return True
