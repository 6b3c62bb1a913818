"""Placing the boxes of a graph's drawing in columns, from left to right.

Each box stands for a `Group`: one task, a block of many similar tasks drawn as small tiles, or a
junction where edges meet.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from cowo._views.shape import Group

TILE = 14
MOST_TILES = 1000
MARGIN = 10
BLOCK_HEADING = 30
NODE_WIDTH = 168
NODE_HEIGHT = 34
_COLUMN_GAP = 52
_ROW_GAP = 12
_JUNCTION = 8
# An edge gets an empty box, called a gap, in each column that it crosses. A large graph could need
# millions, so past this many the remaining edges are drawn directly.
_MOST_CROSSED = 20_000
_SWEEPS = 4


@dataclass(eq=False, slots=True)
class Box:
    width: float
    height: float
    x: float = 0
    y: float = 0

    @property
    def middle(self) -> float:
        return self.y + self.height / 2


@dataclass(frozen=True, slots=True)
class GraphLayout:
    boxes: dict[Group, Box]
    routes: list[list[Box]]
    """The boxes along each edge: its source, the gaps that it passes through, and its target."""
    width: float
    height: float


def tiles_across(count: int) -> int:
    return max((NODE_WIDTH - 2 * MARGIN) // TILE, math.ceil(math.sqrt(count * 0.8)))


def lay_out(groups: list[Group]) -> GraphLayout:
    boxes = {group: _box(group) for group in groups}
    edges = [(tail, head) for head in groups for tail in head.after]
    columns: dict[int, list[Box]] = defaultdict(list)
    for group, box in boxes.items():
        columns[group.depth].append(box)

    routes = []
    crossed = 0
    links: list[tuple[Box, Box]] = []
    for tail, head in sorted(edges, key=lambda edge: edge[1].depth - edge[0].depth):
        between = range(tail.depth + 1, head.depth)
        crossed += len(between)
        if crossed > _MOST_CROSSED:
            routes.append([boxes[tail], boxes[head]])
            continue
        gaps = [Box(0, 0) for _ in between]
        for depth, gap in zip(between, gaps, strict=True):
            columns[depth].append(gap)
        route = [boxes[tail], *gaps, boxes[head]]
        routes.append(route)
        links += itertools.pairwise(route)

    ordered = [columns[depth] for depth in sorted(columns)]
    _place_vertically(ordered, links)
    right = float(MARGIN - _COLUMN_GAP)
    for column in ordered:
        left = right + _COLUMN_GAP
        width = max(box.width for box in column)
        for box in column:
            box.width = box.width or width
            box.x = left + (width - box.width) / 2
        right = left + width

    everything = [box for column in columns.values() for box in column]
    top = min((box.y for box in everything), default=0)
    for box in everything:
        box.y += MARGIN - top
    bottom = max((box.y + box.height for box in everything), default=0)
    return GraphLayout(boxes, routes, max(0, right) + MARGIN, bottom + MARGIN)


def _box(group: Group) -> Box:
    if (count := min(len(group.tasks), MOST_TILES)) <= 1:
        return Box(NODE_WIDTH, NODE_HEIGHT) if count else Box(_JUNCTION, _JUNCTION)
    across = tiles_across(count)
    height = BLOCK_HEADING + math.ceil(count / across) * TILE + MARGIN
    return Box(max(NODE_WIDTH, across * TILE + 2 * MARGIN), height)


def _place_vertically(columns: list[list[Box]], links: list[tuple[Box, Box]]) -> None:
    """Sweep right and left, moving each box level with its neighbours, so that few edges cross."""
    before: dict[Box, list[Box]] = defaultdict(list)
    after: dict[Box, list[Box]] = defaultdict(list)
    for tail, head in links:
        before[head].append(tail)
        after[tail].append(head)
    rightwards = (columns, before)
    leftwards = (columns[::-1], after)
    for sweep, neighbours in [rightwards, leftwards] * _SWEEPS + [rightwards]:
        for column in sweep:
            for box in filter(neighbours.get, column):
                box.y = fmean([other.middle for other in neighbours[box]]) - box.height / 2
            _push_apart(column)


def _push_apart(column: list[Box]) -> None:
    """Separate the boxes of a column so that none overlap.

    Each box ends up halfway between where pushing only down and pushing only up would leave it.
    """
    column.sort(key=lambda box: box.middle)
    down = [box.y for box in column]
    up = [box.y for box in column]
    for row in range(1, len(column)):
        down[row] = max(down[row], down[row - 1] + column[row - 1].height + _ROW_GAP)
        up[-row - 1] = min(up[-row - 1], up[-row] - column[-row - 1].height - _ROW_GAP)
    for box, low, high in zip(column, down, up, strict=True):
        box.y = (low + high) / 2
