"""The options that say how crashed actors are restarted."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, TypeVar, get_args

from cowo import _checks as checks

T = TypeVar("T")
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]

_pause = checks.number("a number of seconds, 0 or more", lambda n: n >= 0)
_RULES = {
    "strategy": checks.one_of(*get_args(Strategy)),
    "max_restarts": checks.count,
    "period": checks.seconds,
    "backoff": _pause,
    "max_backoff": _pause,
}


class PolicyOptions(TypedDict, total=False):
    """The options for how an actor, pool, supervisor or system restarts its crashed children."""

    strategy: Strategy
    max_restarts: int
    period: float
    backoff: float
    max_backoff: float


@dataclass(frozen=True, slots=True)
class RestartPolicy:
    strategy: Strategy = "one_for_one"
    max_restarts: int = 10
    period: float = 60
    backoff: float = 0.05
    max_backoff: float = 2

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Remove the restart options from `options`, validate them, and return their policy."""
        given = [name for name in _RULES if name in options]
        return cls(**{name: _RULES[name](name, options.pop(name)) for name in given})

    def delay(self, crashes_in_a_row: int) -> float:
        return min(self.max_backoff, self.backoff * 2.0 ** min(crashes_in_a_row - 1, 64))

    def affected_by(self, actor: T, siblings: list[T]) -> list[T]:
        """Return the siblings to restart when `actor` crashes. `siblings` includes `actor`."""
        match self.strategy:
            case "one_for_one":
                return [actor]
            case "one_for_all":
                return siblings
            case "rest_for_one":
                return siblings[siblings.index(actor) :]
