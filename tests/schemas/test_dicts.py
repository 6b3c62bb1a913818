"""Schemas given as JSON Schema dicts."""

import copy
import json
import subprocess
import sys

import jsonschema
import pytest

from cowo._errors import InvalidArgument
from cowo._schemas import Mismatch, output_schema
from cowo.testing._schemas import invent, strict_violation

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(levels):
    return record(a=nested(levels - 1)) if levels else TEXT


def parse(schema, answer):
    return output_schema(schema).parse(json.dumps(answer))


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"type": "array"},
        {"type": "array", "items": False},
        {"type": ["string", "integer", "null"], "minLength": 9, "minimum": 3},
        {"properties": {"a": TEXT, "never": False}, "required": ["a", "undeclared"]},
        {"enum": [[1], {"a": 1}]},
        {"type": "string", "enum": [None, "a"]},
        {"const": 1.5},
        {"patternProperties": {"^x-": WHOLE}, "additionalProperties": False},
        {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": WHOLE, "minProperties": 2},
        record(a=TEXT) | {"additionalProperties": WHOLE},
        {"prefixItems": [TEXT], "items": WHOLE, "minItems": 3},
        DRAFT_7 | {"items": [TEXT, WHOLE], "additionalItems": False},
        DRAFT_4 | {"type": "number", "minimum": 1, "exclusiveMinimum": True},
        DRAFT_7 | record(a={"$ref": "#/definitions/a~1b"}) | {"definitions": {"a/b": TEXT}},
        record(a=WHOLE, b={"$ref": "#/properties/a", "minimum": 5, "description": "More."}),
        record(a={"$ref": "#name"}) | {"$defs": {"Name": TEXT | {"$anchor": "name"}}},
        record(children={"type": "array", "items": {"$ref": "#", "required": ["children"]}}),
        record(next={"type": ["object", "null"], "anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        {"allOf": [record(a=WHOLE), record(a={"minimum": 7}, b=TEXT)]},
        {
            "$ref": "#/$defs/Base",
            "properties": {"next": {"$ref": "#"}},
            "$defs": {"Base": {"properties": {"name": TEXT, "next": {"$ref": "#/$defs/Base"}}}},
        },
        {"allOf": [{"type": "number", "maximum": -0.5}, WHOLE]},
        {"oneOf": [record(kind={"const": "a"}), record(kind={"const": "b"}, size=WHOLE)]},
        {"type": "integer", "anyOf": [TEXT, {"minimum": 4}]},
        nested(10),
    ],
    ids=lambda schema: json.dumps(schema)[:70],
)
def test_openai_would_accept_it_and_an_invented_answer_parses(schema):
    before = copy.deepcopy(schema)
    converted = output_schema(schema)
    assert strict_violation(converted.strict) is None
    answer = invent(converted.strict)
    jsonschema.validate(answer, converted.strict)
    jsonschema.validate(converted.parse(json.dumps(answer)), schema)
    assert converted.original == schema == before


def test_null_stands_for_the_default_or_for_absence():
    properties = {
        "defaulted": {"type": "array", "items": TEXT, "default": ["a"]},
        "badly_defaulted": TEXT | {"default": 0},
        "optional": TEXT,
        "nullable": {"type": ["string", "null"], "default": "a"},
    }
    for _ in range(2):
        parsed = parse({"properties": properties}, dict.fromkeys(properties))
        assert parsed == {"defaulted": ["a"], "nullable": None}
        parsed["defaulted"].clear()


@pytest.mark.parametrize(
    ("field", "keyword", "wrong"),
    [
        ({"type": "array", "items": WHOLE, "uniqueItems": True}, "uniqueItems", [1, 1]),
        ({"type": "array", "items": WHOLE, "contains": {"const": 1}}, "contains", [2]),
        (TEXT | {"pattern": "^(?!x)"}, "pattern", "x"),
        (TEXT | {"not": {"const": "x"}}, "not", "x"),
        (WHOLE | {"if": {"minimum": 5}, "then": {"multipleOf": 5}}, "then", 6),
    ],
)
def test_an_unsupported_keyword_is_described_and_still_enforced(field, keyword, wrong):
    sent = output_schema(record(a=field)).strict["properties"]["a"]
    assert keyword not in sent
    assert keyword in sent["description"]
    with pytest.raises(Mismatch, match=r"^- a: "):
        parse(record(a=field), {"a": wrong})


def test_one_of_stays_exclusive():
    schema = {"oneOf": [WHOLE | {"minimum": 0}, WHOLE | {"maximum": 5}]}
    assert parse(schema, {"value": 9}) == 9
    with pytest.raises(Mismatch, match="valid under each"):
        parse(schema, {"value": 3})


@pytest.mark.parametrize("frames", range(8))
def test_running_out_of_stack_in_validation_is_a_mismatch(frames):
    def call_from_deeper(frames):
        return call_from_deeper(frames - 1) if frames else parse(schema, {"value": 1})

    schema = WHOLE | {"not": {"type": "integer", "$ref": "#"}}
    with pytest.raises(Mismatch, match="nested too deeply"):
        call_from_deeper(frames)


def test_formats_are_enforced():
    with pytest.raises(Mismatch, match=r"day: .*date"):
        parse(record(day=TEXT | {"format": "date"}), {"day": "tomorrow"})


def test_a_dict_changed_after_use_is_converted_again():
    schema = record(a=TEXT)
    first = output_schema(schema)
    schema["properties"]["a"] = WHOLE
    assert first.parse('{"a": "x"}') == {"a": "x"}
    assert parse(schema, {"a": 1}) == {"a": 1}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a={"type": "text"}), "'a'.*not valid JSON Schema"),
        (record(a={"pattern": "("}), "'a'.*not valid JSON Schema"),
        ({"name": str}, "not JSON"),
        ({"name": "string"}, "no JSON Schema keyword"),
        ({"maximum": float("inf")}, "not JSON"),
        (record(a={"$ref": "https://schemas.invalid/a"}), "'a'.*not in the schema"),
        (record(a={"not": {"$ref": "https://schemas.invalid/a"}}), "'a'.*not in the schema"),
        ({"$ref": "#/parts/A", "parts": {"A": record(a={"type": 1})}}, "'a'.*not valid JSON"),
        (record(a={"$ref": "#/$defs/Missing"}), "'a'.*not in the schema"),
        (record(a={"$ref": "#/properties/a"}), "'a'.*back to itself"),
        (record(a={"anyOf": [TEXT, {"$ref": "#/properties/a"}]}), "'a'.*back to itself"),
        (record(a=record(b=False)), r"'a\.b'.*no value"),
        (record(a={"allOf": [TEXT, WHOLE]}), "'a'.*no value"),
        (record(a={"const": "\ud800"}), "'a'.*surrogate"),
        (record(**{'a"b': TEXT}), "'a\"b'.*quote"),
        (nested(11), r"'a(\.a){9}'.*10 levels"),
        (nested(300), "nested too deeply"),
        (record(a=record(**{f"p{n}": True for n in range(2_501)})), r"'a\.p.*5,000 properties"),
        (record(a={"enum": list(range(1_001))}), "'a'.*1,000 enum values"),
        (record(a={"enum": [f"{n:060}" for n in range(251)]}), "'a'.*15,000 characters"),
        (record(a={"const": "x" * 120_001}), "'a'.*120,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_expressed_is_refused(schema, message):
    with pytest.raises(InvalidArgument, match=message):
        output_schema(schema)


def test_jsonschema_is_imported_only_for_dicts():
    script = "import sys, cowo._schemas as s; s.output_schema(int); print(sorted(sys.modules))"
    assert b"'jsonschema'" not in subprocess.check_output([sys.executable, "-c", script])


def test_a_default_is_left_out_where_it_would_break_the_answer():
    properties = {
        "page": TEXT | {"default": "index.html"},
        "scripts": {"type": "array", "items": TEXT, "default": ["main.js"]},
        "mode": TEXT | {"default": "fast"},
    }
    rule = {"dependentSchemas": {"page": {"not": {"required": ["scripts"]}}}}
    parse = output_schema({"type": "object", "properties": properties, **rule}).parse
    for answer, expected in [
        ({"page": None, "scripts": ["a.js"]}, {"scripts": ["a.js"]}),
        ({"page": "a.html", "scripts": None}, {"page": "a.html"}),
        ({}, {"page": "index.html"}),
    ]:
        assert parse(json.dumps(answer)) == expected | {"mode": "fast"}
    with pytest.raises(Mismatch, match="scripts"):
        parse('{"page": "a.html", "scripts": []}')
