"""Predicting the tokens that requests and turns of one kind will use, from earlier ones.

A turn is an agent's work on one prompt, and takes one or more model requests. An `Ask` describes a
request that is about to be sent, with an estimate of its input.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from cowo._backend import Ask
from cowo._usage import Usage

_REQUESTS_REMEMBERED = 64
_TURNS_REMEMBERED = 32
# The next three values are guesses, used until there is something to learn from.
_PREAMBLE_TOKENS = {False: 12_000, True: 1_500}
"""The size of codex's own instructions and tools, by whether the agent has `lean=True`."""
_OUTPUT_TOKENS = 1_000
_REQUESTS_TO_FINISH = 16
_OUTPUT_TOKENS_PER_SECOND = 100


class _Mean:
    def __init__(self) -> None:
        self.values: deque[float] = deque()
        self._sum = 0.0

    def add(self, value: float) -> None:
        self.values.append(value)
        self._sum += value
        if len(self.values) > _REQUESTS_REMEMBERED:
            self._sum -= self.values.popleft()

    def mean_or(self, default: float) -> float:
        return self._sum / len(self.values) if self.values else default


class _Inputs:
    def __init__(self) -> None:
        self.beyond_the_ask = _Mean()
        self.cached_share = _Mean()
        self.written_share = _Mean()


class Forecast:
    def __init__(self, *, lean: bool) -> None:
        self._preamble = _PREAMBLE_TOKENS[lean]
        self._output = _Mean()
        self._output_squared = _Mean()
        self._seconds = _Mean()
        self._inputs = {True: _Inputs(), False: _Inputs()}
        """The input statistics, by whether a request is the first on its codex thread."""
        self._turns: deque[Sequence[int]] = deque(maxlen=_TURNS_REMEMBERED)
        self._to_finish: dict[int, float] = {}

    @property
    def samples(self) -> int:
        return len(self._output.values)

    @property
    def longest_output(self) -> float:
        """The longest of the recent answers, which is infinite while there has been none."""
        return max(self._output.values, default=math.inf)

    @property
    def output_per_second(self) -> float:
        return self._output.mean_or(0) / max(self._seconds.mean_or(0), 1e-3)

    def learn_request(self, ask: Ask, usage: Usage, seconds: float) -> None:
        inputs = self._inputs[ask.first]
        inputs.beyond_the_ask.add(usage.input - ask.input)
        inputs.cached_share.add(usage.cached / max(1, usage.input))
        inputs.written_share.add(usage.cache_write / max(1, usage.input))
        self._output.add(usage.output)
        self._output_squared.add(usage.output**2)
        self._seconds.add(seconds)

    def learn_turn(self, tokens_by_request: Sequence[int]) -> None:
        self._turns.append(tokens_by_request)
        self._to_finish.clear()

    def expected(self, ask: Ask) -> Usage:
        inputs = self._inputs[ask.first]
        beyond = inputs.beyond_the_ask.mean_or(self._preamble if ask.first else 0)
        tokens = max(1, round(ask.input + beyond))
        return Usage(
            input=tokens,
            cached=max(0, int(tokens * inputs.cached_share.mean_or(0))),
            cache_write=max(0, int(tokens * inputs.written_share.mean_or(0))),
            output=round(self._output.mean_or(_OUTPUT_TOKENS)),
        )

    def in_flight(self, usual: Usage) -> Usage:
        """Return the likely usage of a request in flight.

        Long answers take longer, so those in flight at any moment are longer than the average.
        """
        output = self._output_squared.mean_or(0) / max(1, usual.output)
        return _with_output(usual, output)

    def lost_after(self, ask: Ask, seconds: float) -> Usage:
        """Estimate the usage of a request that ran for `seconds` and never reported any."""
        return _with_output(self.expected(ask), seconds * _OUTPUT_TOKENS_PER_SECOND)

    def to_finish(self, made: int) -> float:
        """Estimate the rest of a turn after `made` requests, as a multiple of its next request."""
        if made not in self._to_finish:
            longer = [turn for turn in self._turns if len(turn) > made]
            rest = sum(sum(turn[made:]) for turn in longer)
            seen = rest / max(1, sum(turn[made] for turn in longer))
            # Short turns finish first and bias the data, so the default counts as one more sample.
            self._to_finish[made] = (seen * len(longer) + _REQUESTS_TO_FINISH) / (len(longer) + 1)
        return self._to_finish[made]


def _with_output(usual: Usage, at_least: float) -> Usage:
    return replace(usual, output=max(usual.output, round(at_least)))
