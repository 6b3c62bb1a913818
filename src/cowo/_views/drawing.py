"""Drawing a graph of tasks as SVG, for notebooks and for the HTML report.

A single task is drawn as a labelled node. A large group of similar tasks is drawn as a block, with
one small square tile for each task.
"""

import heapq
import html
import itertools
from collections.abc import Container, Iterator

from rich.text import Text

from cowo._events import Kind, State
from cowo._runs.board import TaskRecord
from cowo._views import words
from cowo._views.layout import BLOCK_HEADING, MARGIN, MOST_TILES, TILE, Box, lay_out, tiles_across
from cowo._views.shape import Group, Tasks, grouped

COLOURS: dict[State, tuple[str, str]] = {
    "done": ("#2f9e6e", "#e7f6ef"),
    "failed": ("#dc3d43", "#fdecec"),
    "cancelled": ("#a35bc9", "#f6edfb"),
    "skipped": ("#a8afba", "#f3f4f6"),
    "waiting": ("#d99100", "#fff5dc"),
    "running": ("#2b7fe0", "#e8f1fd"),
    "pending": ("#c3c9d2", "#ffffff"),
}
"""The two colours of each state: a strong one for outlines and tiles, and a pale fill."""
_CORNERS: dict[Kind, int] = {"agent": 9, "gate": 17}
_INK = "#1b2230"
_EDGE = "#aab2bf"
_LABEL_CELLS = 20
_MOST_GROUPS = 2000


def svg(tasks: Tasks, critical: Container[int] = ()) -> str:
    """Return the drawing, with the tasks whose ids are in `critical` highlighted."""
    if len(groups := grouped(tasks)) > _MOST_GROUPS:
        return (
            '<svg xmlns="http://www.w3.org/2000/svg" width="420" height="24" viewBox="0 0 420 24">'
            f'<text y="16">With {len(groups):,} boxes, the graph is too large to draw.</text></svg>'
        )
    layout = lay_out(groups)
    size = f'width="{layout.width:.0f}" height="{layout.height:.0f}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="group" aria-label="The graph" '
        f'viewBox="0 0 {layout.width:.0f} {layout.height:.0f}" font-size="12" fill="{_INK}" '
        'font-family="Inter, system-ui, sans-serif">',
        f'<path d="{" ".join(map(_route, layout.routes))}" fill="none" stroke="{_EDGE}" '
        'stroke-width="1.25"/>',
    ]
    for group, box in layout.boxes.items():
        if len(group.tasks) == 1:
            parts.append(_node(group.tasks[0], box, critical))
        elif group.tasks:
            parts += _block(group, box, critical)
        else:
            parts.append(f'<rect {_bounds(box)} rx="4" fill="{_EDGE}"/>')
    return "\n".join([*parts, "</svg>"])


def _route(route: list[Box]) -> str:
    """Return the SVG path of an edge: curves through the boxes of `route`, then an arrowhead."""
    steps = [f"M{route[0].x + route[0].width:.0f} {route[0].middle:.0f}"]
    for tail, head in itertools.pairwise(route):
        bend = (tail.x + tail.width + head.x) / 2
        y = f"{head.middle:.0f}"
        steps.append(f"C{bend:.0f} {tail.middle:.0f} {bend:.0f} {y} {head.x:.0f} {y}")
        steps.append("m-5 -3.5l5 3.5l-5 3.5" if head is route[-1] else f"h{head.width:.0f}")
    return "".join(steps)


def _node(task: TaskRecord, box: Box, critical: Container[int]) -> str:
    strong, tint = COLOURS[task.shown_state]
    sign = words.MARKS[task.shown_state][0]
    label = Text(words.line(task.name))
    label.truncate(_LABEL_CELLS, overflow="ellipsis")
    dashes = ' stroke-dasharray="4 3"' if task.kind in ("each", "merge") else ""
    baseline = f'y="{box.middle + 4:.0f}"'
    return (
        f'<g tabindex="0" {_attributes(task, critical)}>{_tooltip(task)}<rect {_bounds(box)} '
        f'rx="{_CORNERS.get(task.kind, 2)}" fill="{tint}" stroke="{strong}"{dashes}/>'
        f'<text x="{box.x + 11:.0f}" {baseline} fill="{strong}">{sign}</text>'
        f'<text x="{box.x + 27:.0f}" {baseline}>{_text(label.plain)}</text></g>'
    )


def _block(group: Group, box: Box, critical: Container[int]) -> Iterator[str]:
    tiles = group.tasks
    heading = words.counted(len(group.tasks), group.tasks[0].kind)
    if len(tiles) > MOST_TILES:
        tiles = heapq.nsmallest(MOST_TILES, tiles, key=words.urgency)
        heading += f", of which {MOST_TILES:,} are drawn, failures first"
    across = tiles_across(len(tiles))
    left = box.x + (box.width - across * TILE) / 2 + 1
    yield f'<rect {_bounds(box)} rx="9" fill="#ffffff" stroke="{_EDGE}"/>'
    yield (
        f'<text x="{box.x + MARGIN + 2:.0f}" y="{box.y + 20:.0f}" font-weight="600">'
        f"{heading}</text>"
    )
    for position, task in enumerate(tiles):
        row, column = divmod(position, across)
        tile = Box(TILE - 2, TILE - 2, left + column * TILE, box.y + BLOCK_HEADING + row * TILE)
        yield (
            f'<g {_attributes(task, critical)}>{_tooltip(task)}<rect {_bounds(tile)} rx="2.5" '
            f'fill="{COLOURS[task.shown_state][0]}"/>{_sign_on(tile, task.shown_state)}</g>'
        )


def _sign_on(tile: Box, state: State) -> str:
    """Mark a tile that is not done, so that its colour is not the only way to tell."""
    if state == "done":
        return ""
    return (
        f'<text x="{tile.x + tile.width / 2:.0f}" y="{tile.middle + 3.5:.1f}" font-size="10" '
        f'text-anchor="middle" fill="#ffffff">{words.MARKS[state][0]}</text>'
    )


def _attributes(task: TaskRecord, critical: Container[int]) -> str:
    highlight = ' class="critical"' if task.id in critical else ""
    return f'data-task="{task.id:d}"{highlight}'


def _tooltip(task: TaskRecord) -> str:
    about = f"{words.line(task.name)} ({task.kind}, {words.line(task.outcome or task.state)})"
    return f"<title>{_text(about)}</title>"


def _bounds(box: Box) -> str:
    return f'x="{box.x:.0f}" y="{box.y:.0f}" width="{box.width:.0f}" height="{box.height:.0f}"'


def _text(text: str) -> str:
    # XML forbids the characters U+FFFE and U+FFFF, even when escaped.
    return html.escape(text).translate({0xFFFE: "?", 0xFFFF: "?"})
