"""This module stores a step's result as JSON, from which it comes back with the same types."""

import dataclasses
import functools
import importlib
import math
import sys
from collections import defaultdict
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

_CONTAINERS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_DECIMAL_BITS = 2000  # Python refuses to write a very long number in decimal.

# cowo's own classes are stored by name alone, so that they can move between files.
_PUBLIC_MODULES = ("cowo", "cowo.runs", "cowo.events", "cowo.testing")
_PARTS_OF_PUBLIC_VALUES = {
    "Skipped": "cowo._flows.tasks",
    "ExecutedStep": "cowo._procedures.models",
    **dict.fromkeys(
        ("Artifact", "Conflict", "Metadata", "NodeState", "Section"), "cowo._planner.solution"
    ),
}


class NotImported(ImportError):
    """The error for a stored value whose class is in a module that has not been imported."""


def store(value: Any) -> Any:
    """Return the value as JSON data. Raise some exception if it would not come back the same."""
    kind: Any = type(value)
    if kind is int and value.bit_length() > _DECIMAL_BITS:
        return {"int": hex(value)}
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [store(item) for item in value]
    if kind is dict:
        return {"dict": [[store(key), store(item)] for key, item in value.items()]}
    if kind in _CONTAINERS.values():
        return {kind.__name__: [store(item) for item in value]}
    if kind is float:
        return {"float": repr(value)}
    if kind is bytes:
        return {"bytes": value.hex()}
    if isinstance(value, Path):
        return {"path": str(value)}
    if kind is CompletedProcess:
        return {"state": [*_address(kind), store(vars(value))]}
    if kind is defaultdict and isinstance(value.default_factory, type):
        return {"defaultdict": [*_address(value.default_factory), store(dict(value))]}

    try:
        return _through_json(value)
    except Exception:  # JSON has no tuples or paths, and a loose type does not bring them back.
        if dataclasses.is_dataclass(value):
            state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            state |= getattr(value, "__dict__", {})
        elif hasattr(kind, "model_fields"):
            state = value.__getstate__()
        else:
            raise
    return {"state": [*_address(kind), store(state)]}


def restore(stored: Any) -> Any:
    """Return the value from which `store` made this data."""
    match stored:
        case list():
            return [restore(item) for item in stored]
        case {"dict": pairs}:
            return {restore(key): restore(item) for key, item in pairs}
        case {"float": text}:
            return float(text)
        case {"int": text}:
            return int(text, 16)
        case {"path": text}:
            return Path(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"object": [module, name, dumped]}:
            return _adapter(_class_at(module, name)).validate_json(dumped)
        case {"state": [module, name, state]}:
            return _assembled(_class_at(module, name), restore(state))
        case {"defaultdict": [module, name, pairs]}:
            return defaultdict(_class_at(module, name), restore(pairs))
        case dict():
            [(container, items)] = stored.items()
            return _CONTAINERS[container](restore(item) for item in items)
    return stored


def _through_json(value: Any) -> Any:
    kind: Any = type(value)
    dumped = _adapter(kind).dump_json(value, by_alias=True, round_trip=True).decode()
    stored = {"object": [*_address(kind), dumped]}
    if restore(stored) != value:
        raise ValueError(f"a {kind.__name__} is not the same after a trip through JSON")
    return stored


def _assembled(kind: Any, state: dict[str, Any]) -> Any:
    """Return an object of this class with its stored state, without validating that state."""
    if kind is CompletedProcess:
        return kind(**state)
    value = object.__new__(kind)
    if hasattr(kind, "model_fields"):
        value.__setstate__(state)
        lacking = kind.model_fields.keys() - vars(value).keys()
    else:
        lacking = {field.name for field in dataclasses.fields(kind)} - state.keys()
        for name, part in state.items():
            object.__setattr__(value, name, part)
    if lacking:
        raise TypeError(f"it has no {min(lacking)}")
    return value


def _address(kind: type) -> tuple[str, str]:
    """Return the module and name by which the class can be found again."""
    module = "cowo" if _is_ours(kind.__module__) else kind.__module__
    if _class_at(module, kind.__qualname__) is not kind:
        raise TypeError(f"{kind.__qualname__} cannot be found by its name")
    return module, kind.__qualname__


def _class_at(module: str, name: str) -> type:
    if _is_ours(module):  # Older journals name cowo's private modules, which have moved.
        kind = _own_class(name)
    elif module in sys.modules:  # Importing the module would let a journal run any code.
        kind = functools.reduce(getattr, name.split("."), sys.modules[module])
    else:
        raise NotImported(name=module)
    if not isinstance(kind, type):
        raise TypeError(f"{module}.{name} is not a class")
    return kind


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "cowo"


def _own_class(name: str) -> object:
    if name in _PARTS_OF_PUBLIC_VALUES:
        return getattr(importlib.import_module(_PARTS_OF_PUBLIC_VALUES[name]), name)
    modules = map(importlib.import_module, _PUBLIC_MODULES)
    return next((getattr(module, name) for module in modules if name in module.__all__), None)


@functools.lru_cache(maxsize=256)
def _adapter(kind: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind)
