"""Rewriting a JSON Schema into the form that tool APIs take: an object root, and no `allOf`."""

from typing import Any

from cowo._backend import Json
from cowo._schemas._keywords import without
from cowo._schemas._merge import merge

_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_SCHEMAS = {
    *("anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "propertyNames"),
    *("items", "prefixItems", "contains", "unevaluatedItems", "unevaluatedProperties"),
}


def for_tools(schema: Json) -> Json:
    definitions = schema.get("$defs", {})

    def unfolded(part: Json) -> Json:
        """Return `part` with its own `$ref` and `allOf` merged in."""
        merged = without(part, "$ref", "allOf")
        referred = [definitions[part["$ref"].removeprefix("#/$defs/")]] if "$ref" in part else []
        for other in (*referred, *part.get("allOf", ())):
            if isinstance(other, dict):
                merged = merge(merged, unfolded(other))
        return merged

    def flat(part: Any) -> Any:
        """Return `part` with `allOf` removed at every depth."""
        if isinstance(part, list):
            return [flat(item) for item in part]
        if not isinstance(part, dict):
            return part
        match part:
            case {"allOf": [{"$ref": target} as only]} if len(only) == 1 and "$ref" not in part:
                # Keep the reference, since inlining a recursive schema would never end.
                part = {**without(part, "allOf"), "$ref": target}
            case {"allOf": _}:
                part = unfolded(part)
        return {keyword: within(keyword, value) for keyword, value in part.items()}

    def within(keyword: str, value: Any) -> Any:
        if keyword in _SCHEMAS_BY_NAME:
            return {name: flat(part) for name, part in value.items()}
        return flat(value) if keyword in _SCHEMAS else value

    return dict(flat(unfolded(schema)))
