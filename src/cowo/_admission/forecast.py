"""What requests and turns of one kind are likely to use, learnt from those so far."""

import math
from collections import deque
from collections.abc import Sequence

from cowo._backend import Ask
from cowo._usage import Usage

_REQUESTS_REMEMBERED, _TURNS_REMEMBERED = 64, 32
# These three stand in until there is something to learn from.
_PREAMBLE_TOKENS = {False: 12_000, True: 1_500}
"""Codex's own instructions and tools, by whether the agent is lean."""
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

    def otherwise(self, default: float) -> float:
        return self._sum / len(self.values) if self.values else default


class _Inputs:
    def __init__(self) -> None:
        self.beyond_the_ask, self.cached_share, self.written_share = _Mean(), _Mean(), _Mean()


class Forecast:
    def __init__(self, *, lean: bool) -> None:
        self._preamble = _PREAMBLE_TOKENS[lean]
        self._output, self._output_squared, self._seconds = _Mean(), _Mean(), _Mean()
        self._inputs = {True: _Inputs(), False: _Inputs()}
        """By whether a request is the first on its thread."""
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
        return self._output.otherwise(0) / max(self._seconds.otherwise(0), 1e-3)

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
        beyond = inputs.beyond_the_ask.otherwise(self._preamble if ask.first else 0)
        tokens = max(1, round(ask.input + beyond))
        return Usage(
            input=tokens,
            cached=max(0, int(tokens * inputs.cached_share.otherwise(0))),
            cache_write=max(0, int(tokens * inputs.written_share.otherwise(0))),
            output=round(self._output.otherwise(_OUTPUT_TOKENS)),
        )

    def in_flight(self, usual: Usage) -> Usage:
        """A long answer takes longer, so those in flight at any moment are longer than most."""
        output = self._output_squared.otherwise(0) / max(1, usual.output)
        return _with_output(usual, output)

    def lost_after(self, ask: Ask, seconds: float) -> Usage:
        """A request that never reported. The longer it ran, the more it is taken to have said."""
        return _with_output(self.expected(ask), seconds * _OUTPUT_TOKENS_PER_SECOND)

    def to_finish(self, made: int) -> float:
        """What is left of a turn after `made` requests, as a multiple of its next one."""
        if made not in self._to_finish:
            longer = [turn for turn in self._turns if len(turn) > made]
            rest = sum(sum(turn[made:]) for turn in longer)
            seen = rest / max(1, sum(turn[made] for turn in longer))
            # Short turns finish first, so the guess keeps the weight of one sample.
            self._to_finish[made] = (seen * len(longer) + _REQUESTS_TO_FINISH) / (len(longer) + 1)
        return self._to_finish[made]


def _with_output(usual: Usage, at_least: float) -> Usage:
    return Usage(
        usual.input, usual.cached, max(usual.output, round(at_least)), 0, usual.cache_write
    )
