"""A graph as diagram source."""

from collections.abc import Iterable, Sequence

from cowo._events import Kind
from cowo._text import headline, printable

_MERMAID_SHAPES: dict[Kind, tuple[str, str]] = {
    "agent": ("(", ")"),
    "step": ("[", "]"),
    "each": ("[[", "]]"),
    "merge": ("[\\", "/]"),
    "gate": ("{{", "}}"),
    "map": ("[[", "]]"),
    "land": ("[(", ")]"),
}
_DOT_SHAPES: dict[Kind, str] = {
    "agent": "shape=box style=rounded",
    "step": "shape=box",
    "each": "shape=box3d",
    "merge": "shape=invtrapezium",
    "gate": "shape=hexagon",
    "map": "shape=box3d",
    "land": "shape=cylinder",
}


def mermaid(nodes: Sequence[tuple[str, Kind]], edges: Iterable[tuple[int, int, bool]]) -> str:
    """Edges join nodes by position, and are dotted where no result is passed."""
    lines = ["flowchart LR"]
    for position, (name, kind) in enumerate(nodes):
        left, right = _MERMAID_SHAPES[kind]
        lines.append(f'    n{position}{left}"{_mermaid_text(name)}"{right}')
    lines += [f"    n{tail} {'-->' if passes else '-.->'} n{head}" for tail, head, passes in edges]
    return "\n".join(lines)


def _mermaid_text(text: str) -> str:
    return "".join(
        char if char.isalnum() or char in " .,/-" else f"#{ord(char)};"
        for char in " ".join(text.split())
    )


def dot(nodes: Sequence[tuple[str, Kind]], edges: Iterable[tuple[int, int, bool]]) -> str:
    """The same, for Graphviz."""
    lines = ["digraph cowo {", "    rankdir=LR"]
    for position, (name, kind) in enumerate(nodes):
        lines.append(f'    n{position} [label="{_dot_text(name)}" {_DOT_SHAPES[kind]}]')
    lines += [f"    n{a} -> n{b}{'' if passes else ' [style=dotted]'}" for a, b, passes in edges]
    return "\n".join([*lines, "}"])


def _dot_text(text: str) -> str:
    # Graphviz reads entities and backslashes in a label, and refuses one of 16 kB.
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
    return printable(headline(" ".join(text.split()), 200)).translate(str.maketrans(escapes))
