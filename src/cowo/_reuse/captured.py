"""The values that a function carries with it, which its name and signature do not show."""

import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import itertools
import sys
import sysconfig
import time
import types
import uuid
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import PurePath
from typing import Any

from cowo._reuse.claims import ATTRIBUTE
from cowo._reuse.folder import IMPORTED_AT
from cowo._secrets import without_credentials
from cowo._text import digest

_START_UP_SECONDS = 60
_DEEPEST_SPREAD, _MOST_SPREAD = 3, 100
_DEEPEST = 6
_MOST_ITEMS = 1000
LIBRARIES = tuple({sysconfig.get_path(part) for part in ("stdlib", "purelib", "platlib")})
_SPELLED_OUT = (
    *(int, float, complex, bytes, range, enum.Enum, PurePath, uuid.UUID, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta),
)
Digest = Callable[..., str]


def values_of(function: object, hashed: Digest = digest) -> dict[str, str]:
    """A digest for each bound argument and captured variable. Credentials are left out."""
    return _digests(_variables(function, _DEEPEST, with_code=False), hashed)


def fingerprint_of(check: object, hashed: Digest = digest) -> dict[str, str]:
    """The same, with its code and the globals that this names. Empty for cowo's own checks."""
    return _digests(_variables(check, _DEEPEST, with_code=True), hashed)


def _digests(variables: Iterator[tuple[str, Any]], hashed: Digest) -> dict[str, str]:
    found: dict[str, list[Any]] = {}
    for name, value in variables:
        try:
            outline = _outline(name.rpartition(".")[2], value, _DEEPEST)
        except RuntimeError:  # Another thread is changing it.
            outline = uuid.uuid4().hex
        found.setdefault(name, []).append(outline)
    return {name: hashed(outlines)[:16] for name, outlines in found.items()}


def _variables(target: Any, depth: int, *, with_code: bool) -> Iterator[tuple[str, Any]]:
    def spread(owner: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in values.items():
            if _is_function(value):
                yield from _variables(value, depth - 1, with_code=with_code)
            else:
                yield from _parts(f"{owner}.{name}", value, _DEEPEST_SPREAD)

    if depth <= 0 or isinstance(target, type):
        return
    if isinstance(target, functools.partial):
        bound = {**{str(at): it for at, it in enumerate(target.args)}, **target.keywords}
        yield from spread(getattr(target.func, "__name__", ""), bound)
        yield from _variables(target.func, depth - 1, with_code=with_code)
    elif inspect.ismethod(target):
        yield from spread(target.__name__, {"self": target.__self__})
        yield from _variables(target.__func__, depth - 1, with_code=with_code)
    elif isinstance(identity := getattr(target, "identity", None), str):
        yield "identity", identity
    elif is_ours(target):
        # Only the user's functions in it count, so that a new release keeps the old digests.
        held = cells_of(target).values() if inspect.isfunction(target) else [_run_of(target)]
        for value in held:
            if callable(value) or _run_of(value):
                yield from _variables(value, depth - 1, with_code=with_code)
    elif inspect.isfunction(target):
        yield from spread(target.__name__, cells_of(target))
        if with_code:
            yield "code", (target.__code__, target.__defaults__)
            if _is_users(target):
                yield from spread("", _globals(target))
    elif hasattr(target, "__wrapped__"):
        yield from _variables(target.__wrapped__, depth - 1, with_code=with_code)
    elif callable(target) and inspect.ismethod(target.__call__):
        yield from _variables(target.__call__, depth - 1, with_code=with_code)


def _parts(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """One by one, so that a counter among them does not hide the others."""
    is_dict = isinstance(value, dict)
    parts = value if is_dict else _attributes(value)
    if not depth or not 0 < len(parts) <= _MOST_SPREAD or not all(type(it) is str for it in parts):
        yield name, value
        return
    for part, item in list(parts.items()):
        yield from _parts(
            f"{name}.{part}" if is_dict else f"{name}{ATTRIBUTE}{part}", item, depth - 1
        )


def _is_from_the_clock(value: Any) -> bool:
    """Such as when an object was made, which differs in every process."""
    if isinstance(value, datetime.datetime) and value.microsecond and 1970 < value.year < 3000:
        value = value.timestamp()
    return type(value) is float and IMPORTED_AT - _START_UP_SECONDS <= value <= time.time()


def _outline(name: str, value: Any, depth: int) -> Any:
    def inner(item: Any, label: str = name) -> Any:
        return _outline(label, item, depth - 1)

    if isinstance(value, str):
        return without_credentials(name, value)
    if _is_from_the_clock(value):
        return ""
    if value is None or isinstance(value, _SPELLED_OUT):
        return str(value)
    if depth:
        if isinstance(value, types.CodeType):
            return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
        if isinstance(value, list | tuple | Set):
            items = [inner(item) for item in itertools.islice(value, _MOST_ITEMS)]
            return [len(value), sorted(items, key=repr) if isinstance(value, Set) else items]
        if fields := value if isinstance(value, dict) else _attributes(value):
            pairs = itertools.islice(fields.items(), _MOST_ITEMS)
            return sorted(([inner(key, ""), inner(it, str(key))] for key, it in pairs), key=repr)
    if _is_a_value(type(value)) and " at 0x" not in (text := repr(value)):
        return without_credentials(name, text)  # A library's value, such as an address.
    return getattr(value if isinstance(value, type) else type(value), "__name__", "")


def _attributes(value: Any) -> dict[str, Any]:
    """Of data and of the user's objects. The insides of a connection differ in every process."""
    kind = type(value)
    if isinstance(value, (type, *_SPELLED_OUT)):
        return {}
    if is_ours(kind):  # Only its values count, such as `Changes`.
        is_data = kind.__module__ == "cowo" and dataclasses.is_dataclass(kind) and _is_a_value(kind)
    else:
        is_data = dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")
        is_data |= kind.__name__ in ("Namespace", "SimpleNamespace")
    if not (is_data or _is_users(kind)):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(kind, "model_fields"):
        return {**vars(value), **(getattr(value, "model_extra", None) or {})}
    slots = {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
    return {**slots, **getattr(value, "__dict__", {})}


def _is_a_value(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__ and kind.__hash__ is not None


def cells_of(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            found[name] = None
    return found


def _globals(function: types.FunctionType) -> dict[str, Any]:
    codes, names = [function.__code__], list[str]()
    for code in codes:
        names += code.co_names
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _run_of(tool: Any) -> Any:
    return getattr(tool, "run", None) if is_ours(tool) and hasattr(tool, "spec") else None


def _is_function(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, functools.partial)


def is_ours(value: Any) -> bool:
    return _module_of(value).partition(".")[0] == "cowo"


def _is_users(value: Any) -> bool:
    module = _module_of(value)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or is_ours(value) or file.startswith(LIBRARIES))


def _module_of(value: Any) -> str:
    if inspect.isfunction(value):  # `functools.wraps` changes its `__module__`.
        return str(value.__globals__.get("__name__"))
    return (value if isinstance(value, type) else type(value)).__module__
