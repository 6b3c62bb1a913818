"""The behaviour of an actor whose messages are handled by a Python function or class."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from cowo import _checks as checks
from cowo._actors.state import ActorState, Letter
from cowo._concurrency.bridges import can_take, required_arguments, settled
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument, InvalidOutput


@dataclass(frozen=True, slots=True)
class HandlerRecipe:
    """The settings from which a Python actor is built, at its start and after each restart."""

    handler: Callable[..., Any]
    """The user's function, or a class of which every restart makes a new instance."""
    handle_of: Callable[[ActorState], object]
    """The function that returns an actor's public `Actor`, which a handler gets as `me`."""

    def __post_init__(self) -> None:
        handler = checks.function("handler", self.handler)
        if not isinstance(handler, type):
            if not can_take(handler, 1) and not can_take(handler, 2):
                raise InvalidArgument("a handler must take (message) or (message, me)")
        elif "__call__" not in dir(handler) or not can_take(handler, 0):
            raise InvalidArgument(
                f"the class {handler.__name__} must take no arguments and have a __call__(message)"
            )

    def prepare(self, letter: Letter) -> None:
        if letter.schema is not None:
            letter.schema = _adapter(letter.schema)

    def start(self, actor: ActorState) -> "Handler":
        function = self.handler().__call__ if isinstance(self.handler, type) else self.handler
        return Handler(
            function, (self.handle_of(actor),) if required_arguments(function) > 1 else ()
        )


class Handler:
    def __init__(self, function: Callable[..., Any], me: tuple[object, ...]) -> None:
        self._function = function
        self._me = me
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    async def handle(self, letter: Letter) -> Any:
        if self._is_async:
            answer = await self._function(letter.message, *self._me)
        else:
            # A thread cannot be interrupted. `join` waits for it even after a cancellation, so that
            # the next message does not start while this one still runs.
            thread = in_thread(self._function, letter.message, *self._me, join=True)
            answer = await settled(await thread)
        try:
            return answer if letter.schema is None else letter.schema.validate_python(answer)
        except pydantic.ValidationError as error:
            raise InvalidOutput(f"the answer does not match the schema: {error}") from None

    async def close(self) -> None:
        """Do nothing, since a handler holds nothing that cowo must release."""


def _adapter(schema: Any) -> pydantic.TypeAdapter[Any]:
    if isinstance(schema, Mapping | str):
        raise InvalidArgument("the schema for a Python handler's answer must be a type")
    try:
        return _cached_adapter(schema)
    except (TypeError, pydantic.PydanticUserError) as error:
        raise InvalidArgument(f"schema: pydantic cannot validate {schema!r}: {error}") from None


_cached_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = functools.lru_cache(maxsize=256)(
    pydantic.TypeAdapter
)
