"""The default input and output types of a procedure, and the record of its execution."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model, field_validator

from cowo._public import public

T = TypeVar("T", covariant=True)

# The types are listed, because some MCP clients treat a schema with no type as a string.
_ANY_DATA = {"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "array", "items": {}}]}


class ProcedureInput(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data: Annotated[Any, WithJsonSchema(_ANY_DATA), Field(description="What to work on.")]
    objective: str | None = Field(None, description="What the procedure should achieve.")

    @field_validator("data")
    @classmethod
    def _has_content(cls, data: Any) -> Any:
        if data is None or (isinstance(data, str) and not data.strip()):
            raise ValueError("it is empty")
        return data


class ExecutedStep(BaseModel):
    model_config = ConfigDict(frozen=True)

    number: int
    instruction: str
    report: str
    """The model's answer to the step."""
    observed: bool = True
    """True if the step had a prompt of its own. Otherwise only the model says that it ran."""


class Verdict(BaseModel):
    analysis: str = Field(description="What the steps found, and why it leads to the decision.")
    decision: str
    confidence: float = Field(ge=0, le=1, description="In the decision, from 0 to 1.")
    details: dict[str, Any] = Field(default_factory=dict, description="Anything else of use.")


@public
class ProcedureResult(Verdict):
    """The result of a procedure that has no `output`."""

    executed_steps: list[ExecutedStep]


@public
@dataclass(frozen=True, slots=True)
class Execution(Generic[T]):
    """A procedure's output, with the record of how it came about."""

    output: T
    steps: tuple[ExecutedStep, ...]


@functools.cache
def verdict_with_reports(steps: int) -> type[BaseModel]:
    """Return the output type for a procedure whose steps all share one prompt.

    The step reports come first, so that the model writes them before it decides.
    """
    reports = Field(min_length=steps, max_length=steps, description="One for each step, in order.")
    fields: dict[str, Any] = {"step_reports": (list[str], reports)}
    fields |= {name: (field.annotation, field) for name, field in Verdict.model_fields.items()}
    return create_model("Verdict", **fields)
