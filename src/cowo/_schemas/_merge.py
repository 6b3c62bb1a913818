"""Merging two JSON Schemas into one, since OpenAI's structured-output mode has no `allOf`."""

from typing import Any

from cowo._schemas._keywords import Schema, types_of


def merge(first: Schema, second: Schema) -> Schema:
    """Return a schema for the values that fit both schemas.

    The result may allow more than that. Validation against the original schema catches the rest.
    """
    merged = first | {keyword: value for keyword, value in second.items() if keyword not in first}
    for keyword in first.keys() & second.keys():
        merged[keyword] = _both(keyword, first[keyword], second[keyword])
    for closed in first, second:
        if closed.get("additionalProperties") is False and "patternProperties" not in closed:
            allowed = closed.get("properties", {})
            merged["properties"] = {
                name: schema if name in allowed else False
                for name, schema in merged.get("properties", {}).items()
            }
    return merged


def _both(keyword: str, first: Any, second: Any) -> Any:
    """Combine the two values of a keyword that both schemas have."""
    if first == second:
        return first
    match keyword:
        case "type":
            return _common_types(types_of({"type": first}), types_of({"type": second}))
        case "enum":
            return [member for member in first if member in second]
        case "required":
            return list(dict.fromkeys([*first, *second]))
        case "properties" | "patternProperties":
            shared = {name: _all_of(first[name], second[name]) for name in first if name in second}
            return first | second | shared
        case "items" | "additionalProperties" | "propertyNames":
            return _all_of(first, second)
        case "anyOf" | "oneOf":
            return [_all_of(left, right) for left in first for right in second]
        case "minimum" | "exclusiveMinimum" | "minLength" | "minItems" | "minProperties":
            return max(first, second)
        case "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties":
            return min(first, second)
    return first


def _all_of(first: Schema | bool, second: Schema | bool) -> Schema | bool:
    if first is False or second is False:
        return False
    # The list is kept flat and free of repeats. Otherwise it would grow for ever when two recursive
    # schemas are merged.
    parts = _parts(first)
    parts += [part for part in _parts(second) if part not in parts]
    return parts[0] if len(parts) == 1 else {"allOf": parts}


def _parts(schema: Schema | bool) -> list[Schema | bool]:
    if isinstance(schema, dict) and schema.keys() == {"allOf"}:
        return list(schema["allOf"])
    return [schema]


def _common_types(first: list[str], second: list[str]) -> list[str]:
    common = [name for name in first if name in second]
    if "number" not in common and all({"integer", "number"} & {*side} for side in (first, second)):
        common.append("integer")
    return list(dict.fromkeys(common))
