"""What a user's function could use, found without calling it."""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from cowo._reuse.captured import LIBRARIES, cells_of, is_ours

_MOST = 10_000


def mentioned_by(function: object) -> list[Any]:
    """What the function captures, names or imports, and the same for the functions it names."""
    found, seen = [function], {id(function)}
    for value in found:
        for part in _parts(value) if len(found) < _MOST else ():
            if id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def _parts(value: Any) -> Iterator[Any]:
    # Not `isinstance`, which would wake a lazy proxy.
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
        yield from (it for it in values if type(it) is types.FunctionType)  # It may wrap them.
        return

    codes, attributes = [function.__code__], set()
    for code in codes:
        codes += (it for it in code.co_consts if isinstance(it, types.CodeType))
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                values.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                values.append(sys.modules.get(step.argval))
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                attributes.add(step.argval)
    seen: set[int] = set()
    for value in values:
        if id(value) not in seen and len(seen) < _MOST:
            seen.add(id(value))
            yield value
            values += (inspect.getattr_static(value, name, None) for name in attributes)
