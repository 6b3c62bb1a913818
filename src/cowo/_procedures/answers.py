"""The schemas of the model's answers to a procedure's steps. Each lets the model report failure."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

from cowo._backend import Json
from cowo._errors import NoAnswer
from cowo._public import public

T = TypeVar("T")

_PLACE_OF_OUTPUT = "#/properties/output/anyOf/0"


@public
class StepFailed(NoAnswer):
    """The model said that it could not complete a step. A resumed run tries it afresh."""

    step: int | None = None
    """The number of the failed step, or None if several steps shared a single prompt."""
    report: str = ""
    """The model's account of what went wrong."""


class StepAnswer(BaseModel):
    report: str = Field(description="What you did and found or, if you could not do it, why.")
    completed: bool = Field(description="False if a step could not be carried out.")


class LastAnswer(StepAnswer, Generic[T]):
    output: T | None = Field(description="The procedure's result. Null if it was not completed.")


def last_schema(output: Any) -> Any:
    """Return the schema of the last answer, whose `output` field has this type or JSON Schema."""
    if not isinstance(output, Mapping):
        return LastAnswer[output]
    inner = _with_nested_refs(dict(output))
    outer = LastAnswer[Any].model_json_schema()
    outer |= {name: inner.pop(name) for name in ("$schema", "$id") if name in inner}
    outer["properties"]["output"]["anyOf"] = [inner, {"type": "null"}]
    return outer


def as_last_answer(answer: "Json | LastAnswer[Any]") -> LastAnswer[Any]:
    return LastAnswer[Any](**answer) if isinstance(answer, dict) else answer


def allows_none(output: Any) -> bool:
    from cowo._schemas import Mismatch, output_schema

    try:
        return output_schema(output).parse("null") is None
    except Mismatch:
        return False


def _with_nested_refs(node: Any) -> Any:
    """Return a copy of a schema whose local `$ref`s point to its place inside `LastAnswer`."""
    if isinstance(node, list | tuple):
        return list(map(_with_nested_refs, node))
    if not isinstance(node, dict):
        return node
    moved = {key: _with_nested_refs(value) for key, value in node.items()}
    if isinstance(ref := node.get("$ref"), str) and ref.partition("/")[0] == "#":
        moved["$ref"] = _PLACE_OF_OUTPUT + ref[1:]
    return moved
