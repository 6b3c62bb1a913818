"""Writing a graph of tasks as Mermaid or Graphviz DOT source."""

from collections.abc import Iterable, Sequence

from cowo._events import Kind
from cowo._views import words

_SHAPES: dict[Kind, tuple[str, str]] = {
    "agent": ("(%s)", "shape=box style=rounded"),
    "step": ("[%s]", "shape=box"),
    "each": ("[[%s]]", "shape=box3d"),
    "merge": ("[\\%s/]", "shape=invtrapezium"),
    "gate": ("{{%s}}", "shape=hexagon"),
    "map": ("[[%s]]", "shape=box3d"),
    "land": ("[(%s)]", "shape=cylinder"),
}
"""The shape of each kind of task: its brackets in Mermaid, and its attributes in DOT."""


def mermaid(nodes: Sequence[tuple[str, Kind]], edges: Iterable[tuple[int, int, bool]]) -> str:
    """Return a graph as a Mermaid flowchart.

    Each edge holds two indexes into `nodes`, and whether a result is passed along the edge. An edge
    that passes no result is dotted.
    """
    lines = ["flowchart LR"]
    for position, (name, kind) in enumerate(nodes):
        lines.append(f"    n{position}" + _SHAPES[kind][0] % f'"{_mermaid_text(name)}"')
    lines += [f"    n{tail} {'-->' if passes else '-.->'} n{head}" for tail, head, passes in edges]
    return "\n".join(lines)


def _mermaid_text(text: str) -> str:
    return "".join(
        char if char.isalnum() or char in " .,/-" else f"#{ord(char)};"
        for char in " ".join(text.split())
    )


def dot(nodes: Sequence[tuple[str, Kind]], edges: Iterable[tuple[int, int, bool]]) -> str:
    """Return a graph as Graphviz DOT source. The arguments are the same as for `mermaid`."""
    lines = ["digraph cowo {", "    rankdir=LR"]
    for position, (name, kind) in enumerate(nodes):
        lines.append(f'    n{position} [label="{_dot_text(name)}" {_SHAPES[kind][1]}]')
    lines += [f"    n{a} -> n{b}{'' if passes else ' [style=dotted]'}" for a, b, passes in edges]
    return "\n".join([*lines, "}"])


def _dot_text(text: str) -> str:
    # Graphviz interprets entities and backslashes in a label, and rejects a label of 16 kB.
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
    return words.line(text).translate(str.maketrans(escapes))
