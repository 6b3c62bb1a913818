"""Finding the header of a grid of cells, from a CSV file or a sheet, and naming its columns.

An ambiguous file is refused, and the error names the option that settles the doubt.
"""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cowo._errors import InvalidArgument

Header = int | Literal[False] | None
"""The number of the header's line, False if there is no header, or None to find out."""
Unnamed = Literal["first", "last"]
"""The side of a row, start or end, that has the cells for which the header has no names."""

SAMPLE_ROWS = 500
MOSTLY = 0.8
MISSING = {"", "-", "?", "n/a", "na", "nan", "none", "null"}
_NUMBER = re.compile(r"[\W_]*\d[\W\d_]*(e[+-]?\d+)?", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d(\D.*)?")
_ADDRESS = re.compile(r"\S+(@|://)\S+")
_WORDS_IN_A_SENTENCE = 4


class TooManyCells(InvalidArgument):
    """A row has more cells than the header. The file may still parse under other quoting rules."""


@dataclass(frozen=True, slots=True)
class Line:
    """A row of the grid that is not empty."""

    number: int
    cells: Sequence[Any]
    follows_a_gap: bool

    @property
    def texts(self) -> list[str]:
        return list(map(_text, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next(n for n in range(len(self.cells), 0, -1) if _text(self.cells[n - 1]))

    @property
    def filled(self) -> int:
        return sum(map(bool, self.texts))

    @property
    def is_prose(self) -> bool:
        """True if a space follows each separator, as it follows the commas of a sentence."""
        return all(str(cell).startswith(" ") for cell in self.cells[1:])


@dataclass(frozen=True, slots=True)
class Layout:
    """A table's header line, its column names and its number of data rows."""

    header: Line
    """The header's line, or an empty line numbered 0 if the file has no header."""
    names: list[str]
    length: int

    def rows(self, lines: Iterable[Line], empty: object) -> Iterator[dict[str, Any]]:
        """Yield each line below the header as a dict. A short line is padded with `empty`."""
        for line in lines:
            if _is_data(line, self.header):
                cells = itertools.chain(line.cells, itertools.repeat(empty))
                yield dict(zip(self.names, cells, strict=False))


def filled_lines(grid: Iterable[tuple[int, Sequence[Any]]]) -> Iterator[Line]:
    """Leave out the empty rows of a numbered grid."""
    follows_a_gap = False
    for number, cells in grid:
        is_filled = any(map(_text, cells))
        if is_filled:
            yield Line(number, cells, follows_a_gap)
        follows_a_gap = not is_filled


def find_layout(lines: Iterator[Line], header: Header, unnamed: Unnamed | None) -> Layout:
    """Find the header, name the columns and count the rows.

    The whole grid is read, since a column's first value may be far down.
    """
    sample = list(itertools.islice(lines, SAMPLE_ROWS + (header or 0)))
    if not sample:
        raise InvalidArgument("it is empty")
    head = Line(0, [], False)
    data = sample
    titles: list[Line] = []
    if header is not False:
        titles, head, data = split_at_header(sample, header)
    if header is None:
        _refuse_a_doubtful_header(titles, head, data)

    names = ["", *head.texts] if unnamed == "first" else head.texts
    width = max((number for number, name in enumerate(names, 1) if name), default=0)
    length = 0
    for line in itertools.chain(data, lines):
        if _is_data(line, head):
            length += 1
        elif header is None and line.follows_a_gap:
            raise InvalidArgument(
                f"a second table seems to start on line {line.number}. Give each its own file, or "
                f"say --header {head.number} to take all that is under the first header as rows"
            )
        if len(line.cells) > width:
            width = max(width, line.extent)
        if width > len(names) and header is not False and unnamed != "last":
            raise TooManyCells(
                f"line {line.number} has more cells than the header on line {head.number}. Quote "
                "each cell that holds the separator, or name the file's quotes with --quote. If "
                "some columns have no name, say where they are: --unnamed last, or --unnamed first "
                "for row names"
            )
    return Layout(head, _distinct([*names, *[""] * width][:width]), length)


def split_at_header(sample: list[Line], header: int | None) -> tuple[list[Line], Line, list[Line]]:
    """Return the titles above the likeliest header, that header, and the lines below it."""
    if header is not None:
        at = next((n for n, line in enumerate(sample) if line.number == header), None)
        if at is None:
            raise InvalidArgument(f"--header: no row starts on line {header}")
    else:
        usual = max(2, statistics.median_high(line.extent for line in sample))
        # A title is narrower than the table, or is one cell in the middle of it.
        fits = (line.extent >= usual and (line.filled > 1 or usual == 2) for line in sample[:-1])
        at = next((n for n, fit in enumerate(fits) if fit), 0)
        if at and sample[at - 1].filled > 1 and looks_like(sample[at], sample[at + 1 :]) == "data":
            at -= 1  # The line above is the header, though it lacks some names.
    return sample[:at], sample[at], sample[at + 1 :]


def looks_like(line: Line, below: Sequence[Line]) -> Literal["names", "data"] | None:
    """Compare a line with the columns below it. Each cell has a vote, and a tie gives None.

    A word above a column of numbers is a name. A cell of the same shape as those below it, or
    one that comes again in its column, is data. Headers often hold years, and a survey's hold
    sentences and questions, so those count for less.
    """
    texts = line.texts
    others = (other.texts for other in below)
    columns = itertools.zip_longest(*(row for row in others if row != texts), fillvalue="")
    has_years = sum(bool(_YEAR.fullmatch(text)) for text in texts) > 1
    names = 0
    data = 0
    sentences = 0
    for text, column in zip(texts, columns, strict=False):
        if text.lower() in MISSING:
            continue
        if has_years and _YEAR.fullmatch(text) and _are_few(map(_YEAR.fullmatch, column)):
            continue
        shapes = Counter(_shape(cell) for cell in column if cell.lower() not in MISSING)
        usual = next((s for s, count in shapes.items() if count > MOSTLY * shapes.total()), "")
        if _shape(text) == usual == "sentence":
            is_a_question = text.endswith("?") and _are_few("?" in cell for cell in column)
            sentences += not is_a_question
        elif text in column or (usual and _shape(text) == usual):
            data += 1
        elif ("0" in usual or usual == "address") and _shape(text) not in shapes:
            names += 1
    lead_of_data = data - names if names else data + sentences
    if not lead_of_data:
        return None
    return "data" if lead_of_data > 0 else "names"


def _are_few(matches: Iterable[object]) -> bool:
    return statistics.fmean(map(bool, matches)) < 1 - MOSTLY


def _shape(text: str) -> str:
    """Return a pattern that similar cells share.

    A number, date or price gives "0", an email address or URL gives "address", and four or more
    words give "sentence". Other text gives "" unless it has digits: "T-17" gives "T-0".
    """
    if _NUMBER.fullmatch(text):
        return "0"
    if _ADDRESS.fullmatch(text):
        return "address"
    if len(text.split(maxsplit=_WORDS_IN_A_SENTENCE)) >= _WORDS_IN_A_SENTENCE:
        return "sentence"
    shape, numbers = re.subn(r"\d+", "0", text)
    return shape if numbers else ""


def _refuse_a_doubtful_header(titles: list[Line], head: Line, data: list[Line]) -> None:
    rival = None
    is_data = looks_like(head, data) == "data"
    if titles:
        if is_data or (not head.follows_a_gap and (titles[-1].filled > 1 or head.is_prose)):
            rival = titles[-1]
    elif is_data:
        raise InvalidArgument(
            f"line {head.number} looks like data. Say --no-header if it is, or "
            f"--header {head.number} if it names the columns"
        )
    if len(data) > 1 and _may_be_a_header(data[0], head, data[1:]):
        rival = data[0]
    if rival:
        first, second = sorted([head.number, rival.number])
        raise InvalidArgument(
            f"the header could be line {first} or {second}. Say which, as in --header {first}, "
            "or say --no-header"
        )


def _may_be_a_header(line: Line, head: Line, below: list[Line]) -> bool:
    """Return whether the line under `head` could be the real header, or a second one."""
    if look := looks_like(line, below):
        return look == "names" and len(below) > 1
    # A row of merged cells that group the columns has gaps, which the real header below it fills.
    # The first cell is ignored, since an unnamed index column leaves a gap there too.
    pairs = zip(head.texts[1:], line.texts[1:], strict=False)
    fills_a_gap = any(cell and not name for name, cell in pairs)
    is_double_spaced = all(other.follows_a_gap for other in below)
    return fills_a_gap or (line.follows_a_gap and not is_double_spaced)


def _is_data(line: Line, header: Line) -> bool:
    """Return True if the line is below the header and is not a copy of it.

    Files that were joined end to end repeat their header.
    """
    return line.number > header.number and (line.cells != header.cells or len(line.cells) == 1)


def _distinct(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()
