"""Keep the default agent options that `cowo.defaults` sets for a block of code."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Unpack

from cowo._agents.arguments.options import AgentOptions, validated
from cowo._errors import InvalidArgument
from cowo._runtime.runtime import current_runtime

_defaults: ContextVar[Mapping[str, Any]] = ContextVar("cowo_defaults")


def current_defaults() -> Mapping[str, Any]:
    return {**current_runtime().defaults, **_defaults.get({})}


def validated_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    if options.get("label") is not None:
        raise InvalidArgument("label names one agent, so it cannot be a default")
    return validated(options)


@contextlib.contextmanager
def applying(defaults: Mapping[str, Any]) -> Iterator[None]:
    token = _defaults.set({**_defaults.get({}), **defaults})
    try:
        yield
    finally:
        _defaults.reset(token)


def defaults(**options: Unpack[AgentOptions]) -> contextlib.AbstractContextManager[None]:
    """Set default options for every agent, session and task made or run inside the block."""
    return applying(validated_defaults(options))
