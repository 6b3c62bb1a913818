"""Copying a task's inputs, so that changing them affects no other task."""

import collections
import copy
import dataclasses
from typing import Any

_SCALARS = {type(None), bool, int, float, str, bytes}
_SEQUENCES = (list, collections.deque)


def own_copy(value: Any) -> Any:
    """Return a deep copy of plain data. Other objects, such as connections or locks, are shared."""
    try:
        return _copy(value, {})
    except (RecursionError, TypeError):  # The value is too deep, or refuses changes.
        return value


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    if type(value) in _SCALARS:
        return value
    if id(value) in copies:
        return copies[id(value)]

    if isinstance(value, tuple):
        items = [_copy(item, copies) for item in value]
        if all(item is original for item, original in zip(items, value, strict=True)):
            return value
        return tuple.__new__(type(value), items)
    if not isinstance(value, (*_SEQUENCES, dict, set, bytearray)) and not _is_record(value):
        return value

    twin = copy.copy(value)
    copies[id(value)] = twin
    if isinstance(value, _SEQUENCES):
        twin.clear()
        twin.extend(_copy(item, copies) for item in value)
    elif isinstance(value, dict):
        for key, item in value.items():
            twin[key] = _copy(item, copies)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(twin, field.name, _copy(getattr(value, field.name), copies))
    elif _is_record(value):
        for fields in (vars(twin), twin.__pydantic_extra__ or {}):
            fields.update({name: _copy(item, copies) for name, item in fields.items()})
    return twin


def _is_record(value: Any) -> bool:
    """Return True for a pydantic model, or a dataclass that compares by value."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return kind.__eq__ is not object.__eq__
    return hasattr(kind, "model_fields") and hasattr(value, "__pydantic_extra__")
