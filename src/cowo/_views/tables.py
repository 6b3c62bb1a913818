"""Printing tables and styled lines to a terminal or a pipe."""

import sys
from collections.abc import Iterable, Sequence
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

Styled = tuple[str, str]
"""A piece of text and the name of its Rich style."""
Line = Sequence[Styled | str]


def console(stream: IO[str] | None = None) -> Console:
    """Return a console that ignores markup in strings, since they often come from a model."""
    return Console(
        file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False
    )


def print_lines(lines: Iterable[Line], *, cropped: bool = False) -> None:
    """Print lines that are given as pieces. With `cropped`, cut them to the terminal's width."""
    terminal = console(sys.stdout)
    for pieces in lines:
        if terminal.is_terminal:
            text = Text.assemble(*pieces)
            if cropped:
                text.truncate(terminal.width, overflow="ellipsis")
            terminal.print(text)
        else:  # A plain `print` is much faster than Rich, and a pipe needs no styles.
            print("".join(map(_plain, pieces)))


def print_table(headings: Sequence[str], rows: Iterable[Line]) -> None:
    """Print rows in aligned columns. Any cells past the last heading extend the last column.

    Only the last column is ever cropped, so that the ids in the others can be copied whole.
    """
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
