"""Checking a JSON Schema against OpenAI's strict mode, and inventing an answer that fits it.

The scripted model uses both. No code is shared with cowo's own schema converter, so that tests can
use this module as an independent check of the converter.
"""

import contextlib
import importlib
import json
import math
import re
import string
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

Schema = dict[str, Any]

_ANYWHERE = {"type", "enum", "const", "anyOf", "description", "title", "default", "examples"}
_AT_ROOT = {"$defs", "definitions", "$schema", "$id"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS: dict[str, set[str]] = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "boolean": set(),
    "null": set(),
}
_STRICT_FORMATS = {
    "date-time": "2025-01-{n:02}T12:00:00Z",
    "date": "2025-01-{n:02}",
    "time": "12:{n:02}:00Z",
    "duration": "PT{n}M",
    "email": "user{n}@example.com",
    "hostname": "host{n}.example.com",
    "ipv4": "192.0.2.{n}",
    "ipv6": "2001:db8::{n}",
    "uuid": "00000000-0000-4000-8000-{n:012}",
}
_FORMATS = _STRICT_FORMATS | {
    "uri": "https://example.com/{n}",
    "uuid4": _STRICT_FORMATS["uuid"],
    "ipvanyaddress": _STRICT_FORMATS["ipv4"],
}
_DAYS_IN_EVERY_MONTH = 28


def strict_violation(schema: Any) -> str | None:
    """Return why OpenAI would refuse `schema` under `strict: true`, or None if it would not."""
    if not isinstance(schema, dict) or schema.get("type") != "object" or "anyOf" in schema:
        return "the root must have type 'object', and no anyOf"
    nodes = []
    for context, node in _subschemas(schema, ()):
        if complaint := next(_complaints(node, schema), None):
            return f"In context={context}, {complaint}"
        nodes.append(node)
    return next(_exceeded_limits(nodes, schema), None)


def _subschemas(node: Any, context: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield context, node
    for keyword in "properties", "$defs", "definitions":
        for name, child in node.get(keyword, {}).items():
            yield from _subschemas(child, (*context, keyword, name))
    for index, child in enumerate(node.get("anyOf", ())):
        yield from _subschemas(child, (*context, "anyOf", str(index)))
    if "items" in node:
        yield from _subschemas(node["items"], (*context, "items"))


def _complaints(node: Any, root: Schema) -> Iterator[str]:
    """Yield the rules that one subschema breaks.

    Callers must stop at the first, because each check assumes that the earlier ones passed.
    """
    if not isinstance(node, dict):
        yield "a schema must be an object"
    if "$ref" in node:
        if len(node) > 1:
            yield f"$ref cannot have keywords {sorted(node.keys() - {'$ref'})}"
        if _target(node["$ref"], root) is None:
            yield f"$ref {node['$ref']!r} is not a definition in this schema"
        return
    types = _types(node)
    if not types and not node.get("anyOf"):
        yield "schema must have a 'type' key"
    if not all(isinstance(name, str) and name in _KEYWORDS for name in types):
        yield f"{node['type']!r} is not a valid type"
    allowed = _ANYWHERE.union(
        *(_KEYWORDS[name] for name in types), _AT_ROOT if node is root else ()
    )
    for keyword in sorted(node.keys() - allowed):
        yield f"{keyword!r} is not permitted"
    for keyword in "properties", "$defs", "definitions", "required", "enum", "anyOf":
        expected = list if keyword in ("required", "enum", "anyOf") else dict
        if not isinstance(node.get(keyword, expected()), expected):
            yield f"{keyword!r} must be a {expected.__name__}"

    if "object" in types:
        if node.get("additionalProperties") is not False:
            yield "'additionalProperties' is required to be supplied and to be false"
        if odd := set(node.get("properties", ())) ^ set(map(str, node.get("required", ()))):
            yield f"'required' must list exactly the keys of 'properties', unlike {sorted(odd)}"
    if "array" in types and "items" not in node:
        yield "array schema missing items"
    if "format" in node and str(node["format"]) not in _STRICT_FORMATS:
        yield f"{node['format']!r} is not a valid format"
    if re.search(r"\(\?<?[=!]", str(node.get("pattern", ""))):
        yield "regex lookaround is not supported"
    for literal in [*node.get("properties", ()), *_literals(node)]:
        if isinstance(literal, dict | list):
            yield "enum and const values must be scalars"
        if found := re.search('["\n]', str(literal)):
            yield f"{found[0]!r} is not allowed in string literals"


def _exceeded_limits(nodes: list[Schema], root: Schema) -> Iterator[str]:
    properties = [name for node in nodes for name in node.get("properties", ())]
    definitions = [*root.get("$defs", ()), *root.get("definitions", ())]
    literals = [literal for node in nodes for literal in _literals(node)]
    enums = [node["enum"] for node in nodes if "enum" in node]
    if len(properties) > 5_000:
        yield "more than 5000 object properties"
    if sum(map(len, enums)) > 1_000:
        yield "more than 1000 enum values"
    if _characters([*properties, *definitions, *literals]) > 120_000:
        yield "more than 120000 characters of names, enum values and const values"
    if any(len(enum) > 250 and _characters(enum) > 15_000 for enum in enums):
        yield "more than 15000 characters in an enum of more than 250 values"
    if _levels(root) > 10:
        yield "more than 10 levels of nesting"


def _levels(root: Schema) -> int:
    """Return how deeply objects nest. A definition counts only where it is first reached."""
    seen = {"#"}

    def objects(node: Schema) -> Iterator[Schema]:
        if "$ref" in node and node["$ref"] not in seen:
            seen.add(node["$ref"])
            yield from objects(_target(node["$ref"], root) or {})
        if "object" in _types(node):
            yield node
        for child in [node["items"]] if "items" in node else node.get("anyOf", ()):
            yield from objects(child)

    count = 0
    level = [root]
    while level:
        members = [member for node in level for member in node.get("properties", {}).values()]
        count += 1
        level = [node for member in members for node in objects(member)]
    return count


def _characters(values: list[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))


def _types(node: Schema) -> list[Any]:
    declared = node.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def _literals(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else list(node.get("enum", ()))


def _target(ref: Any, root: Schema) -> Schema | None:
    match str(ref).split("/"):
        case ["#"]:
            return root
        case ["#", "$defs" | "definitions" as section, name] if isinstance(root.get(section), dict):
            target: Schema | None = root[section].get(name)
            return target
    return None


def invent(schema: Schema) -> Any:
    """Return a plausible instance of a strict schema. The same schema gives the same instance."""
    try:
        return _Inventor(schema).value(schema, "text", 0, ("#",))
    except _Endless:
        raise ValueError("the schema has no finite instance") from None


class _Endless(Exception):
    """The signal that a choice recurses into a definition whose value is still being invented."""


class _Inventor:
    """A builder of example values for one schema.

    In its methods, `variant` numbers the items of an array, so that the members of sets and the
    keys of maps differ. `trail` lists the references that were followed to reach the current node.
    """

    _REFERENCES_IN_FULL = 500
    """The number of references to follow before choosing the smallest arrays and union members."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._followed = 0

    def value(self, node: Schema, name: str, variant: int, trail: tuple[str, ...]) -> Any:
        if ref := node.get("$ref"):
            has_recursed = len(set(trail)) < len(trail)
            if ref in trail and (has_recursed or self._is_over_size):
                raise _Endless
            self._followed += 1
            return self.value(_target(ref, self._root) or {}, name, variant, (*trail, ref))
        node = _hints(node) | node
        if literals := _literals(node):
            return literals[variant % len(literals)]
        if "anyOf" in node:
            return self._first_that_ends(node["anyOf"], name, variant, trail)
        match _types(node):
            case ["object"]:
                members = node.get("properties", {}).items()
                return {key: self.value(member, key, variant, trail) for key, member in members}
            case ["array"]:
                return self._array(node, name, variant, trail)
            case ["string"] | []:
                return _text(node, name, variant)
            case ["integer" | "number"]:
                return _number(node, variant)
            case ["boolean"]:
                return variant % 2 == 0
            case ["null"]:
                return None
            case several:
                options = [node | {"type": type_name} for type_name in several]
                return self._first_that_ends(options, name, variant, trail)

    @property
    def _is_over_size(self) -> bool:
        return self._followed > self._REFERENCES_IN_FULL

    def _first_that_ends(
        self, options: list[Schema], name: str, variant: int, trail: tuple[str, ...]
    ) -> Any:
        null_first = self._is_over_size and any("$ref" in option for option in options)
        ordered = sorted(options, key=lambda option: (option.get("type") == "null") != null_first)
        for option in ordered:
            with contextlib.suppress(_Endless):
                return self.value(option, name, variant, trail)
        raise _Endless

    def _array(self, node: Schema, name: str, variant: int, trail: tuple[str, ...]) -> list[Any]:
        least = node.get("minItems", 0)
        length = least or min(0 if self._is_over_size else 1, node.get("maxItems", 1))
        try:
            item = node.get("items", {})
            return [self.value(item, name, variant + index, trail) for index in range(length)]
        except _Endless:
            if least:
                raise
            return []


def _hints(node: Schema) -> Schema:
    """Return the JSON constraints at the end of a description, which a real model would obey."""
    found = re.search(r"^Must satisfy (\{.*\})\Z", node.get("description", ""), re.MULTILINE)
    with contextlib.suppress(ValueError):
        return dict(json.loads(found[1])) if found else {}
    return {}


def _number(node: Schema, variant: int) -> int | float:
    bounds = {keyword: Fraction(str(node[keyword])) for keyword in _BOUNDS & node.keys()}
    if "multipleOf" in bounds:
        step = bounds["multipleOf"]
        steps = [Fraction(step.numerator), step]
    else:
        steps = [Fraction(1, 10**digits) for digits in range(20)]
    for step in steps[:1] if _types(node) == ["integer"] else steps:
        lowest, highest = _multiples_within(bounds, step)
        if lowest <= highest:
            start = max(lowest, min(1, highest))
            count = start + variant if start + variant <= highest else highest - variant
            number = int(max(count, lowest)) * step
            return int(number) if number.denominator == 1 else float(number)
    return float(bounds.get("minimum", 0))


def _multiples_within(bounds: dict[str, Fraction], step: Fraction) -> tuple[float, float]:
    lowest = -math.inf
    highest = math.inf
    if "minimum" in bounds:
        lowest = math.ceil(bounds["minimum"] / step)
    if "exclusiveMinimum" in bounds:
        lowest = max(lowest, math.floor(bounds["exclusiveMinimum"] / step) + 1)
    if "maximum" in bounds:
        highest = math.floor(bounds["maximum"] / step)
    if "exclusiveMaximum" in bounds:
        highest = min(highest, math.ceil(bounds["exclusiveMaximum"] / step) - 1)
    return lowest, highest


def _text(node: Schema, name: str, variant: int) -> str:
    if node.get("format") in _FORMATS:
        return _FORMATS[node["format"]].format(n=variant % _DAYS_IN_EVERY_MONTH + 1)
    shortest = node.get("minLength", 0)
    longest = node.get("maxLength", math.inf)
    if "pattern" in node:
        with contextlib.suppress(re.error):
            # The standard library's only regex parser is private, and has no type stubs.
            parsed = importlib.import_module("re._parser").parse(node["pattern"])
            for repeats in [*range(1, shortest + 2), 0]:
                sample = _matching(parsed, repeats, variant)
                for text in sample, sample.ljust(shortest, "x"), sample.rjust(shortest, "x"):
                    if shortest <= len(text) <= longest and re.search(node["pattern"], text):
                        return text
    text = f"{name} {variant + 1}".ljust(shortest, "x")
    return text if len(text) <= longest else text[len(text) - longest :]


def _matching(parsed: Any, repeats: int, variant: int) -> str:
    """Return sample text for a parsed regex.

    Anchors and lookarounds are ignored, so the caller must check that the text really matches.
    """
    text = ""
    for operation, argument in parsed:
        match str(operation):
            case "LITERAL":
                text += chr(argument)
            case "ANY" | "NOT_LITERAL" | "IN":
                members = argument if str(operation) == "IN" else [(operation, argument)]
                choices = _characters_in(members)
                text += choices[variant % len(choices)]
            case "BRANCH":
                text += _matching(argument[1][variant % len(argument[1])], repeats, variant)
            case "SUBPATTERN":
                text += _matching(argument[-1], repeats, variant)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, repeated = argument
                text += _matching(repeated, repeats, variant) * min(max(least, repeats), most)
    return text


def _characters_in(members: Any) -> str:
    """Return some of the characters that a parsed character class matches."""
    common = string.ascii_letters + string.digits + "_-. "
    categories = {"DIGIT": string.digits, "SPACE": " ", "WORD": common.removesuffix("-. ")}
    listed = ""
    negated = False
    for operation, argument in members:
        negated |= str(operation) in ("NEGATE", "NOT_LITERAL", "ANY")
        match str(operation):
            case "LITERAL" | "NOT_LITERAL":
                listed += chr(argument)
            case "RANGE":
                listed += "".join(map(chr, range(argument[0], argument[1] + 1)[:128]))
            case "CATEGORY":
                category = categories[str(argument).rpartition("_")[2]]
                inverted = "_NOT_" in str(argument)
                listed += "".join(char for char in common if (char in category) != inverted)
    return ("".join(char for char in common if char not in listed) if negated else listed) or "~"
