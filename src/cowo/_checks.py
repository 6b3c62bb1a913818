"""Checks of arguments. Each takes a name and a value, and returns the value or raises."""

from collections.abc import Callable
from typing import Any

from cowo._errors import InvalidArgument

Rule = Callable[[str, Any], Any]


def one_of(*choices: str) -> Rule:
    def rule(name: str, value: Any) -> Any:
        if value not in choices:
            raise InvalidArgument(f"{name} must be one of {', '.join(choices)}; not {value!r}")
        return value

    return rule


def number(wanted: str, accept: Callable[[Any], bool]) -> Rule:
    def rule(name: str, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, int | float) or not accept(value):
            raise InvalidArgument(f"{name} must be {wanted}, not {value!r}")
        return value

    return rule


count = number("a whole number, 0 or more", lambda n: isinstance(n, int) and n >= 0)
positive = number("a whole number above 0", lambda n: isinstance(n, int) and n > 0)
seconds = number("a number of seconds above 0", lambda n: n > 0)


def function(name: str, value: Any) -> Any:
    if not callable(value):
        raise InvalidArgument(f"{name} must be a function, not {type(value).__name__}")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgument(f"{name} must be True or False, not {value!r}")
    return value


def require_concurrency(value: object, name: str = "concurrency") -> int:
    return int(count(name, value))
