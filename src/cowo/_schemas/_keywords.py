"""JSON Schema's keywords, and which of them the strict form keeps."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

Schema = dict[str, Any]

KEY_SCHEMA = "x-cowo-keys"
"""The schema of a map's keys. JSON Schema itself knows only strings as keys."""
INEXPRESSIBLE = "x-cowo-inexpressible"
"""Marks a Python type that has no JSON form, so that its field can be named."""
CLASS_NAME = "x-cowo-class"
"""Marks an object that becomes an instance of a class."""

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
# Lookaround, flags, named groups, backreferences, and escapes that regex dialects disagree on.
_UNPORTABLE_REGEX = re.compile(r"\(\?(?!:)|\\[1-9kpPAzZ]|\\[ux]\{")


def is_supported(keyword: str, value: Any) -> bool:
    """Whether the strict form can keep a constraint on a scalar or an array."""
    match keyword:
        case "format":
            return value in _FORMATS
        case "pattern":
            return not _UNPORTABLE_REGEX.search(value)
        case "enum":
            return all(is_plain(member) for member in value if isinstance(member, str))
    return keyword in (*_BOUNDS, "minLength", "maxLength", "minItems", "maxItems")


def is_plain(literal: str) -> bool:
    """OpenAI refuses these characters in property names and enum values."""
    return '"' not in literal and "\n" not in literal


def pick(schema: Schema, keywords: Iterable[str]) -> Schema:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def without(schema: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def closed_object(properties: dict[str, Schema]) -> Schema:
    """The only kind of object that the strict form has."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def dicts_in(node: Any) -> Iterator[Schema]:
    """At any depth, itself included."""
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from dicts_in(child)


def in_words(constraints: Schema) -> str:
    """Tells the model about constraints that only validation will enforce."""
    return f"Must satisfy {json.dumps(constraints, ensure_ascii=False)}" if constraints else ""


def type_of(value: Any) -> str:
    names = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
    return "null" if value is None else names.get(type(value), "object")


def types_of(schema: Schema) -> list[str]:
    """The types that a schema declares, or else that its keywords imply."""
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    implied = ("object", "array", "string", "number")
    return [name for name in implied if pick(schema, BY_TYPE[name])]


def modernised(schema: Schema) -> Schema:
    """Respells `const` as `enum`, and older drafts' tuples and bounds as draft 2020-12's."""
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
