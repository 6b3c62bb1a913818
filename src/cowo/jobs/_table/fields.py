"""Turning the `--field NAME:TYPE` options of `cowo map` into the schema of an answer."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from cowo._errors import InvalidArgument

_TYPES = {"str": str, "int": int, "float": float, "bool": bool}


def answer_type(fields: Sequence[str]) -> type[BaseModel]:
    """Build a pydantic model from texts like "score:int", "mood:good|bad" and "tags:list[str]".

    A type that ends in `?` may be null. The names are the fields' aliases, so any text will do.
    """
    parsed: dict[str, Any] = {}
    for field in fields:
        name, _, kind = (part.strip() for part in field.partition(":"))
        if not name or not kind:
            raise InvalidArgument(f"--field {field!r} must be NAME:TYPE, as in score:int")
        if name in parsed:
            raise InvalidArgument(f"--field {name!r} is given twice")
        parsed[name] = _type(kind)
    members: dict[str, Any] = {
        f"field_{number}": (kind, Field(alias=name, title=name))
        for number, (name, kind) in enumerate(parsed.items())
    }
    return create_model("Answer", **members)


def _type(text: str) -> Any:
    if text.endswith("?"):
        return _type(text[:-1]) | None
    if text.startswith("list[") and text.endswith("]"):
        return list.__class_getitem__(_type(text[5:-1]))
    if text in _TYPES:
        return _TYPES[text]
    choices = tuple(choice.strip() for choice in text.split("|"))
    if len(choices) > 1 and all(choices) and not {*choices} <= {*_TYPES, "None"}:
        return Literal[choices]
    raise InvalidArgument(
        f"--field: {text!r} is not a type. Use str, int, float, bool, choices such as "
        "'yes|no|maybe', or list[TYPE]. Add ? to allow no value"
    )
