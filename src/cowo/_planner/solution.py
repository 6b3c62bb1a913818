"""The data of a solution, which is the result of running a plan.

A plan's nodes are agents that write artifacts, which are named JSON values. If several nodes write
the same artifact, a further agent, the synthesizer, merges their versions.
"""

from dataclasses import dataclass, field
from typing import Any

from cowo._events import State
from cowo._usage import Usage


@dataclass(frozen=True, slots=True)
class Section:
    heading: str
    text: str
    cites: list[str]
    """The names of the artifacts that the section is based on."""


@dataclass(frozen=True, slots=True)
class Conflict:
    conflict: str
    resolution: str


@dataclass(frozen=True, slots=True)
class Artifact:
    name: str
    body: Any
    writers: list[str]
    notes: list[str]
    """Remarks on the artifact's quality, by its writer or its synthesizer."""
    conflicts: list[Conflict] = field(default_factory=list)
    versions: dict[str, Any] = field(default_factory=dict)
    """The body that each writer gave, if the artifact was merged from several."""

    @property
    def remarks(self) -> list[str]:
        settled = (
            f"Conflict: {item.conflict} Resolution: {item.resolution}" for item in self.conflicts
        )
        return [*self.notes, *settled]


@dataclass(frozen=True, slots=True)
class NodeState:
    state: State
    error: str | None
    """The node's error or, if the node was skipped, the upstream failure that caused that."""
    reused: bool
    usage: Usage


@dataclass(frozen=True, slots=True)
class Metadata:
    goal: str
    complete: bool
    """True if every node and the report finished. It can be False only with `partial=True`."""
    unmet_needs: dict[str, list[str]]
    run_id: str
    models: list[str]
    usage: Usage
    """The usage of the whole run so far, including planning and work done before a resume."""


@dataclass(frozen=True, slots=True, repr=False)
class SolutionData:
    """All the fields of a `Solution` except its plan."""

    title: str
    summary: str
    sections: list[Section]
    recommendations: list[str]
    metadata: Metadata
    nodes: dict[str, NodeState]
    """The state of each node and each synthesizer, and of the report's task if that failed."""
    artifacts: dict[str, Artifact]
