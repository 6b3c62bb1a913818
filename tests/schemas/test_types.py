"""Schemas given as Python types."""

import json
import os
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import jsonschema
import pytest
from pydantic import (
    UUID4,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    JsonValue,
    RootModel,
    TypeAdapter,
    create_model,
    field_validator,
)
from typing_extensions import TypedDict

from cowo._errors import InvalidArgument
from cowo._schemas import Mismatch, output_schema
from cowo._schemas._reading import Reader
from cowo.testing._schemas import invent, strict_violation


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Settings(BaseModel):
    """How to run."""

    retries: int = 3
    limit: int | None = 10
    tags: list[str] = Field(default_factory=lambda: ["new"])
    colour: Colour = Field(Colour.BLUE, description="Of the badge.")


class Cat(BaseModel):
    toys: list[str]
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    toys: dict[str, int]
    kind: Literal["dog", "puppy"] = "dog"


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Tree(BaseModel):
    weights: dict[int, float]
    children: list["Tree"] = []


class Sum(BaseModel):
    left: "Sum | Product | int"
    op: Literal["+"]


class Product(BaseModel):
    left: "Sum | Product | int"
    op: Literal["*"]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    colour: Colour
    pair: tuple[int, str]
    seen: set[int]
    counts: dict[int, int]


class Aliased(BaseModel):
    class_: str = Field(alias="class")
    either: int = Field(validation_alias=AliasChoices("one", "other"))
    deep: int = Field(validation_alias=AliasPath("a", 0))


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, int]
    name: str


class Empty(BaseModel):
    pass


@dataclass(frozen=True)
class Point:
    x: int
    y: int = 0


class Span(NamedTuple):
    start: int
    end: int = 0


class Options(TypedDict):
    name: str
    size: NotRequired[int]


def parse(annotation, answer):
    return output_schema(annotation).parse(json.dumps(answer))


def entries(*pairs):
    return {"entries": [{"key": key, "value": value} for key, value in pairs]}


@pytest.mark.parametrize(
    "annotation",
    [
        *(str, int, float, bool, None, bytes, Any, object, JsonValue, list, dict, tuple, set),
        *(date, datetime, time, timedelta, UUID, UUID4, Decimal, Path, HttpUrl),
        *(Colour, Level, Settings, Pet, Tree, Sum, Strict, Aliased, Open, Empty),
        *(Point, Span, Options, RootModel[list[Tree]], RootModel[dict[str, int]]),
        *(tuple[()], tuple[int, ...], frozenset[Point], deque[int]),
        *(Counter[int], OrderedDict[int, str], defaultdict[int, list[str]]),
        Literal["a", 1, True, None],
        Literal['say "hi"', "two\nlines"],
        dict[Colour, dict[UUID, Any]],
        dict[Annotated[str, Field(pattern=r"^[A-Z]{3}$")], int],
        Annotated[dict[str, int], Field(min_length=3)],
        Annotated[set[str], Field(min_length=3)],
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[str, Field(min_length=20, pattern=r"^\w+$")],
        Annotated[str, Field(pattern=r"(?i)^abc$")],
    ],
    ids=str,
)
def test_openai_would_accept_it_and_an_invented_answer_parses(annotation):
    schema = output_schema(annotation)
    assert strict_violation(schema.strict) is None
    answer = invent(schema.strict)
    jsonschema.validate(answer, schema.strict)
    schema.parse(json.dumps(answer))
    assert schema.original == TypeAdapter(annotation).json_schema()


def test_null_stands_for_the_default_unless_it_is_valid():
    answer = dict.fromkeys(["retries", "limit", "tags", "colour"])
    jsonschema.validate(answer, output_schema(Settings).strict)
    assert parse(Settings, answer) == Settings(limit=None)
    assert parse(Options, {"name": "a", "size": None}) == {"name": "a"}


def test_descriptions_reach_the_model():
    strict = output_schema(Settings).strict
    assert strict["description"] == "How to run."
    assert "Of the badge." in json.dumps(strict["properties"]["colour"])


def test_a_tag_with_a_default_cannot_be_null():
    definitions = output_schema(Pet).strict["$defs"]
    assert definitions["Cat"]["properties"]["kind"] == {"type": "string", "enum": ["cat"]}
    assert definitions["Dog"]["properties"]["kind"]["enum"] == ["dog", "puppy"]


@pytest.mark.parametrize(
    ("annotation", "encoded", "expected"),
    [
        (Pet, {"toys": entries(("ball", 2)), "kind": "dog"}, Dog(toys={"ball": 2})),
        (list[int] | dict[str, int], [], []),
        (list[int] | dict[str, int], entries(), {}),
        (list[int] | tuple[int, str], {"item_0": 1, "item_1": "a"}, (1, "a")),
        (str | dict[str, Any], entries(("a", {"json": "[1]"})), {"a": [1]}),
        (Any, "[1]", "[1]"),
        (Any, {"json": '{"json": "x"}'}, {"json": "x"}),
        (set[int], [2, 1, 2], {1, 2}),
    ],
)
def test_encodings_are_undone(annotation, encoded, expected):
    jsonschema.validate({"value": encoded}, output_schema(annotation).strict)
    assert parse(annotation, {"value": encoded}) == expected


@pytest.mark.parametrize(
    ("key_type", "written", "key"),
    [
        (int, 7, 7),
        (float, 0.5, 0.5),
        (bool, True, True),
        (date, "2025-01-02", date(2025, 1, 2)),
        (Colour, "red", Colour.RED),
        (Level, 2, Level.HIGH),
        (Literal[1, 2], 2, 2),
        (int | None, None, None),
        (int | str, 1, 1),
        (tuple[int, str], {"item_0": 1, "item_1": "a"}, (1, "a")),
        (frozenset[int], [1], frozenset([1])),
    ],
)
def test_keys_keep_their_type(key_type, written, key):
    answer = entries((written, "x"))
    jsonschema.validate(answer, output_schema(dict[key_type, str]).strict)
    [parsed] = parse(dict[key_type, str], answer)
    assert (parsed, type(parsed)) == (key, type(key))


def test_a_strict_model_takes_json_spellings():
    answer = {
        "day": "2025-01-02",
        "colour": "red",
        "pair": {"item_0": 1, "item_1": "a"},
        "seen": [1],
        "counts": entries((1, 2)),
    }
    assert parse(Strict, answer) == Strict(
        day=date(2025, 1, 2), colour=Colour.RED, pair=(1, "a"), seen={1}, counts={1: 2}
    )
    with pytest.raises(Mismatch, match=r"seen\[0\]"):
        parse(Strict, answer | {"seen": ["1"]})


def test_aliases():
    parsed = parse(Aliased, {"class": "a", "one": 1, "deep": 2})
    assert parsed.model_dump() == {"class_": "a", "either": 1, "deep": 2}


def test_typed_extras():
    answer = {"name": "a", "other_properties": entries(("size", 2))}
    assert parse(Open, answer) == Open(name="a", size=2)
    with pytest.raises(Mismatch, match="'name' appears twice"):
        parse(Open, {"name": "a", "other_properties": entries(("name", 2))})


def test_validators_run():
    class Even(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def is_even(cls, number):
            if number % 2:
                raise ValueError("must be even")
            return number

    with pytest.raises(Mismatch, match=r"number: .*must be even"):
        parse(Even, {"number": 1})


def test_a_deep_recursive_union_is_read_in_linear_time():
    answer = 1
    for _ in range(60):
        answer = {"left": answer, "op": "*"}
    reading = output_schema(Product)._root.read(answer, Reader())
    assert (reading.value, reading.distance) == (answer, 0)


def test_types_are_cached_but_equal_ones_are_kept_apart():
    assert output_schema(list[Tree]) is output_schema(list[Tree])
    assert output_schema(int | str).strict != output_schema(str | int).strict
    assert parse(Annotated[int, ["unhashable"]], {"value": 1}) == 1


def test_the_strict_form_is_the_same_in_every_process():
    script = """
import json, typing, pydantic
from cowo._schemas import output_schema
class Model(pydantic.BaseModel):
    tags: set[str] = {"a", "b", "c", "d"}
    rest: dict[typing.Literal["x", "y", "z"], tuple[int, typing.Any]]
parts = [{"properties": {name: {"type": ["string", "null"]}}, "required": [name]} for name in "abc"]
print(json.dumps([output_schema(Model).strict, output_schema({"allOf": parts}).strict]))
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(outputs) == 1


class Endless(BaseModel):
    next: "Endless"


class Unfinished(BaseModel):
    part: "Missing"  # noqa: F821


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (create_model("Job", hooks=list[Callable[[], None]]), r"'hooks\[\]'.*no JSON form"),
        (create_model("Job", kind=type[int]), "'kind'.*no JSON form"),
        (create_model("Job", grid=dict[Point, int]), "'grid'.*keys"),
        (Endless, "'next'.*contain itself"),
        (Unfinished, "not fully defined"),
        (subprocess.Popen, "Popen"),
        (Settings(), "not the value"),
        ("int", "not the value"),
        ([int], "not the value"),
    ],
)
def test_what_cannot_be_expressed_is_refused(annotation, message):
    with pytest.raises(InvalidArgument, match=message):
        output_schema(annotation)


def test_classes_that_an_answer_cannot_tell_apart_are_refused():
    def model(name, **fields):
        return create_model(name, **fields)

    reason, x, y = {"reason": (str, ...)}, {"x": (int, 1)}, {"y": (int, 2)}
    for first, later in [(reason, reason), (x, y), (reason, reason | y), (reason | y, reason)]:
        with pytest.raises(InvalidArgument, match="meant as B could come back as A"):
            output_schema(list[model("A", **first) | model("B", **later)])

    for later, answer in [
        (reason | {"kind": (Literal["b"], "b")}, {"reason": "r", "kind": "b"}),
        (reason | {"y": (int, ...)}, {"reason": "r", "y": 2}),
        ({"reason": (int, ...)}, {"reason": 1}),
    ]:
        assert type(parse(model("A", **reason) | model("B", **later), answer)).__name__ == "B"
