"""JSON Schema's keywords, and helpers for working with schemas.

The strict form is the subset of JSON Schema that OpenAI's structured-output mode accepts.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

Schema = dict[str, Any]

KEY_SCHEMA = "x-cowo-keys"
"""A private keyword for the schema of a map's keys, which JSON Schema limits to strings."""
INEXPRESSIBLE = "x-cowo-inexpressible"
"""A private keyword that marks a type with no JSON form, so that an error can name its field."""
CLASS_NAME = "x-cowo-class"
"""A private keyword that holds the name of the Python class that an object is parsed into."""

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
BY_TYPE = {
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "unevaluatedProperties"),
        *("dependentRequired", "dependentSchemas", "dependencies"),
    ),
    "array": (
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems"),
        *("uniqueItems", "contains", "minContains", "maxContains"),
    ),
    "string": ("pattern", "minLength", "maxLength", "format", "contentMediaType", "contentSchema"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "boolean": (),
    "null": (),
}
CONDITIONS = ("not", "if", "then", "else")
CONSTRAINTS = frozenset(
    {"type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", *CONDITIONS}
).union(*BY_TYPE.values())

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# This matches the features on which regex dialects disagree: lookaround, flags, named groups,
# backreferences and some escapes.
_UNPORTABLE_REGEX = re.compile(r"\(\?(?!:)|\\[1-9kpPAzZ]|\\[ux]\{")


def is_supported(keyword: str, value: Any) -> bool:
    """Return True if the strict form can keep this constraint on a scalar or an array."""
    match keyword:
        case "format":
            return value in _FORMATS
        case "pattern":
            return not _UNPORTABLE_REGEX.search(value)
        case "enum":
            return all(is_plain(member) for member in value if isinstance(member, str))
    return keyword in (*_BOUNDS, "minLength", "maxLength", "minItems", "maxItems")


def is_plain(literal: str) -> bool:
    """Return True if OpenAI accepts this text as a property name or an enum value."""
    return '"' not in literal and "\n" not in literal


def pick(schema: Schema, keywords: Iterable[str]) -> Schema:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def without(schema: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def closed_object(properties: dict[str, Schema]) -> Schema:
    """Return an object schema that requires all its properties and allows no others.

    The strict form allows no other kind of object.
    """
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def dicts_in(node: Any) -> Iterator[Schema]:
    """Yield every dict in `node` at any depth, including `node` itself."""
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from dicts_in(child)


def in_words(constraints: Schema) -> str:
    """Return a description that tells the model of constraints that the strict form cannot hold."""
    return f"Must satisfy {json.dumps(constraints, ensure_ascii=False)}" if constraints else ""


def type_of(value: Any) -> str:
    names = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
    return "null" if value is None else names.get(type(value), "object")


def types_of(schema: Schema) -> list[str]:
    """Return the types that a schema declares, or else those that its keywords imply."""
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    implied = ("object", "array", "string", "number")
    return [name for name in implied if pick(schema, BY_TYPE[name])]


def modernised(schema: Schema) -> Schema:
    """Rewrite `const` as `enum`, and older drafts' tuples and bounds in draft 2020-12's syntax."""
    schema = dict(schema)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", True)
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema
