"""Making public classes name the module that users import them from, in reprs and tracebacks."""

import sys
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(kind: Class) -> Class:
    kind.__module__ = "cowo"
    return kind


def publish(name: str) -> None:
    """Set `__module__` to `name` for each class in the `__all__` of the module `name`."""
    module = sys.modules[name]
    for value in (getattr(module, attribute) for attribute in module.__all__):
        if isinstance(value, type):
            value.__module__ = name
