"""Temperatures and output limits that cowo chooses by itself."""

from typing import Final, Literal

ZERO_WHERE_TAKEN: Final = "0 where it is taken"
"""A temperature for cowo's own use: 0 if the path and the model take one, and otherwise none.

It is never refused, and it is in no key.
"""
Temperature = float | Literal["0 where it is taken"]

STRICT_OUTPUT_TOKENS = 32_000
"""The output limit with which a request under a strict cap is first made, unless one is given."""
LONGEST_OUTPUT_TOKENS = 128_000
"""The longest response of OpenAI's models, which stands in where no other limit is known."""
