"""The compiled result of a plan."""

from dataclasses import dataclass, field
from typing import Any

from cowo._events import State
from cowo._usage import Usage


@dataclass(frozen=True, slots=True)
class Section:
    heading: str
    text: str
    cites: list[str]
    """Keys of the solution's `artifacts`."""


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
    """On its quality, by its writer or its synthesizer."""
    conflicts: list[Conflict] = field(default_factory=list)
    versions: dict[str, Any] = field(default_factory=dict)
    """If it was synthesized, the body that each writer gave."""

    @property
    def remarks(self) -> list[str]:
        settled = (f"Conflict: {c.conflict} Resolution: {c.resolution}" for c in self.conflicts)
        return [*self.notes, *settled]


@dataclass(frozen=True, slots=True)
class NodeState:
    state: State
    error: str | None
    """Why it failed or, if it was skipped, the failure upstream."""
    reused: bool
    usage: Usage


@dataclass(frozen=True, slots=True)
class Metadata:
    goal: str
    complete: bool
    """Whether every node, and the report, finished. Only `partial=True` lets it be false."""
    unmet_needs: dict[str, list[str]]
    run_id: str
    models: list[str]
    usage: Usage
    """Of the whole run so far, with its planning and the attempts before a resume."""


@dataclass(frozen=True, slots=True, repr=False)
class Outcome:
    """A `Solution`, less its plan."""

    title: str
    summary: str
    sections: list[Section]
    recommendations: list[str]
    metadata: Metadata
    nodes: dict[str, NodeState]
    """The plan's nodes, the synthesizers and, if it failed, the report."""
    artifacts: dict[str, Artifact]
