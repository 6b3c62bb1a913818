"""A short text for a step's result.

Only the start of a container is read. Any other object is turned into text whole, and then cut.
"""

import reprlib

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

    def repr_instance(self, value: object, level: int) -> str:
        return str(value) if level == self.maxlevel else self._start_of(repr(value))

    def _start_of(self, text: str) -> str:
        if len(text) <= _CHARACTERS_OF_A_PART:
            return text
        return masked(text)[:_CHARACTERS_OF_A_PART] + "…"


_preview = _Preview()


def preview(value: object) -> str:
    try:
        text = value if isinstance(value, str) else _preview.repr(value)
    except Exception:  # A result can be any object, and showing it must not fail its task.
        text = f"({type(value).__name__}, which cannot be shown)"
    return shortened(text, _CHARACTERS_KEPT)
