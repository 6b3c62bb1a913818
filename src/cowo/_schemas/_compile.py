"""Compiling a JSON Schema into a tree of shapes.

OpenAI accepts only a subset of JSON Schema, called the strict form here. A shape writes one part of
the schema in that form, and converts that part of the model's answer back. A `path` argument names
the field being compiled, for error messages.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from cowo._schemas._keywords import (
    BY_TYPE,
    CONDITIONS,
    CONSTRAINTS,
    INEXPRESSIBLE,
    KEY_SCHEMA,
    Schema,
    dicts_in,
    in_words,
    is_plain,
    modernised,
    pick,
    type_of,
    types_of,
    without,
)
from cowo._schemas._merge import merge
from cowo._schemas._problems import EACH, Path, refusal
from cowo._schemas._shapes import (
    Array,
    Described,
    Impossible,
    JsonText,
    MapShape,
    Property,
    RecordShape,
    Reference,
    Root,
    Scalar,
    Shape,
    Tuple,
    Union,
)

_ANYTHING = Union(
    [*map(Scalar, ("string", "number", "boolean", "null")), JsonText(Scalar("string"))]
)
_MAX_MERGE_CHARACTERS = 2_000_000
_OBJECT_RULES = ("dependentRequired", "dependentSchemas", "dependencies")


class Source(Protocol):
    """A schema as the user gave it: a Python type or a JSON Schema dict."""

    original: Schema
    annotated: Schema
    """The original schema, plus cowo's own keywords for what JSON Schema cannot express."""

    def resolve(self, ref: str) -> Schema | bool | None:
        """Return the target of a `$ref`, or None if the target is not inside the schema."""

    def default_to_fill(self, schema: Schema) -> Any:
        """Return the default for an absent property, or None if `validate` needs no help."""

    def validate(self, value: Any) -> Any:
        """Return the typed value, or raise `Mismatch`."""


def compile_shapes(source: Source) -> Root:
    compiler = _Compiler(source)
    shape = compiler.shape(source.annotated, ())
    for reference in compiler.references.values():
        list(reference.alternatives())  # This raises if the reference leads back to itself.
    return Root(shape)


class _Compiler:
    def __init__(self, source: Source) -> None:
        self.references: dict[str, Reference] = {}
        self._source = source
        self._merge_characters = 0
        self._discriminators = set(_discriminators(source.annotated))

    def shape(self, schema: Schema | bool, path: Path) -> Shape:
        if isinstance(schema, bool):
            return _ANYTHING if schema else Impossible(path)
        if INEXPRESSIBLE in schema:
            raise refusal(path, f"{schema[INEXPRESSIBLE]} has no JSON form")
        schema = modernised(schema)
        if "$ref" in schema or "allOf" in schema:
            shape = self._reference(without(schema, "description"), path)
            return _described(shape, schema.get("description"))
        conditions = in_words(pick(schema, CONDITIONS))
        return _described(self._undescribed(schema, path), schema.get("description"), conditions)

    def _undescribed(self, schema: Schema, path: Path) -> Shape:
        for keyword in "anyOf", "oneOf":
            if keyword in schema:
                shared = without(pick(schema, sorted(CONSTRAINTS)), keyword, *CONDITIONS)
                branches = (merge(_as_dict(branch), shared) for branch in schema[keyword])
                return _union((self.shape(branch, path) for branch in branches), path)
        if "enum" in schema:
            return _enum(schema, path)
        if "type" not in schema and not types_of(schema):
            return _ANYTHING
        return _union((self._typed(name, schema, path) for name in types_of(schema)), path)

    def _reference(self, schema: Schema, path: Path) -> Shape:
        """Compile each distinct `$ref` or `allOf` only once, so that recursion ends."""
        constraints = pick(schema, [*sorted(CONSTRAINTS), KEY_SCHEMA])
        key = json.dumps(constraints)
        reference = self.references.get(key)
        if reference is None:
            self._merge_characters += len(key)
            if self._merge_characters > _MAX_MERGE_CHARACTERS:
                raise refusal(path, "its allOf and $ref combine in too many ways")
            reference = Reference(self._unused_name(schema), path, _ANYTHING)
            self.references[key] = reference
            reference.target = self.shape(self._flattened(constraints, path), path)
        return Impossible(path) if isinstance(reference.target, Impossible) else reference

    def _unused_name(self, schema: Schema) -> str:
        last_step = schema.get("$ref", "").rpartition("/")[2]
        stem = re.sub(r"\W", "", last_step, flags=re.ASCII) or "Part"
        taken = any(reference.name == stem for reference in self.references.values())
        return f"{stem}-{len(self.references)}" if taken else stem

    def _flattened(self, schema: Schema | bool, path: Path, trail: tuple[str, ...] = ()) -> Schema:
        """Return the schema with its own `$ref` and `allOf` merged in."""
        schema = _as_dict(schema)
        flat = without(schema, "$ref", "allOf")
        if (ref := schema.get("$ref")) is not None:
            if ref in trail:
                raise refusal(path, "its $ref leads straight back to itself")
            target = self._source.resolve(ref)
            if target is None:
                raise refusal(path, f"$ref {ref!r} is not in the schema, so it cannot be followed")
            flat = merge(flat, self._flattened(target, path, (*trail, ref)))
        for part in schema.get("allOf", ()):
            flat = merge(flat, self._flattened(part, path, trail))
        return flat

    def _typed(self, name: str, schema: Schema, path: Path) -> Shape:
        if name == "array":
            return self._array(schema, path)
        if name != "object":
            return Scalar(name, pick(schema, BY_TYPE[name]))
        others = self._map(schema, path)
        if others and not schema.get("properties") and not schema.get("required"):
            return others
        rules = pick(schema, (*_OBJECT_RULES, "minProperties", "maxProperties"))
        return _described(self._record(schema, others, path), in_words(rules))

    def _array(self, schema: Schema, path: Path) -> Shape:
        constraints = without(
            pick(schema, BY_TYPE["array"]), "items", "prefixItems", "additionalItems"
        )
        item = self.shape(schema.get("items", True), (*path, EACH))
        if prefix := schema.get("prefixItems", [])[: schema.get("maxItems")]:
            return self._tuple(prefix, item, constraints, path)
        if isinstance(item, Impossible):
            return item if schema.get("minItems") else Array(Scalar("null"), {"maxItems": 0})
        return Array(item, constraints)

    def _tuple(self, prefix: list[Schema], item: Shape, constraints: Schema, path: Path) -> Shape:
        items = [self.shape(schema, (*path, index)) for index, schema in enumerate(prefix)]
        lengths = pick(constraints, ("minItems", "maxItems"))
        room = {name: max(length - len(items), 0) for name, length in lengths.items()}
        is_closed = isinstance(item, Impossible) or room.get("maxItems") == 0
        shape = Tuple(items, None if is_closed else Array(item, room))
        return _described(shape, in_words(without(constraints, *lengths)))

    def _map(self, schema: Schema, path: Path) -> MapShape | None:
        """Return the shape of the properties that are allowed but not named, if there are any."""
        patterns = schema.get("patternProperties", {})
        unnamed = schema.get("additionalProperties", not patterns and "properties" not in schema)
        if unnamed in (True, {}) and schema.get("properties"):
            unnamed = False  # Extra properties pass validation, but the model is not offered them.
        values = [self.shape(member, (*path, EACH)) for member in (*patterns.values(), unnamed)]
        value = _union(values, path)
        if isinstance(value, Impossible):
            return None

        names = {"type": "string", "allOf": [schema.get("propertyNames", True)]}
        if patterns and unnamed is False:
            names["pattern"] = "|".join(patterns)
        key = self.shape(schema.get(KEY_SCHEMA) or self._flattened(names, path), path)
        if any(isinstance(option, RecordShape | MapShape) for option in key.alternatives()):
            raise refusal(path, "the keys of a map cannot be objects; use a list of pairs")

        named = len(schema.get("properties", ()))
        sizes = {"minItems": schema.get("minProperties"), "maxItems": schema.get("maxProperties")}
        size = {name: max(count - named, 0) for name, count in sizes.items() if count is not None}
        return MapShape(key, value, size)

    def _record(self, schema: Schema, others: MapShape | None, path: Path) -> Shape:
        declared = schema.get("properties", {})
        required = schema.get("required", [])
        properties = {}
        for name in dict.fromkeys([*declared, *required]):
            if not is_plain(name):
                raise refusal((*path, name), "OpenAI allows no quote or line break in a name")
            member = declared[name] if name in declared else _undeclared(name, schema)
            shape = self.shape(member, (*path, name))
            if isinstance(shape, Impossible):
                if name in required:
                    return shape
            elif name in required or self._is_tag(name, member):
                properties[name] = Property(shape, required=True)
            else:
                default = self._source.default_to_fill(member) if member is not True else None
                properties[name] = Property(shape, required=False, default=default)
        return RecordShape(properties, others)

    def _is_tag(self, name: str, schema: Schema | bool) -> bool:
        """Return True if the property tells a union's branches apart, and has a default.

        Such a property is made required, since the branch cannot be chosen without it.
        """
        if isinstance(schema, bool) or "default" not in schema:
            return False
        return "const" in schema or ("enum" in schema and name in self._discriminators)


def _as_dict(schema: Schema | bool) -> Schema:
    if isinstance(schema, bool):
        return {} if schema else {"type": []}
    return modernised(schema)


def _undeclared(name: str, schema: Schema) -> Any:
    """Return the schema of a required property that is not listed under "properties"."""
    patterns = schema.get("patternProperties", {})
    matching = (member for pattern, member in patterns.items() if re.search(pattern, name))
    return next(matching, schema.get("additionalProperties", True))


def _enum(schema: Schema, path: Path) -> Shape:
    by_type: dict[str, list[Any]] = {}
    for member in schema["enum"]:
        by_type.setdefault(type_of(member), []).append(member)
    allowed = {*types_of(schema)} if "type" in schema else {*BY_TYPE}
    if allowed & {"number", "integer"}:
        allowed |= {"number", "integer"}

    def branch(name: str, members: list[Any]) -> Shape:
        if name in ("array", "object"):
            return JsonText(Scalar("string", {"enum": [json.dumps(member) for member in members]}))
        return Scalar(name, {} if name == "null" else {"enum": members})

    return _union((branch(name, by_type[name]) for name in by_type if name in allowed), path)


def _union(branches: Iterable[Shape], path: Path) -> Shape:
    branches = list(branches)
    possible = [branch for branch in branches if not isinstance(branch, Impossible)]
    if len(possible) > 1:
        return Union(possible)
    return (possible or branches or [Impossible(path)])[0]


def _described(shape: Shape, *remarks: str | None) -> Shape:
    description = "\n".join(filter(None, remarks))
    if not description or isinstance(shape, Impossible):
        return shape
    return Described(shape, description)


def _discriminators(schema: Schema) -> Iterator[str]:
    for node in dicts_in(schema):
        match node:
            case {"discriminator": {"propertyName": str(name)}}:
                yield name
