"""The errors for a schema that cannot be used, and for an answer that does not fit its schema."""

from collections.abc import Iterable
from typing import NamedTuple

from cowo._errors import InvalidArgument
from cowo._text import encodable

Path = tuple[str | int, ...]
EACH = "[]"
"""The step of a path that stands for every item of an array or a map."""

_PROBLEMS_SHOWN = 10
_PATH_LENGTH = 120
_COMPLAINT_LENGTH = 240


class SchemaProblem(NamedTuple):
    path: Path
    complaint: str


class Mismatch(Exception):
    """An answer does not fit its schema. The message tells the model what to correct."""


def mismatch(problems: Iterable[SchemaProblem]) -> Mismatch:
    lines = [
        f"- {_shorten(spell(path) or 'the answer', _PATH_LENGTH)}: "
        f"{_shorten(complaint, _COMPLAINT_LENGTH)}"
        for path, complaint in dict.fromkeys(problems)
    ]
    if len(lines) > _PROBLEMS_SHOWN:
        lines[_PROBLEMS_SHOWN:] = [f"- and {len(lines) - _PROBLEMS_SHOWN} more"]
    return Mismatch("\n".join(lines))


def refusal(path: Path, reason: str) -> InvalidArgument:
    """Make the error for a schema that cannot be used, naming the field at `path`."""
    subject = f"schema field {spell(path)!r}" if path else "schema"
    return InvalidArgument(f"{subject}: {reason}")


def spell(path: Path) -> str:
    """Write a path as text, such as "items[0].name"."""
    steps = (
        f"[{step}]" if isinstance(step, int) else step if step == EACH else f".{step}"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def _shorten(text: str, length: int) -> str:
    """Cut out the middle of a long text, as a validator quotes the value before the reason."""
    text = " ".join(encodable(text).split())
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"
