"""Reading the cells of a CSV file.

A dialect is a separator and a set of rules for quotes. `csv.Sniffer` chooses among the separators
that make a table of the first lines, and the file is refused if another fits as well. The rules for
quotes are then tried in order, and the first set under which the whole file parses is used.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cowo._errors import InvalidArgument
from cowo.jobs._table.headers import (
    MOSTLY,
    SAMPLE_ROWS,
    Header,
    Layout,
    Line,
    TooManyCells,
    Unnamed,
    filled_lines,
    find_layout,
    looks_like,
    split_at_header,
)

Quote = Literal["double", "single", "backslash", "none"]
ReadText = Callable[[], Iterator[str]]
"""A function that returns the file's lines of text, from the start each time."""

NO_SEPARATOR = "\x1f"
"""The separator for a file with one column.

This control character does not occur in text, so no line is split.
"""
_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel obeys such a first line.
# A table that was copied from a chat is between two Markdown fences.
_ABOVE_THE_TABLE = re.compile(rf"{_DECLARED.pattern}|```\w*", re.IGNORECASE)
_CLOSES_IN_MID_CELL = re.compile(r'".*"[^"]+')
_IN_SINGLE_QUOTES = re.compile("'.*'")
_ROWS_COMPARED = 20
_SNIFFED_LINES = 100
_SNIFFED_CHARS = 20_000
_QUOTING: dict[str, dict[str, Any]] = {
    "double": {},
    "double, after a space": {"skipinitialspace": True},
    "single": {"quotechar": "'"},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}


class _BadQuote(InvalidArgument):
    """The file breaks one set of rules for quotes, and may fit another."""


@dataclass(frozen=True, slots=True)
class _Fit:
    """A measure of how well one separator splits a file's first lines into a table."""

    is_exact: bool
    """True if all the lines, including the first, have the same number of cells."""
    is_regular: bool
    """True if most of the rows have as many cells as the header."""
    header_line: int
    width: int

    def is_as_good_as(self, other: "_Fit") -> bool:
        if self.header_line != other.header_line:
            return self.is_regular and self.header_line < other.header_line
        return (self.is_regular, self.width) >= (other.is_regular, other.width)


@dataclass(frozen=True, slots=True)
class Dialect:
    separator: str
    quote: str = "double"

    def lines(self, text: Iterable[str], *, strict: bool = True) -> Iterator[Line]:
        return filled_lines(self._numbered(text, strict))

    def _numbered(self, text: Iterable[str], strict: bool) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(text, delimiter=self.separator, strict=strict, **_QUOTING[self.quote])
        number = 1
        fence = None
        try:
            for cells in reader:
                if number == 1 and _ABOVE_THE_TABLE.fullmatch(first := self.separator.join(cells)):
                    fence = ["```"] if first.startswith("```") else None
                elif cells != fence:
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise _BadQuote(
                f"the row on line {number} has a quote that is not closed, or a cell that is too "
                f'long ({error}). Inside quotes, write a quote as "". If quotes are plain '
                'characters in this file, say --quote none; if it writes \\", --quote backslash'
            ) from None


def find_dialect(
    read: ReadText,
    separator: str | None,
    quote: Quote | None,
    header: Header,
    unnamed: Unnamed | None,
) -> tuple[Dialect, Layout]:
    """Detect the separator, quoting and header that are not given, and check every row."""
    sample = list(itertools.islice(read(), SAMPLE_ROWS + (header or 0)))
    if sample and (declared := _DECLARED.fullmatch(sample[0])):
        separator = separator or declared[1]
    separator, is_single_quoted = _sniff(sample, separator, quote or "double", header)
    if unnamed is None and header is not False and _has_row_names(sample, separator):
        unnamed = "first"
        header = header or 1
    if separator == NO_SEPARATOR and header is None:
        header = _line_after_comments(sample)

    def layout_in(dialect: Dialect) -> Layout:
        return find_layout(dialect.lines(read()), header, unnamed)

    if quote:
        return Dialect(separator, quote), layout_in(Dialect(separator, quote))
    # Backslashes are never guessed to be escapes, since those in a path would then be dropped.
    order = ["double", "double, after a space", "none"]
    if is_single_quoted:  # The sniffer mistakes apostrophes for quotes, so check its guess.
        lines = _first_lines(sample, Dialect(separator, "none"))[1:]
        quoted = sum(any(map(_IN_SINGLE_QUOTES.fullmatch, line.cells)) for line in lines)
        if quoted > MOSTLY * len(lines):
            order.insert(0, "single")
    misfits: dict[str, InvalidArgument] = {}
    for rules in order:
        dialect = Dialect(separator, rules)
        if rules == "none" and not _quotes_are_plain(dialect.lines(read()), separator):
            break
        try:
            layout = layout_in(dialect)
        except (_BadQuote, TooManyCells) as misfit:
            misfits[rules] = misfit
        else:
            _refuse_swallowed_rows(dialect, read, layout)
            return dialect, layout
    raise misfits["double"]


def _sniff(
    sample: list[str], separator: str | None, quote: str, header: Header
) -> tuple[str, bool]:
    """Return the separator, and whether cells seem to be in single quotes."""
    readings = {
        candidate: reading
        for candidate in separator or _SEPARATORS
        if (reading := _as_a_table(_first_lines(sample, Dialect(candidate, quote)), header))
    }
    if not readings:
        return separator or NO_SEPARATOR, False
    # A separator that gives every line the same number of cells beats any that does not.
    readings = {candidate: fit for candidate, fit in readings.items() if fit.is_exact} or readings

    text = "".join(itertools.islice(filter(str.strip, sample), _SNIFFED_LINES))[:_SNIFFED_CHARS]
    found = None
    with contextlib.suppress(csv.Error):
        found = csv.Sniffer().sniff(text, delimiters="".join(readings))
    chosen = found.delimiter if found else ""
    rivals = list(readings)
    if chosen in readings:
        rivals = [rival for rival, fit in readings.items() if fit.is_as_good_as(readings[chosen])]
    if len(rivals) > 1:
        options = " or ".join(map(repr, rivals))
        raise InvalidArgument(f"its separator could be {options}. Say which with --separator")
    if header is False and not (separator or readings[rivals[0]].is_regular):
        raise InvalidArgument(
            f"its lines have different numbers of {rivals[0]!r}. Say --separator {rivals[0]!r} if "
            "that separates the columns, or --separator none if each line is one text"
        )
    return rivals[0], bool(found and found.quotechar == "'")


def _first_lines(sample: list[str], dialect: Dialect) -> list[Line]:
    with contextlib.suppress(_BadQuote):  # The whole file is read next, and reports the fault.
        return list(dialect.lines(sample, strict=False))
    return []


def _as_a_table(lines: list[Line], header: Header) -> _Fit | None:
    """Return how well the lines make a table of several columns, or None if they make none."""
    if not lines or (header and all(line.number != header for line in lines)):
        return None
    titles, head, data = split_at_header(lines, lines[0].number if header is False else header)
    is_split = [len(line.cells) > 1 for line in data]
    # The last few lines may be notes under the table.
    while len(is_split) > max(1, len(data) / 2) and not is_split[-1]:
        is_split.pop()
    starts_unsplit = header is False or (bool(titles) and len(titles[0].cells) == 1)
    if len(head.cells) == 1 or (starts_unsplit and sum(is_split) < MOSTLY * len(is_split)):
        return None
    is_regular = sum(len(line.cells) == len(head.cells) for line in data) >= MOSTLY * len(data)
    is_exact = len({len(line.cells) for line in lines}) == 1
    return _Fit(is_exact, is_regular, head.number, head.extent)


def _has_row_names(sample: list[str], separator: str) -> bool:
    """Return whether R wrote the file: each row starts with a quoted name that has no header."""
    lines = _first_lines(sample, Dialect(separator))
    if len(lines) < 2 or lines[0].number > 1 or len(lines[0].cells) < 2:
        return False
    head, *data = lines
    return (
        all(sample[line.number - 1].startswith('"') for line in lines)
        and all(len(line.cells) == len(head.cells) + 1 for line in data)
        and any(line.texts[-1] for line in data)
        and len({line.cells[0] for line in data}) == len(data)
        and looks_like(data[0], data[1:]) != "names"
    )


def _line_after_comments(sample: list[str]) -> int | None:
    """Return the header's line in a file of one column that starts with comments."""
    if not sample or not sample[0].startswith("# "):
        return None
    uncommented = (n for n, text in enumerate(sample, 1) if text.strip() and text[:2] != "# ")
    return next(uncommented, None)


def _quotes_are_plain(lines: Iterable[Line], separator: str) -> bool:
    """Return True if the quotes in a file that failed to parse seem to be ordinary characters."""
    widths = set()
    # Tab-separated files often have no quoting. Other files need evidence, since an unclosed quote
    # may mean that the file was cut short.
    has_evidence = separator == "\t"
    for line in lines:
        widths.add(len(line.cells))
        for cell in line.cells if separator != "\t" else ():
            if cell.startswith('"') and cell.endswith('"'):
                return False
            has_evidence = has_evidence or bool(_CLOSES_IN_MID_CELL.fullmatch(cell))
    return has_evidence and len(widths) == 1


def _refuse_swallowed_rows(dialect: Dialect, read: ReadText, layout: Layout) -> None:
    """Refuse a file in which two stray quotes may have joined the rows between them into a cell."""
    if len(layout.names) == 1:
        return
    separator = dialect.separator
    usual: list[Line] = []
    doubtful: list[int] = []
    with_breaks = 0
    for line in dialect.lines(read()):
        text = separator.join(line.cells)
        if "\n" not in text and "\r" not in text:
            if line.number > layout.header.number and len(usual) < _ROWS_COMPARED:
                usual.append(line)
            continue
        with_breaks += 1
        parts = [part.split(separator) for part in re.split(r"[\r\n]+", text)]
        are_whole_rows = all(len(cells) == len(line.cells) for cells in parts)
        second = Line(line.number, parts[1], False)
        is_prose = second.is_prose and not line.is_prose
        if are_whole_rows and not is_prose and looks_like(second, [*usual, line]) != "names":
            doubtful.append(line.number)
    if len(doubtful) > with_breaks / 2:
        raise InvalidArgument(
            f"the quote on line {doubtful[0]} may start a cell of several lines, or be a plain "
            "character. Say --quote double for the first, or --quote none for the second"
        )
