"""Find the objects that a user's function could use, by reading its bytecode without calling it."""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from cowo._reuse.captured import LIBRARIES, cells_of, is_ours

_MAX_OBJECTS = 10_000


def mentioned_by(function: object) -> list[Any]:
    """Return the objects that the function captures, names or imports, following functions too."""
    found = [function]
    seen = {id(function)}
    for value in found:
        for part in _parts(value) if len(found) < _MAX_OBJECTS else ():
            if id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def _parts(value: Any) -> Iterator[Any]:
    # `isinstance` is avoided because it reads `__class__`, which would trigger a lazy proxy.
    if (kind := type(value)) is functools.partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif kind is types.FunctionType:
        yield from _named_in(value)
    elif kind is types.MethodType:
        yield from _named_in(value.__func__, value.__self__)
    elif callable(value) and not issubclass(kind, type):
        yield from _named_in(inspect.getattr_static(kind, "__call__", None), value)


def _named_in(function: Any, *owners: Any) -> Iterator[Any]:
    if type(function) is not types.FunctionType:
        return
    values = [*owners, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    values += cells_of(function).values()
    if is_ours(function) or function.__code__.co_filename.startswith(LIBRARIES):
        # Library code is not searched, but it may be a wrapper around the user's functions.
        yield from (value for value in values if type(value) is types.FunctionType)
        return

    codes = [function.__code__]
    attributes = set()
    for code in codes:
        codes += (const for const in code.co_consts if isinstance(const, types.CodeType))
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                values.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                values.append(sys.modules.get(step.argval))
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                attributes.add(step.argval)
    seen: set[int] = set()
    for value in values:
        if id(value) not in seen and len(seen) < _MAX_OBJECTS:
            seen.add(id(value))
            yield value
            values += (inspect.getattr_static(value, name, None) for name in attributes)
