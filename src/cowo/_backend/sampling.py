"""Temperatures and output limits that cowo chooses by itself."""

from typing import Final, Literal

ZERO_WHERE_TAKEN: Final = "0 where it is taken"
"""An internal temperature that means 0 if the provider and model accept one, and otherwise none.

It never causes an error, and is left out of the keys under which answers are recorded.
"""
Temperature = float | Literal["0 where it is taken"]

STRICT_OUTPUT_TOKENS = 32_000
"""The output limit of a request's first try under a strict budget, if the user set none."""
LONGEST_OUTPUT_TOKENS = 128_000
"""The longest response of OpenAI's models, which stands in where no other limit is known."""
