"""Decoding the text of a model's answer as JSON."""

import json
import math
import re
from typing import Any

_FENCE = re.compile(r"^[ \t]*```+[ \t]*\w*|```+[ \t\r]*$", re.MULTILINE)


def decode_answer(text: str) -> Any:
    """Decode `text` as JSON or, failing that, decode its only fenced Markdown code block."""
    text = text.strip().removeprefix("\N{BYTE ORDER MARK}")
    try:
        return decode(text)
    except json.JSONDecodeError:
        match _FENCE.split(text):
            case [_, fenced, _]:
                return decode(fenced)
        raise


def decode(text: str) -> Any:
    """Decode JSON, but raise `ValueError` for NaN, infinity, repeated keys and lone surrogates."""
    value = json.loads(text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique)
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair") from None
    return value


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal} is not a finite number")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members
