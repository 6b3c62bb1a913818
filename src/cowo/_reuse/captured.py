"""This module hashes the values that a function carries: bound arguments, closure and attributes.

Two tools with the same name and signature can serve different customers. These digests tell them
apart, so that a resumed run does not give one the other's answer.
"""

import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import io
import pickle
import re
import sys
import sysconfig
import time
import types
import uuid
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import PurePath
from typing import Any, NamedTuple

from cowo._reuse.folder import IMPORTED_AT
from cowo._secrets import without_credentials

LIBRARIES = tuple({sysconfig.get_path(part) for part in ("stdlib", "purelib", "platlib")})

_START_UP_SECONDS = 60
# Stored digests depend on these limits, so they must not change. A value that passes one is still
# hashed whole, only in another way.
_DEEPEST_SPREAD = 3
_MOST_SPREAD = 100
_DEEPEST_REPEATED = 6
_MOST_ITEMS_SPELLED_OUT = 1000
_LONGEST_PATTERN_IN_REPR = 200
_SPELLED_OUT = (
    *(int, float, complex, bytes, range, enum.Enum, PurePath, uuid.UUID, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta),
)
# The objects of these packages only coordinate work, so they say nothing of whose work it is.
_MACHINERY = {
    "_thread",
    "threading",
    "asyncio",
    "_asyncio",
    "concurrent",
    "queue",
    "_queue",
    "logging",
    "_contextvars",
}
Digest = Callable[..., str]


class Carried(NamedTuple):
    """The digests of the values that a function carries."""

    digests: dict[str, str]
    """A digest of each bound argument and captured variable, by name, without credentials."""
    opaque: dict[str, str]
    """The type of each value, such as a connection, that no digest can tell apart, by name."""


def values_of(function: object, hashed: Digest) -> Carried:
    """Return digests of the values that a tool carries. Its code and globals do not count."""
    reader = _ValueWalker(with_code=False)
    return Carried(reader.digests(function, hashed), reader.opaque)


def fingerprint_of(check: object, hashed: Digest) -> dict[str, str]:
    """Return digests of a check's values, code and globals. cowo's own checks have none."""
    return _ValueWalker(with_code=True).digests(check, hashed)


class _ValueWalker:
    """A walk over a function's values and, if `with_code` is set, its code and globals too."""

    def __init__(self, *, with_code: bool) -> None:
        self.opaque: dict[str, str] = {}
        self._variable = ""
        """The name of the variable that is being read."""
        self._with_code = with_code
        self._visited: dict[int, object] = {}

    def digests(self, function: object, hashed: Digest) -> dict[str, str]:
        found: dict[str, list[Any]] = {}
        for name, value in self._variables(function, 0):
            self._variable = name
            try:
                outline = self._outline(name.rpartition(".")[2], value, 0)
            except RuntimeError:  # The value is too deep, or another thread is changing it.
                outline = uuid.uuid4().hex
            found.setdefault(name, []).append(outline)
        return {name: hashed(outlines)[:16] for name, outlines in found.items()}

    def _is_revisited(self, value: object, depth: int) -> bool:
        """Return True if a deeply nested object has been read before, which ends every cycle."""
        if depth < _DEEPEST_REPEATED:
            return False
        is_revisited = id(value) in self._visited
        self._visited[id(value)] = value
        return is_revisited

    def _variables(self, target: Any, depth: int) -> Iterator[tuple[str, Any]]:
        """Yield the name and value of all that a callable, or any that it wraps, carries."""

        def spread(owner: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
            for name, value in values.items():
                if _is_function(value):
                    yield from self._variables(value, depth + 1)
                else:
                    yield from _parts(f"{owner}.{name}", value, _DEEPEST_SPREAD)

        if isinstance(target, type) or self._is_revisited(target, depth):
            return
        if isinstance(target, functools.partial):
            positional = {str(place): value for place, value in enumerate(target.args)}
            yield from spread(getattr(target.func, "__name__", ""), positional | target.keywords)
            yield from self._variables(target.func, depth + 1)
        elif inspect.ismethod(target):
            yield from spread(target.__name__, {"self": target.__self__})
            yield from self._variables(target.__func__, depth + 1)
        elif isinstance(identity := getattr(target, "identity", None), str):
            yield "identity", identity
        elif inspect.isbuiltin(target) and not self._with_code:
            # A method written in C, such as `connection.execute`, carries its object.
            if not isinstance(target.__self__, types.ModuleType | None):
                yield from spread(target.__name__, {"self": target.__self__})
        elif is_ours(target):
            # In cowo's wrappers only the user's functions count, so an upgrade changes no digest.
            held = cells_of(target).values() if inspect.isfunction(target) else [_run_of(target)]
            for value in held:
                if (callable(value) and not inspect.isbuiltin(value)) or _run_of(value):
                    yield from self._variables(value, depth + 1)
        elif inspect.isfunction(target):
            yield from spread(target.__name__, cells_of(target))
            if self._with_code:
                yield "code", (target.__code__, target.__defaults__)
                if _is_users(target):
                    yield from spread("", _globals(target))
        elif hasattr(target, "__wrapped__"):
            yield from self._variables(target.__wrapped__, depth + 1)
        elif callable(target) and inspect.ismethod(target.__call__):
            yield from self._variables(target.__call__, depth + 1)

    def _outline(self, name: str, value: Any, depth: int) -> Any:
        """Return plain data that differs whenever the value does."""

        def inner(item: Any, label: str = name) -> Any:
            return self._outline(label, item, depth + 1)

        if isinstance(value, str):
            return without_credentials(name, value)
        if _is_from_the_clock(value):
            return ""
        if value is None or isinstance(value, _SPELLED_OUT):
            return str(value)
        if self._is_revisited(value, depth):
            return type(value).__name__
        if isinstance(value, types.CodeType):
            return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
        is_long = isinstance(value, list | tuple | dict) and len(value) > _MOST_ITEMS_SPELLED_OUT
        if is_long and (whole := _digest_of_pickle(value)):
            return whole
        if isinstance(value, list | tuple | Set):
            items = list(map(inner, value))
            return [len(value), sorted(items, key=repr) if isinstance(value, Set) else items]
        if fields := value if isinstance(value, dict) else _attributes(value):
            pairs = ([inner(key, ""), inner(item, str(key))] for key, item in fields.items())
            return sorted(pairs, key=repr)
        if _is_function(value) and not self._with_code:
            carried = [inner(item, label) for label, item in self._variables(value, depth + 1)]
            return carried or type(value).__name__
        if isinstance(value, re.Pattern) and len(repr(value.pattern)) > _LONGEST_PATTERN_IN_REPR:
            return [inner(value.pattern), value.flags]
        if _is_a_value(type(value)) and " at 0x" not in (text := repr(value)):
            # A library's value, such as an IP address, shows its content in its repr.
            return without_credentials(name, text)
        return self._outline_of_object(value)

    def _outline_of_object(self, value: Any) -> str:
        """Return a digest of a library's object, or else the name of its type."""
        kind = value if isinstance(value, type) else type(value)
        is_empty = isinstance(value, type | dict | types.ModuleType) or _is_users(kind)
        is_machinery = is_ours(kind) or kind.__module__.partition(".")[0] in _MACHINERY
        if not (is_empty or is_machinery or self._with_code):
            if whole := _digest_of_pickle(value):
                return whole
            self.opaque[self._variable] = f"{kind.__module__}.{kind.__name__}"
        return kind.__name__


def _digest_of_pickle(value: object) -> str | None:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=5)
    pickler.fast = True  # Otherwise the bytes would depend on which equal strings are one object.
    try:
        pickler.dump(value)
    except Exception:  # An object may refuse with any error.
        return None
    return hashlib.sha256(buffer.getbuffer()).hexdigest()


def _parts(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield a value's parts one by one, so that a counter among them does not hide the others."""
    is_dict = isinstance(value, dict)
    parts = value if is_dict else _attributes(value)
    if not depth or not 0 < len(parts) <= _MOST_SPREAD or set(map(type, parts)) != {str}:
        yield name, value
        return
    for part, item in list(parts.items()):
        yield from _parts(f"{name}.{part}" if is_dict else f"{name}->.{part}", item, depth - 1)


def _is_from_the_clock(value: Any) -> bool:
    """Return True if the value is the current time, which differs in every process."""
    if isinstance(value, datetime.datetime) and value.microsecond and 1970 < value.year < 3000:
        value = value.timestamp()
    return type(value) is float and IMPORTED_AT - _START_UP_SECONDS <= value <= time.time()


def _attributes(value: Any) -> dict[str, Any]:
    """Return the attributes of data and of the user's objects, but not those of a library's."""
    kind = type(value)
    if isinstance(value, (type, *_SPELLED_OUT)):
        return {}
    if is_ours(kind):  # Of cowo's objects only public values, such as `Changes`, count.
        is_data = kind.__module__ == "cowo" and dataclasses.is_dataclass(kind) and _is_a_value(kind)
    else:
        is_data = dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")
        is_data |= kind.__name__ in ("Namespace", "SimpleNamespace")
    if not (is_data or _is_users(kind)):
        return {}
    if hasattr(kind, "model_fields"):
        extra = getattr(value, "model_extra", None) or {}
        private = getattr(value, "__pydantic_private__", None) or {}
        return {**vars(value), **extra, **private}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    declared = {name: getattr(value, name, None) for name in names}
    return declared if is_ours(kind) else {**declared, **getattr(value, "__dict__", {})}


def _is_a_value(kind: Any) -> bool:
    """Return True if instances of this type are hashable and compare by their content."""
    return kind.__eq__ is not object.__eq__ and kind.__hash__ is not None


def cells_of(function: types.FunctionType) -> dict[str, Any]:
    """Return the variables that the function closes over, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            found[name] = None
    return found


def _globals(function: types.FunctionType) -> dict[str, Any]:
    codes = [function.__code__]
    names: list[str] = []
    for code in codes:
        names += code.co_names
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _run_of(tool: Any) -> Any:
    """Return the function behind one of cowo's tool objects, or None for any other object."""
    return getattr(tool, "run", None) if is_ours(tool) and hasattr(tool, "spec") else None


def _is_function(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, functools.partial)


def is_ours(value: Any) -> bool:
    return _module_of(value).partition(".")[0] == "cowo"


def _is_users(value: Any) -> bool:
    """Return True if the function or class is neither cowo's, Python's nor a library's."""
    module = _module_of(value)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or is_ours(value) or file.startswith(LIBRARIES))


def _module_of(value: Any) -> str:
    if inspect.isfunction(value):  # `functools.wraps` overwrites a function's `__module__`.
        return str(value.__globals__.get("__name__"))
    return (value if isinstance(value, type) else type(value)).__module__
