"""A short text for a step's result.

Only the start of a container is read. Dataclasses and pydantic models count as containers, since
their own text repeats a shared part for each path to it, which for a small graph can take hours.
Any other object is turned into text whole, and then cut.
"""

import dataclasses
import inspect
import reprlib
from typing import Any

from cowo._masking import masked
from cowo._text import shortened

_CHARACTERS_KEPT = 4000
_CHARACTERS_OF_A_PART = 300
_ITEMS_KEPT = 12


class _Preview(reprlib.Repr):
    """A `reprlib` shortener that masks secrets before it cuts a text."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = _ITEMS_KEPT
        self.maxtuple = _ITEMS_KEPT
        self.maxset = _ITEMS_KEPT
        self.maxfrozenset = _ITEMS_KEPT
        self.maxdict = _ITEMS_KEPT

    def repr_str(self, text: str, level: int) -> str:
        return repr(self._start_of(text))

    def repr_bytes(self, data: bytes, level: int) -> str:
        return f"<{len(data):,} bytes>"

    repr_defaultdict = reprlib.Repr.repr_dict

    def repr_instance(self, value: object, level: int) -> str:
        if (fields := _fields_shown(value)) is None:
            return str(value) if level == self.maxlevel else self._start_of(repr(value))
        parts = (f"{name}={self.repr1(part, level - 1)}" for name, part in fields.items())
        return f"{type(value).__name__}({', '.join(parts) if level else self.fillvalue})"

    def _start_of(self, text: str) -> str:
        if len(text) <= _CHARACTERS_OF_A_PART:
            return text
        return masked(text)[:_CHARACTERS_OF_A_PART] + "…"


def _fields_shown(value: Any) -> dict[str, Any] | None:
    """Return the fields in a dataclass's or model's text, or None if it words that text itself."""
    kind = type(value)
    if kind.__str__.__qualname__ not in ("object.__str__", "BaseModel.__str__"):
        return None
    author = next(base for base in kind.__mro__ if "__repr__" in vars(base))
    if author.__module__ == "pydantic.main":
        return dict(value.__repr_args__())
    # This is how `pprint` recognises a method that `dataclasses` wrote.
    if "__create_fn__" in inspect.unwrap(author.__repr__).__qualname__:
        shown = (field.name for field in dataclasses.fields(author) if field.repr)
        return {name: getattr(value, name) for name in shown}
    return None


_preview = _Preview()


def preview(value: object) -> str:
    try:
        text = value if isinstance(value, str) else _preview.repr(value)
    except Exception:  # A result can be any object, and showing it must not fail its task.
        text = f"({type(value).__name__}, which cannot be shown)"
    return shortened(text, _CHARACTERS_KEPT)
