"""The data of a plan. A plan names tools, but cannot hold code or grant permissions.

Each node is one agent's job. It reads and writes artifacts, which are named JSON values.
"""

from dataclasses import dataclass, field
from typing import Annotated

import pydantic

from cowo._public import public
from cowo._text import require_text

MAX_TEXT_CHARS = 100_000

# A name has no spaces, so it cannot clash with a task that cowo adds, such as "compile report".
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
    """Something that a node must be able to do, in plain words."""
    tools: list[Text] = field(default_factory=list)
    """The tools that the node gets for this need. If there are none, the need is unmet."""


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
        """The needs that have no tool, by the name of their node."""
        return {node.name: node.unmet for node in self.nodes if node.unmet}
