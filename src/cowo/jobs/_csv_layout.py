"""Finding a CSV file's separator and header, from its first lines."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from cowo._errors import InvalidArgument

SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel obeys such a first line.
_MOSTLY = 0.8


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    follows_a_gap: bool

    @property
    def extent(self) -> int:
        """Up to its last cell that is not empty."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int
    width: int


@dataclass(frozen=True)
class _Reading:
    separator: str
    above: list[_Row]
    header: _Row
    data: list[_Row]

    @property
    def is_regular(self) -> bool:
        """Whether the rows have as many cells as the header."""
        fits = [self.header.extent <= len(row.cells) <= len(self.header.cells) for row in self.data]
        return not fits or (fits[0] and sum(fits) >= _MOSTLY * len(fits))

    @property
    def merit(self) -> tuple[bool, int, int]:
        return self.is_regular, -self.header.line, self.header.extent


def find_layout(lines: list[str], separator: str | None, header: int | None) -> Layout:
    """`header` is a line's number, from 1."""
    if lines and (declared := _DECLARED.fullmatch(lines[0])):
        separator, lines = separator or declared[1], ["\n", *lines[1:]]
    readings = [
        reading
        for candidate in separator or SEPARATORS
        if (reading := _read(list(_rows(lines, candidate)), candidate, header))
    ]
    if not readings:
        raise InvalidArgument(f"line {header} is no header" if header else "it is empty")

    wide = [one for one in readings if one.header.extent > 1 and (one.is_regular or not one.above)]
    if wide:
        chosen = max(wide, key=lambda reading: reading.merit)
        if len(equal := [one.separator for one in wide if one.merit == chosen.merit]) > 1:
            options = " or ".join(map(repr, equal))
            raise InvalidArgument(f"its separator could be {options}. Say which with --separator")
    else:
        chosen = _one_column(readings)
    if header is None:
        _refuse_a_doubtful_header(chosen)
    width = max(row.extent for row in (chosen.header, *chosen.data))
    return Layout(chosen.separator, chosen.header.line, min(width, len(chosen.header.cells)))


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    reader, line, gap = csv.reader(lines, delimiter=separator), 1, False
    try:
        for cells in reader:
            if is_filled := any(map(str.strip, cells)):
                yield _Row(line, cells, gap)
            line, gap = reader.line_num + 1, not is_filled
    except csv.Error:  # The whole file is read next, and the fault is reported there.
        return


def _read(rows: list[_Row], separator: str, header: int | None) -> _Reading | None:
    if not rows:
        return None
    if header is not None:
        at = next((n for n, row in enumerate(rows) if row.line == header), None)
        return None if at is None else _Reading(separator, [], rows[at], rows[at + 1 :])
    # A title is narrower than the table.
    usual = max(2, statistics.median_high(row.extent for row in rows))
    at = next((n for n, row in enumerate(rows[:-1]) if row.extent >= usual), 0)
    return _Reading(separator, rows[:at], rows[at], rows[at + 1 :])


def _one_column(readings: list[_Reading]) -> _Reading:
    """Its commas need not be quoted, if the file's separator is another."""

    def is_unsplit(reading: _Reading) -> bool:
        return all(row.extent == 1 for row in (reading.header, *reading.data))

    chosen = next(filter(is_unsplit, readings), readings[0])
    if split := next((one for one in readings if one.above and _is_a_table(one)), None):
        return split
    rows = [*chosen.above, chosen.header, *chosen.data]
    first, *rest = [*itertools.dropwhile(lambda row: row.cells[0].startswith("# "), rows)] or rows
    return _Reading(chosen.separator, [], first, rest)


def _is_a_table(reading: _Reading) -> bool:
    """Below a title: nearly every row is split, though not all into as many cells."""
    rows = [reading.header, *reading.data]
    return sum(len(row.cells) > 1 for row in rows) >= _MOSTLY * len(rows)


def _refuse_a_doubtful_header(reading: _Reading) -> None:
    above, header, data = reading.above, reading.header, reading.data
    rival = None
    if above and not header.follows_a_gap:
        is_prose = all(cell.startswith(" ") for cell in header.cells[1:])
        rival = above[-1] if above[-1].filled > 1 or is_prose else None
    if data and header.extent == 1:  # A title and a gap, or a header and an empty row?
        is_double_spaced = len(data) > 1 and all(row.follows_a_gap for row in data)
        rival = data[0] if data[0].follows_a_gap and not is_double_spaced else rival
    elif data:  # Merged cells that group the columns leave gaps. So does an index, but only first.
        pairs = zip(header.cells[1:], data[0].cells[1:], strict=False)
        rival = (
            data[0] if any(below.strip() and not name.strip() for name, below in pairs) else rival
        )
    if rival:
        lines = " or ".join(map(str, sorted([header.line, rival.line])))
        raise InvalidArgument(f"the header could be line {lines}. Say which with --header")
