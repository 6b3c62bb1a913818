"""Where each group of tasks goes in a drawing that reads from left to right."""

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
NODE_WIDTH, NODE_HEIGHT = 168, 34
_COLUMN_GAP, _ROW_GAP = 52, 12
_JUNCTION = 8
# An edge gets a gap in each column that it crosses, which could run to millions of gaps.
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
class Layout:
    boxes: dict[Group, Box]
    routes: list[list[Box]]
    """For each edge, its two ends and the gaps that it passes through between them."""
    width: float
    height: float


def tiles_across(count: int) -> int:
    return max((NODE_WIDTH - 2 * MARGIN) // TILE, math.ceil(math.sqrt(count * 0.8)))


def lay_out(groups: list[Group]) -> Layout:
    boxes = {group: _box(group) for group in groups}
    edges = [(tail, head) for head in groups for tail in head.after]
    columns: dict[int, list[Box]] = defaultdict(list)
    for group, box in boxes.items():
        columns[group.depth].append(box)

    routes, crossed = [], 0
    links: list[tuple[Box, Box]] = []
    for tail, head in sorted(edges, key=lambda edge: edge[1].depth - edge[0].depth):
        between = range(tail.depth + 1, head.depth)
        if (crossed := crossed + len(between)) > _MOST_CROSSED:
            routes.append([boxes[tail], boxes[head]])
            continue
        gaps = [Box(0, 0) for _ in between]
        for depth, gap in zip(between, gaps, strict=True):
            columns[depth].append(gap)
        routes.append(route := [boxes[tail], *gaps, boxes[head]])
        links += itertools.pairwise(route)

    ordered = [columns[depth] for depth in sorted(columns)]
    _place_vertically(ordered, links)
    right = float(MARGIN - _COLUMN_GAP)
    for column in ordered:
        left, width = right + _COLUMN_GAP, max(box.width for box in column)
        for box in column:
            box.width = box.width or width
            box.x = left + (width - box.width) / 2
        right = left + width

    everything = [box for column in columns.values() for box in column]
    top = min((box.y for box in everything), default=0)
    for box in everything:
        box.y += MARGIN - top
    bottom = max((box.y + box.height for box in everything), default=0)
    return Layout(boxes, routes, max(0, right) + MARGIN, bottom + MARGIN)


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
    rightwards, leftwards = (columns, before), (columns[::-1], after)
    for sweep, neighbours in [rightwards, leftwards] * _SWEEPS + [rightwards]:
        for column in sweep:
            for box in filter(neighbours.get, column):
                box.y = fmean([other.middle for other in neighbours[box]]) - box.height / 2
            _push_apart(column)


def _push_apart(column: list[Box]) -> None:
    """Each box ends halfway between where pushing only down and pushing only up would leave it."""
    column.sort(key=lambda box: box.middle)
    down, up = [box.y for box in column], [box.y for box in column]
    for row in range(1, len(column)):
        down[row] = max(down[row], down[row - 1] + column[row - 1].height + _ROW_GAP)
        up[-row - 1] = min(up[-row - 1], up[-row] - column[-row - 1].height - _ROW_GAP)
    for box, low, high in zip(column, down, up, strict=True):
        box.y = (low + high) / 2
