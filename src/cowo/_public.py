"""Public classes report the module that users import them from, in reprs and tracebacks."""

import sys
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(kind: Class) -> Class:
    kind.__module__ = "cowo"
    return kind


def publish(name: str) -> None:
    """For a public module other than `cowo`: claim the classes in its `__all__`."""
    module = sys.modules[name]
    for value in (getattr(module, each) for each in module.__all__):
        if isinstance(value, type):
            value.__module__ = name
