"""Helpers for text: checking it, making it safe to show, and turning values into text or hashes."""

import dataclasses
import enum
import functools
import hashlib
import json
import pickle
import re
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import PurePath
from typing import Any

from cowo._errors import InvalidArgument
from cowo._masking import masked

MAX_PROMPT_CHARS = 1_048_576
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SCALARS = {type(None), bool, int, float, str}
_canonical_json = json.JSONEncoder(sort_keys=True).encode

answer_dataclasses: weakref.WeakSet[type] = weakref.WeakSet()
"""The dataclasses that a model fills in, whose `repr=False` fields `plain` includes.

In any other dataclass, such a field may hide a secret or a cycle.
"""


def require_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise InvalidArgument(f"{name} must be text, not {type(text).__name__}")
    if len(text) > MAX_PROMPT_CHARS:
        raise InvalidArgument(
            f"{name} has {len(text):,} characters and the limit is {MAX_PROMPT_CHARS:,}; "
            "put the text in a file for the agent to read, or use merge_tree()"
        )
    if not text.strip():
        raise InvalidArgument(f"{name} is empty")
    if found := _SURROGATE.search(text):
        raise InvalidArgument(
            f"{name} has a lone surrogate, {found.group()!a}, at character {found.start()}; "
            "decode its source with errors='replace'"
        )
    return text


def encodable(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Mask secrets, and spell out what a terminal would obey. Newlines and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], masked(text))


class Headline(str):
    """The start of a text, with secrets masked so that it is safe to show.

    Prompts and hashes use `unmasked`, which does not depend on which secrets are known.
    """

    unmasked: str


def headline(text: str, width: int = 48) -> Headline:
    def start(text: str) -> str:
        line = " ".join(text.lstrip()[: width * 4].split("\n", 1)[0].split())
        return line if len(line) <= width else line[: width - 1].rstrip() + "…"

    shown = Headline(start(masked(text)))  # Mask first, or the cut could leave half a secret.
    shown.unmasked = start(text)
    return shown


def shortened(text: str, kept: int) -> str:
    """Cut a long text to `kept` characters from its two ends, and note how many were left out."""
    # Mask before cutting, since half of a secret could no longer be recognised.
    if len(text) <= kept or len(text := masked(text)) <= kept:
        return text
    head = kept // 2
    lost = len(text) - kept
    return f"{text[:head]}\n[{lost:,} characters left out]\n{text[head + lost :]}"


def first_few(items: Sequence[str], most: int) -> list[str]:
    """Return at most `most` items, followed by "and N more" if any were left out."""
    more = len(items) - most
    return [*items[:most], f"and {more:,} more"] if more > 0 else list(items)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return an ending for an error message that suggests the closest known name, if any."""
    import difflib

    guess = difflib.get_close_matches(name, known, n=1, cutoff=cutoff)
    return f"; did you mean {guess[0]!r}?" if guess else ""


def as_text(value: object) -> str:
    """Return a value as a model should read it: text unchanged, and anything else as JSON."""
    data = plain(value, str)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def digest(*parts: object) -> str:
    """Return a hash that is the same in every process.

    An object with no JSON form is hashed by its class name alone.
    """
    return _hash(plain(parts, lambda opaque: type(opaque).__qualname__))


def exact_digest(value: object) -> str:
    """Hash a value like `digest`, but never give two different values the same hash.

    Equal values may get different hashes, and one that cannot be pickled gets a random one.
    """
    try:
        # Pickled only to be hashed, never unpickled. The default protocol varies with Python.
        return _hash(plain(value, lambda item: pickle.dumps(item, protocol=4).hex(), hidden=True))
    except Exception:
        return uuid.uuid4().hex


def plain(
    value: Any,
    opaque: Callable[[Any], str],
    *,
    hidden: bool = False,
    errors: str = "backslashreplace",
) -> Any:
    """Return a value as JSON data, with sets in a stable order.

    `opaque` turns an object that has no JSON form into text.
    With `hidden`, fields that a repr or a dump would leave out are included.
    """
    if type(value) in _SCALARS:
        return value
    inner = functools.partial(plain, opaque=opaque, hidden=hidden, errors=errors)
    match value:
        case enum.Enum():
            return inner(value.value)
        case str() | int() | float():
            return value
        case list() | tuple():
            return [inner(item) for item in value]
        case Mapping():
            return {as_text(key): inner(item) for key, item in value.items()}
        case Set():
            return sorted(map(inner, value), key=repr)
        case bytes():
            return value.decode(errors=errors)
        case Iterator() | type():
            return opaque(value)
    if hasattr(value, "__pydantic_serializer__") and hasattr(value, "model_dump"):
        return inner(dict(value) if hidden else value.model_dump(by_alias=True))
    if dataclasses.is_dataclass(value):
        is_answer = type(value) in answer_dataclasses
        return {
            field.name: inner(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if hidden or field.repr or (is_answer and field.init)
        }
    if hidden and not isinstance(value, PurePath):  # A path's pickle varies with Python's version.
        return opaque(value)

    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=opaque)


def _hash(data: Any) -> str:
    return digest_of_text(_canonical_json(data))


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
