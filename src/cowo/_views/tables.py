"""Tables and lines for a terminal or a pipe."""

import sys
from collections.abc import Iterable, Sequence
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

Styled = tuple[str, str]
"""Text, and its style."""
Line = Sequence[Styled | str]


def console(stream: IO[str] | None = None) -> Console:
    """A console that reads no markup in strings, which often come from a model."""
    return Console(
        file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False
    )


def print_lines(lines: Iterable[Line], *, cropped: bool = False) -> None:
    """Each line is given in pieces. `cropped` cuts them to a terminal's width."""
    terminal = console(sys.stdout)
    for pieces in lines:
        if terminal.is_terminal:
            text = Text.assemble(*pieces)
            if cropped:
                text.truncate(terminal.width, overflow="ellipsis")
            terminal.print(text)
        else:  # Much faster than through rich.
            print("".join(map(_plain, pieces)))


def print_table(headings: Sequence[str], rows: Iterable[Line]) -> None:
    """Cells past the last heading continue its column. No id is cut, so all can be copied."""
    table = [[(heading, "dim") for heading in headings], *rows]
    widths = [max(cell_len(_plain(row[at])) for row in table) for at in range(len(headings) - 1)]

    def padded(row: Line) -> list[Styled | str]:
        pieces: list[Styled | str] = []
        for cell, width in zip(row, widths, strict=False):
            pieces += cell, " " * (width + 2 - cell_len(_plain(cell)))
        return [*pieces, *row[len(widths) :]]

    print_lines(map(padded, table), cropped=sum(widths) + 2 * len(widths) < console().width)


def _plain(piece: Styled | str) -> str:
    return piece if isinstance(piece, str) else piece[0]
