"""The `max_output_tokens` that the gateway gives a thread's requests."""

from dataclasses import dataclass
from typing import Self

from cowo._backend.sampling import LONGEST_OUTPUT_TOKENS, STRICT_OUTPUT_TOKENS
from cowo._gateway.route import Route

_SHARE_THAT_REACHES_A_LIMIT = 0.9


@dataclass(slots=True)
class OutputLimit:
    """A limit that the user gave stands. The one that cowo chooses for a strict cap can change."""

    tokens: int | None = None
    ceiling: int = 0
    """The most that it may be raised to."""
    is_first_guess: bool = False
    """Whether cowo chose it, and no answer has yet needed more."""
    last_sent: int = 0
    """The limit of the thread's latest request."""
    last_written: int = 0
    """The output that was reported for that request, or 0 if none was."""

    @classmethod
    def on(cls, route: Route) -> Self:
        if route.max_output_tokens or not route.is_strict:
            return cls(route.max_output_tokens)
        ceiling = route.longest_output or LONGEST_OUTPUT_TOKENS
        return cls(min(STRICT_OUTPUT_TOKENS, ceiling), ceiling, is_first_guess=True)

    def raise_after_cut(self) -> bool:
        """Double the limit at which an answer has been cut. False if that cannot help."""
        # Such an answer met the end of the model's context, or a limit of the service's own.
        is_cut_early = 0 < self.last_written < self.last_sent * _SHARE_THAT_REACHES_A_LIMIT
        if is_cut_early or self.last_sent >= self.ceiling:
            return False
        self.tokens = min(2 * self.last_sent, self.ceiling)
        self.is_first_guess = False
        return True
