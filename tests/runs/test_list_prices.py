"""The views price every request of a run, from rates that are looked up once."""

import random

import pytest

from cowo import Usage
from cowo._usage import _look_up, list_price


@pytest.mark.parametrize(
    "model", ["gpt-5", "gemini-2.5-pro", "claude-sonnet-4-5", "perplexity/sonar"]
)
def test_the_rates_give_the_price_lists_own_price(model):
    chance = random.Random(0)
    for size in (0, 1, 2, 199_999, 200_000, 200_001, *chance.sample(range(10**6), 20)):
        cached, written = chance.randint(0, size), chance.randint(0, size)
        request = Usage(size, cached, chance.randrange(9000), cache_write=written)
        assert list_price(model, request) == float(_look_up(model, request, None).total_price)
