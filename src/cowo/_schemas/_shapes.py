"""Shapes, which translate between a user's JSON Schema and the subset that OpenAI accepts.

That subset is called the strict form. It has no tuples, maps or optional properties, so shapes
encode those in other ways. Each shape writes its own strict schema, and reads the matching part of
an answer back into the original layout. A result's `distance` scores how badly the answer fitted.

Reading does not validate. Whatever a shape does not recognise passes through unchanged, for the
original schema to judge.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cowo._schemas._decode import decode
from cowo._schemas._keywords import Schema, closed_object, in_words, is_supported, type_of, without
from cowo._schemas._problems import Path, SchemaProblem, refusal
from cowo._schemas._reading import NOT_ENCODED, WRONG_PART, WRONG_TYPE, Reader, ReadValue

Definitions = dict[str, Schema]


class Shape(ABC):
    @abstractmethod
    def write(self, definitions: Definitions) -> Schema:
        """Return the strict schema, and put the schemas that it refers to in `definitions`."""

    @abstractmethod
    def read(self, value: Any, reader: Reader) -> ReadValue:
        """Convert part of an answer from the strict form back to the original layout."""

    def alternatives(self, trail: tuple["Shape", ...] = ()) -> Iterator["Shape"]:
        """Yield the concrete shapes behind any unions, references and descriptions."""
        yield self

    @property
    def admits_null(self) -> bool:
        return any(
            isinstance(shape, Scalar) and shape.type == "null" for shape in self.alternatives()
        )


@dataclass(eq=False)
class Impossible(Shape):
    """A shape that no value fits. It is an error only where a value is required."""

    path: Path

    def write(self, definitions: Definitions) -> Schema:
        raise refusal(self.path, "no value can satisfy it")

    def read(self, value: Any, reader: Reader) -> ReadValue:
        return ReadValue(value, WRONG_TYPE)


@dataclass(eq=False)
class Scalar(Shape):
    type: str
    constraints: Schema = field(default_factory=dict)

    def write(self, definitions: Definitions) -> Schema:
        return _constrained({"type": self.type}, self.constraints)

    def read(self, value: Any, reader: Reader) -> ReadValue:
        fits = type_of(value) == self.type or (type_of(value), self.type) == ("integer", "number")
        listed = value in self.constraints.get("enum", [value])
        return ReadValue(value, 0 if fits and listed else WRONG_TYPE)


@dataclass(eq=False)
class Array(Shape):
    item: Shape
    constraints: Schema

    def write(self, definitions: Definitions) -> Schema:
        array = {"type": "array", "items": self.item.write(definitions)}
        return _constrained(array, self.constraints)

    def read(self, value: Any, reader: Reader) -> ReadValue:
        if not isinstance(value, list):
            return ReadValue(value, WRONG_TYPE)
        whole = ReadValue([])
        for index, item in enumerate(value):
            whole.value.append(whole.take(self.item.read(item, reader), index))
        return whole


@dataclass(eq=False)
class Tuple(Shape):
    """A tuple. `[a, b, ...]` is encoded as `{"item_0": a, "item_1": b, "rest": [...]}`."""

    items: list[Shape]
    rest: Array | None

    def write(self, definitions: Definitions) -> Schema:
        return closed_object(
            {name: part.write(definitions) for name, part in self._parts().items()}
        )

    def read(self, value: Any, reader: Reader) -> ReadValue:
        whole = ReadValue([], NOT_ENCODED)
        if _has_keys(value, *self._parts()) and isinstance(rest := value.get("rest", []), list):
            value = [value[f"item_{index}"] for index in range(len(self.items))] + rest
            whole.distance = 0
        if not isinstance(value, list):
            return ReadValue(value, WRONG_TYPE)
        for index, item in enumerate(value):
            shape = self.items[index] if index < len(self.items) else self.rest and self.rest.item
            part = shape.read(item, reader) if shape else ReadValue(item, WRONG_TYPE)
            whole.value.append(whole.take(part, index))
        return whole

    def _parts(self) -> dict[str, Shape]:
        parts = {f"item_{index}": item for index, item in enumerate(self.items)}
        return parts if self.rest is None else parts | {"rest": self.rest}


@dataclass(eq=False)
class MapShape(Shape):
    """A map. `{k: v}` is encoded as `{"entries": [{"key": k, "value": v}]}`."""

    key: Shape
    value: Shape
    size: Schema

    def write(self, definitions: Definitions) -> Schema:
        entry = closed_object(
            {"key": self.key.write(definitions), "value": self.value.write(definitions)}
        )
        entries = {"type": "array", "items": entry, "description": "Each key at most once."}
        return closed_object({"entries": entries | self.size})

    def read(self, value: Any, reader: Reader) -> ReadValue:
        if not isinstance(value, dict):
            return ReadValue(value, WRONG_TYPE)
        if self._is_encoded(value):
            whole = ReadValue({})
            pairs = [(entry["key"], entry["value"]) for entry in value["entries"]]
        else:
            whole = ReadValue({}, NOT_ENCODED)
            pairs = list(value.items())
        for written, item in pairs:
            reading = self.key.read(written, reader)
            key = _frozen(whole.take(reading))
            # A string is always accepted, since plain JSON writes every key as one.
            if not isinstance(key, str) and (reading.distance or not is_hashable(key)):
                whole.problems.append(SchemaProblem((), f"{written!r} is not a valid key"))
                continue
            if key in whole.value:
                whole.problems.append(SchemaProblem((), f"the key {key!r} appears twice"))
            whole.value[key] = whole.take(self.value.read(item, reader), str(key))
        return whole

    @staticmethod
    def _is_encoded(value: dict[str, Any]) -> bool:
        return (
            _has_keys(value, "entries")
            and isinstance(value["entries"], list)
            and all(_has_keys(entry, "key", "value") for entry in value["entries"])
        )


@dataclass(eq=False)
class JsonText(Shape):
    """An array or object of unknown shape, which is encoded as `{"json": "its JSON text"}`."""

    text: Scalar

    def write(self, definitions: Definitions) -> Schema:
        text = _described(self.text.write(definitions), "An array or object, as JSON text.")
        return closed_object({"json": text})

    def read(self, value: Any, reader: Reader) -> ReadValue:
        if not (_has_keys(value, "json") and isinstance(value["json"], str)):
            return ReadValue(value, NOT_ENCODED if isinstance(value, list | dict) else WRONG_TYPE)
        try:
            return ReadValue(decode(value["json"]))
        except ValueError as error:
            return ReadValue(value, problems=[SchemaProblem(("json",), f"not valid JSON: {error}")])


@dataclass(eq=False)
class Property:
    """An object's property. The strict form requires them all, so null stands for "absent"."""

    shape: Shape
    required: bool
    default: Any = None
    """The value to fill in for an absent property, if validation does not supply one."""

    @property
    def null_means_absent(self) -> bool:
        return not self.required and not self.shape.admits_null

    def write(self, definitions: Definitions) -> Schema:
        if not self.null_means_absent:
            return self.shape.write(definitions)
        absent = Described(Scalar("null"), "Leave it out, or at its default.")
        return Union([self.shape, absent]).write(definitions)


@dataclass(eq=False)
class RecordShape(Shape):
    """An object with named properties. Any others are encoded as a map in one extra property."""

    properties: dict[str, Property]
    others: MapShape | None = None

    def write(self, definitions: Definitions) -> Schema:
        properties = {name: prop.write(definitions) for name, prop in self.properties.items()}
        if self.others:
            properties[self._others_name()] = self.others.write(definitions)
        return closed_object(properties)

    def read(self, value: Any, reader: Reader) -> ReadValue:
        if not isinstance(value, dict):
            return ReadValue(value, WRONG_TYPE)
        whole = ReadValue({})
        for name, prop in self.properties.items():
            if name in value and not (value[name] is None and prop.null_means_absent):
                part = prop.shape.read(value[name], reader)
                whole.value[name] = whole.take(part, name)
                if part.distance == WRONG_TYPE and _is_constant(prop.shape):
                    whole.distance = WRONG_TYPE
                continue
            if prop.default is not None and prop not in reader.left_absent:
                reader.filled[prop] = None
                whole.value[name] = copy.deepcopy(prop.default)
            if name not in value:
                whole.distance += WRONG_PART if prop.required else NOT_ENCODED
        self._add_others(whole, without(value, *self.properties), reader)
        return whole

    def _add_others(self, whole: ReadValue, others: dict[str, Any], reader: Reader) -> None:
        if self.others:
            encoded = others.get(self._others_name())
            if len(others) == 1 and isinstance(encoded, dict):
                others = encoded
            others = whole.take(self.others.read(others, reader))
        else:
            whole.distance += WRONG_PART * len(others)
        for name, other in others.items():
            if name in self.properties:
                whole.problems.append(SchemaProblem((), f"the key {name!r} appears twice"))
            whole.value[name] = other

    def _others_name(self) -> str:
        name = "other_properties"
        while name in self.properties:
            name += "_"
        return name


@dataclass(eq=False)
class Union(Shape):
    branches: list[Shape]

    def write(self, definitions: Definitions) -> Schema:
        options: list[Schema] = []
        for branch in self.branches:
            written = branch.write(definitions)
            for option in written["anyOf"] if _has_keys(written, "anyOf") else [written]:
                if option not in options:
                    options.append(option)
        return {"anyOf": options}

    def read(self, value: Any, reader: Reader) -> ReadValue:
        readings = [branch.read(value, reader) for branch in self.branches]
        return min(readings, key=lambda reading: reading.distance)

    def alternatives(self, trail: tuple[Shape, ...] = ()) -> Iterator[Shape]:
        for branch in self.branches:
            yield from branch.alternatives(trail)


@dataclass(eq=False)
class Reference(Shape):
    name: str
    path: Path
    target: Shape

    def write(self, definitions: Definitions) -> Schema:
        if self.name not in definitions:
            # Reserve the name first, as the target may refer back to it.
            definitions[self.name] = {}
            definitions[self.name] = self.target.write(definitions)
        return {"$ref": f"#/$defs/{self.name}"}

    def read(self, value: Any, reader: Reader) -> ReadValue:
        # Results are cached, because a recursive union would otherwise take time exponential in the
        # depth of the answer.
        key = self.name, id(value)
        if key not in reader.known:
            reader.known[key] = self.target.read(value, reader)
        return reader.known[key]

    def alternatives(self, trail: tuple[Shape, ...] = ()) -> Iterator[Shape]:
        if self in trail:
            raise refusal(self.path, "its $ref leads straight back to itself")
        return self.target.alternatives((*trail, self))


@dataclass(eq=False)
class Described(Shape):
    shape: Shape
    description: str

    def write(self, definitions: Definitions) -> Schema:
        return _described(self.shape.write(definitions), self.description)

    def read(self, value: Any, reader: Reader) -> ReadValue:
        return self.shape.read(value, reader)

    def alternatives(self, trail: tuple[Shape, ...] = ()) -> Iterator[Shape]:
        return self.shape.alternatives(trail)


@dataclass(eq=False)
class Root:
    """The whole answer. It must be an object, so anything else is encoded as `{"value": ...}`."""

    shape: Shape

    def __post_init__(self) -> None:
        while isinstance(self.shape, Reference):
            self.shape = self.shape.target
        self._wrapped = self.shape.write({}).get("type") != "object"

    def write(self) -> Schema:
        definitions: Definitions = {}
        schema = self.shape.write(definitions)
        if self._wrapped:
            schema = closed_object({"value": schema})
        return schema | {"$defs": definitions} if definitions else schema

    def read(self, value: Any, reader: Reader) -> ReadValue:
        bare = self.shape.read(value, reader)
        if self._wrapped and _has_keys(value, "value"):
            unwrapped = self.shape.read(value["value"], reader)
            return bare if bare.distance + NOT_ENCODED < unwrapped.distance else unwrapped
        return bare


def _constrained(schema: Schema, constraints: Schema) -> Schema:
    kept = {name: value for name, value in constraints.items() if is_supported(name, value)}
    return _described(schema | kept, in_words(without(constraints, *kept)))


def _described(schema: Schema, description: str) -> Schema:
    if not description:
        return schema
    if "$ref" in schema:  # OpenAI allows nothing beside a $ref.
        schema = {"anyOf": [schema]}
    return schema | {"description": f"{description}\n{schema.get('description', '')}".strip()}


def _has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and value.keys() == set(keys)


def _frozen(key: Any) -> Any:
    return tuple(map(_frozen, key)) if isinstance(key, list) else key


def is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_constant(shape: Shape) -> bool:
    return all(
        isinstance(option, Scalar) and len(option.constraints.get("enum", ())) == 1
        for option in shape.alternatives()
    )
