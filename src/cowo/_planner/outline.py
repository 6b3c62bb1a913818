"""The data of a plan. It names tools, and has no place for code or rights."""

from dataclasses import dataclass, field
from typing import Annotated

import pydantic

from cowo._public import public
from cowo._text import require_text

MAX_TEXT_CHARS = 100_000

# With no spaces, so that a node's name is never that of a task which cowo adds.
Name = Annotated[str, pydantic.Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Text = Annotated[
    str,
    pydantic.Field(max_length=MAX_TEXT_CHARS),
    pydantic.AfterValidator(lambda text: require_text("it", text)),
]
no_other_fields = pydantic.with_config(extra="forbid")


@public
@no_other_fields
@dataclass
class Need:
    need: Text
    """What a node must be able to do, in plain words."""
    tools: list[Text] = field(default_factory=list)
    """What it gets for that. With none, the need is unmet."""


@public
@no_other_fields
@dataclass(kw_only=True)
class PlanNode:
    name: Name
    instructions: Text
    reads: list[Name] = field(default_factory=list)
    writes: list[Name]
    needs: list[Need] = field(default_factory=list)

    @property
    def tools(self) -> list[str]:
        return sorted({tool for need in self.needs for tool in need.tools})

    @property
    def unmet(self) -> list[str]:
        return [need.need for need in self.needs if not need.tools]


@no_other_fields
@dataclass
class Outline:
    goal: Text
    nodes: list[PlanNode]
    results: list[Name]
    """The artifacts that the report is compiled from."""

    @property
    def unmet(self) -> dict[str, list[str]]:
        """By node, the needs that have no tool."""
        return {node.name: node.unmet for node in self.nodes if node.unmet}
