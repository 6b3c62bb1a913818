"""Checking a schema against the limits of OpenAI's strict structured-output mode."""

import json
from collections import deque
from collections.abc import Iterator

from cowo._schemas._keywords import Schema, pick
from cowo._schemas._problems import EACH, Path, refusal

_MAX_DEPTH = 10
_MAX_PROPERTIES = 5_000
_MAX_ENUM_VALUES = 1_000
_MAX_CHARACTERS = 120_000
_LARGE_ENUM = 250
_MAX_LARGE_ENUM_CHARACTERS = 15_000


def check_limits(strict: Schema) -> None:
    """Raise `InvalidArgument` if the schema is too big, or if no finite answer can fit it."""
    properties = 0
    enum_values = 0
    characters = sum(map(len, strict.get("$defs", ())))
    endless = _endless_definitions(strict.get("$defs", {}))
    for schema, path, depth in _walk(strict):
        names = schema.get("properties", ())
        members = schema.get("enum", ())
        enum_characters = sum(len(str(member)) for member in members)
        properties += len(names)
        enum_values += len(members)
        characters += sum(map(len, names)) + enum_characters
        large_enum_characters = enum_characters if len(members) > _LARGE_ENUM else 0
        for count, limit, what in (
            (depth, _MAX_DEPTH, "levels of nested objects"),
            (properties, _MAX_PROPERTIES, "properties in all"),
            (enum_values, _MAX_ENUM_VALUES, "enum values in all"),
            (characters, _MAX_CHARACTERS, "characters of names and enum values in all"),
            (
                large_enum_characters,
                _MAX_LARGE_ENUM_CHARACTERS,
                "characters in an enum of this size",
            ),
        ):
            if count > limit:
                raise refusal(path, f"OpenAI allows at most {limit:,} {what}")
        if _referent(schema) in endless:
            raise refusal(path, "it must contain itself, so no answer could end; make it optional")
        try:
            own = pick(schema, ("description", "enum", "pattern", "required"))
            json.dumps(own, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise refusal(path, "NaN, Infinity and lone surrogates cannot be sent") from None


def _walk(strict: Schema) -> Iterator[tuple[Schema, Path, int]]:
    """Yield each subschema once, shallowest first, with its path and its depth in objects."""
    unvisited = dict(strict.get("$defs", {}))
    queue: deque[tuple[Schema, Path, int]] = deque([(strict, (), 0)])
    while queue:
        schema, path, depth = queue.popleft()
        depth += "properties" in schema
        yield schema, path, depth
        if (name := _referent(schema)) in unvisited:
            queue.appendleft((unvisited.pop(name), path, depth))
        if "items" in schema:
            queue.appendleft((schema["items"], (*path, EACH), depth))
        queue.extendleft((branch, path, depth) for branch in schema.get("anyOf", ()))
        queue.extend(
            (member, (*path, name), depth) for name, member in schema.get("properties", {}).items()
        )


def _endless_definitions(definitions: dict[str, Schema]) -> set[str]:
    """Return the names of the definitions that can only be satisfied by infinite nesting."""
    endless = set(definitions)

    def ends(schema: Schema) -> bool:
        if "anyOf" in schema:
            return any(map(ends, schema["anyOf"]))
        if schema.get("minItems"):
            return ends(schema["items"])
        members = schema.get("properties", {}).values()
        return _referent(schema) not in endless and all(map(ends, members))

    while ending := {name for name in endless if ends(definitions[name])}:
        endless.difference_update(ending)
    return endless


def _referent(schema: Schema) -> str:
    """Return the name of the definition that `$ref` points to, or "" if there is no `$ref`."""
    return str(schema.get("$ref", "")).removeprefix("#/$defs/")
