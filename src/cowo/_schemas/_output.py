"""`OutputSchema`, which holds a user's schema in the form sent to the model, and parses answers."""

import contextlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel

from cowo._schemas._compile import Source, compile_shapes
from cowo._schemas._decode import decode_answer
from cowo._schemas._from_type import TypeSource
from cowo._schemas._limits import check_limits
from cowo._schemas._problems import Mismatch, SchemaProblem, mismatch, refusal
from cowo._schemas._reading import Reader
from cowo._schemas._shapes import is_hashable

T = TypeVar("T")

_SCHEMAS_CACHED = 512


class OutputSchema(Generic[T]):
    """A compiled schema. Instances are shared, so do not modify `original` or `strict`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._root = compile_shapes(source)
        self.original = source.original
        """The plain JSON Schema."""
        self.strict = self._root.write()
        """The schema in the subset that OpenAI accepts. It is the same in every process."""
        check_limits(self.strict)

    def parse(self, text: str) -> T:
        """Return the typed value of a model's answer, or raise `Mismatch`."""
        try:
            answer = _decoded(text)
            reader = Reader()
            try:
                return self._value(answer, reader)
            except Mismatch:
                if not reader.filled:
                    raise
            return self._with_defaults_that_fit(answer, list(reader.filled))
        except RecursionError:
            raise mismatch([SchemaProblem((), "nested too deeply")]) from None

    def validate(self, data: Any) -> T:
        """Return the typed value of JSON data that follows `original`, as a person writes it."""
        return cast(T, self._source.validate(data))

    def _value(self, answer: Any, reader: Reader) -> T:
        reading = self._root.read(answer, reader)
        if reading.problems:
            raise mismatch(reading.problems)
        return self.validate(reading.value)

    def _with_defaults_that_fit(self, answer: Any, defaulted: list[object]) -> T:
        """Parse the answer again, filling in only those defaults that keep it valid.

        A default can break a rule that relates several properties, and that is not the model's
        fault.
        """
        absent = set(defaulted)
        value = self._value(answer, Reader(absent))
        for prop in defaulted:
            with contextlib.suppress(Mismatch):
                value = self._value(answer, Reader(absent - {prop}))
                absent.remove(prop)
        return value


def output_schema(schema: Any) -> OutputSchema[Any]:
    """Compile a type that pydantic validates, or a JSON Schema dict, or raise `InvalidArgument`."""
    if isinstance(schema, str | bool | int | float | list | tuple | BaseModel):
        raise refusal((), f"expected a type or a JSON Schema dict, not the value {schema!r:.80}")
    try:
        if isinstance(schema, Mapping):
            return _for_json(_as_json(schema))
        if not is_hashable(schema):
            return OutputSchema(TypeSource(schema))
        return _for_type(schema, repr(schema))
    except RecursionError:
        raise refusal((), "nested too deeply") from None


@lru_cache(_SCHEMAS_CACHED)
def _for_type(annotation: Any, spelling: str) -> OutputSchema[Any]:
    """Compile a type, with caching.

    `spelling` is only part of the cache key. It keeps apart types that compare equal, such as `int
    | str` and `str | int`.
    """
    return OutputSchema(TypeSource(annotation))


@lru_cache(_SCHEMAS_CACHED)
def _for_json(text: str) -> OutputSchema[Any]:
    from cowo._schemas._from_dict import DictSource  # jsonschema is slow to import.

    return OutputSchema(DictSource(json.loads(text)))


def _as_json(schema: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(schema), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise refusal((), f"a dict must be JSON Schema, and this is not JSON: {error}") from None


def _decoded(text: str) -> Any:
    try:
        return decode_answer(text)
    except ValueError as error:
        complaint = f"not valid JSON ({error}); reply with one JSON value and nothing else"
        raise mismatch([SchemaProblem((), complaint)]) from None
