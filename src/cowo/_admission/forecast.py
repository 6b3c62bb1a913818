"""What turns are likely to cost, learnt from those so far."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cowo._errors import CowoError
from cowo._usage import Usage

# Until a request has been billed: about what codex's preamble and a short answer take.
_FIRST_GUESS = {False: Usage(input=14_000, output=1_000), True: Usage(input=3_000, output=500)}
# However cheap the last agents were, the next may think at length. By whether it is lean.
_LEAST_RESERVED = {False: Usage(input=8_000, output=2_000), True: Usage(input=1_000, output=2_000)}
_FEWEST_CHARS_PER_TOKEN, _MOST_CHARS_PER_TOKEN = 3, 8
_REMEMBERED = 32


class Cost(NamedTuple):
    """An amount in both of the budget's units."""

    tokens: float = 0
    usd: float = 0


@dataclass(eq=False, slots=True)
class Reservation:
    """One turn's call on the budget."""

    model: str
    lean: bool
    effort: str | None
    chars: int
    """The size of its prompt and history."""
    stop: Callable[[CowoError], None]
    used: Usage = Usage()  # noqa: RUF009 (frozen)
    last: Usage | None = None
    between_requests: bool = False
    begun: bool = False
    remote: bool = False
    """It runs on another machine, where a stop would come too late for its next request."""
    queued: bool = False
    """It waits for such a machine, and is admitted again before it spends anything."""
    share: Cost | None = None
    """What that machine may still spend without asking."""

    @property
    def kind(self) -> object:
        """Turns of one kind are expected to cost alike."""
        return self.model, self.lean, self.effort


class _Sample(NamedTuple):
    """A turn's first request."""

    chars: int
    usage: Usage

    def scaled_down_to(self, chars: int) -> Usage:
        """The least that it could have cost with a prompt and history of that size."""
        tokens, fewer = self.usage.input, max(0, self.chars - chars)
        tokens -= min(fewer // _FEWEST_CHARS_PER_TOKEN, tokens * fewer // max(1, self.chars))
        tokens += max(0, chars - self.chars) // _MOST_CHARS_PER_TOKEN
        return Usage(tokens, min(self.usage.cached, tokens), self.usage.output)


class _Recent:
    def __init__(self) -> None:
        self._usages: deque[Usage] = deque(maxlen=_REMEMBERED)
        self._summary: tuple[Usage, Usage] | None = None

    def __bool__(self) -> bool:
        return bool(self._usages)

    def add(self, usage: Usage) -> None:
        self._usages.append(usage)
        self._summary = None

    def mean_and_largest(self) -> tuple[Usage, Usage]:
        if self._summary is None:
            mean = sum(self._usages, Usage()) // max(1, len(self._usages))
            self._summary = mean, max(self._usages, key=_tokens, default=Usage())
        return self._summary


class Forecast:
    def __init__(self) -> None:
        self._first_requests: dict[object, _Recent] = defaultdict(_Recent)
        self._turns: dict[object, _Recent] = defaultdict(_Recent)
        self._samples: dict[object, deque[_Sample]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def learn_request(self, reservation: Reservation, usage: Usage) -> None:
        if reservation.last is None:
            self._first_requests[reservation.kind].add(usage)
            self._samples[reservation.kind].append(_Sample(reservation.chars, usage))
        reservation.used += usage
        reservation.last = usage

    def learn_turn(self, reservation: Reservation) -> None:
        self._turns[reservation.kind].add(reservation.used)

    def next_request(self, reservation: Reservation) -> Usage:
        if reservation.last:
            return request_after(reservation.last)
        firsts = self._first_requests[reservation.kind]
        usual = firsts.mean_and_largest()[1] if firsts else _FIRST_GUESS[reservation.lean]
        return usual + Usage(input=reservation.chars // _FEWEST_CHARS_PER_TOKEN)

    def rest_of_turn(self, reservation: Reservation) -> Usage:
        usual, used = self._turns[reservation.kind].mean_and_largest()[0], reservation.used
        rest = Usage(
            input=max(0, usual.input - used.input),
            cached=max(0, min(usual.cached - used.cached, usual.input - used.input)),
            output=max(0, usual.output - used.output),
        )
        least = Usage() if reservation.last else _LEAST_RESERVED[reservation.lean]
        ahead = self.next_request(reservation)
        if (
            reservation.remote
        ):  # The request after the next leaves before its caller hears of the next.
            ahead += request_after(ahead)
        return max(rest, least, ahead, key=_tokens)

    def at_least(self, reservation: Reservation) -> Usage:
        """Less than this cannot pay for the reservation's next request."""
        if reservation.last:
            return reservation.last
        samples, prompt = (
            self._samples[reservation.kind],
            max(1, reservation.chars // _MOST_CHARS_PER_TOKEN),
        )
        like = [sample.scaled_down_to(reservation.chars) for sample in samples]
        if len(like) == 1:  # One dear agent says little about the next.
            like = [Usage(input=min(like[0].input, _FIRST_GUESS[reservation.lean].input + prompt))]
        return max(min(like, key=_tokens, default=Usage()), Usage(input=prompt), key=_tokens)


def request_after(last: Usage) -> Usage:
    """It repeats the last request, and adds what that one said."""
    return last + Usage(input=last.output)


def cheapest_after(last: Usage | None) -> Usage:
    """The next request, if all of it is cached and nothing is said."""
    return Usage(input=last.total, cached=last.total) if last else Usage()


def _tokens(usage: Usage) -> int:
    return usage.total
