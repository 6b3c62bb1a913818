"""A file of rows, in any of the formats that `cowo map` reads."""

import codecs
import contextlib
import csv
import difflib
import itertools
import random
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, get_args

from cowo import _checks as checks
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._text import MAX_PROMPT_CHARS, first_few
from cowo.jobs._table.csv_layout import NO_SEPARATOR, Quote, find_dialect
from cowo.jobs._table.headers import Header, Unnamed, find_layout
from cowo.jobs._table.text_files import JSON_SHAPES, json_array_rows, json_lines_rows, text_lines
from cowo.jobs._table.typed_files import EXCEL_SUFFIXES, parquet_rows, sheet_lines

Row = dict[str, Any]
JSON_LINES_SUFFIXES = ".jsonl", ".ndjson"
PARQUET_SUFFIXES = ".parquet", ".pq"
_STARTS_LIKE_JSON = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "none": NO_SEPARATOR}
_ROWS_PER_READ = 256
_COLUMNS_NAMED = 20
_CHARS_PEEKED = 1024
_SAMPLE_SEED = 0


@dataclass(frozen=True)
class Table:
    """A file of rows that has been checked. Each `for` or `async for` reads it anew, as dicts."""

    path: Path
    columns: list[str]
    length: int
    _read: Callable[[], Iterator[Row]]
    _separator: str | None = None
    """The file's separator, or None if the file is not a CSV."""
    _needs_a_bom: bool = False
    """True if a CSV copy needs a byte-order mark for Excel to recognise it as UTF-8."""
    _picked: Sequence[int] | None = None
    """The sorted positions of a sample's rows in the file, or None for the whole table."""

    def __iter__(self) -> Iterator[Row]:
        if self._picked is None:
            return self._read()
        picked = set(self._picked)
        return (row for position, row in enumerate(self._read()) if position in picked)

    async def __aiter__(self) -> AsyncIterator[Row]:
        rows = iter(self)
        while some := await in_thread(lambda: list(itertools.islice(rows, _ROWS_PER_READ))):
            for row in some:
                yield row

    def require_column(self, name: str, option: str) -> str:
        """Return the name, or raise an error that names `option` and the likeliest columns."""
        if name not in self.columns:
            close = difflib.get_close_matches(name, self.columns, n=1, cutoff=0.7)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {self.described_columns}"
            raise InvalidArgument(f"{option}: {self.path} has no column {name!r}; {hint}")
        return name

    @property
    def described_columns(self) -> str:
        return ", ".join(first_few(list(map(repr, self.columns)), _COLUMNS_NAMED))

    def sample(self, size: int, among: Callable[[Row], bool] | None = None) -> Self:
        """Pick `size` of the rows that `among` accepts, at random, but the same ones each time."""
        checks.positive("--sample", size)
        positions = self._picked or range(self.length)
        if among:
            positions = list(itertools.compress(positions, map(among, self)))
        picked = random.Random(_SAMPLE_SEED).sample(positions, min(size, len(positions)))
        return replace(self, length=len(picked), _picked=sorted(picked))


def read_table(
    path: str | Path,
    *,
    separator: str | None = None,
    quote: Quote | None = None,
    header: Header = None,
    unnamed: Unnamed | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Table:
    """Open a CSV, JSON, Parquet or Excel file, and check all of it before anything is spent.

    The options are those of `cowo map`. `header` is a line's number, or False if there is none.
    """
    path = Path(path)
    separator = _NAMED_SEPARATORS.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InvalidArgument(f"--separator must be one character, tab or none, not {separator!r}")
    for name, value, choices in ("--quote", quote, Quote), ("--unnamed", unnamed, Unnamed):
        if value is not None:
            checks.one_of(*get_args(choices))(name, value)
    if header is not None and header is not False:
        checks.positive("--header", header)
    if not path.is_file():
        raise InvalidArgument(f"{str(path)!r} is not a file")
    suffix = path.suffix.lower()
    try:
        if suffix in PARQUET_SUFFIXES:
            table = _counted(path, lambda: parquet_rows(path))
        elif suffix in EXCEL_SUFFIXES:
            lines = sheet_lines(path, sheet)
            layout = find_layout(iter(lines), header, unnamed)
            table = Table(path, layout.names, layout.length, lambda: layout.rows(lines, None))
        elif start := _json_start(path, encoding):
            table = _read_json(path, encoding, is_array=start == "[")
        else:
            table = _read_csv(path, encoding, separator, quote, header, unnamed)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error.message}") from None
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    if not table.length:
        hint = ". If its one line is data, say --no-header" if table.columns else ""
        raise InvalidArgument(f"{path} has no rows{hint}")
    return table


def _read_csv(
    path: Path,
    encoding: str,
    separator: str | None,
    quote: Quote | None,
    header: Header,
    unnamed: Unnamed | None,
) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_PROMPT_CHARS))
    with contextlib.ExitStack() as trials:  # A trial reading may stop in the middle of the file.

        def read_anew() -> Iterator[str]:
            return trials.enter_context(contextlib.closing(text_lines(path, encoding)))

        dialect, layout = find_dialect(read_anew, separator, quote, header, unnamed)

    def read() -> Iterator[Row]:
        return layout.rows(dialect.lines(text_lines(path, encoding)), "")

    with path.open("rb") as file:
        needs_a_bom = file.read(3) == codecs.BOM_UTF8 or codecs.lookup(encoding).name != "utf-8"
    return Table(path, layout.names, layout.length, read, dialect.separator, needs_a_bom)


def _json_start(path: Path, encoding: str) -> str:
    """Return the first character of a JSON file, or "" for any other."""
    try:
        with path.open(encoding=encoding, errors="replace") as file:
            start = file.read(_CHARS_PEEKED).removeprefix("\ufeff")
    except (LookupError, UnicodeError):  # `text_lines` reports the problem later.
        return ""
    is_named_json = path.suffix.lower() in (*JSON_LINES_SUFFIXES, ".json")
    return (start.lstrip()[:1] or "{") if is_named_json or _STARTS_LIKE_JSON.match(start) else ""


def _read_json(path: Path, encoding: str, *, is_array: bool) -> Table:
    if is_array:  # The whole array may be on one line, so lines have no length limit.
        text = "".join(text_lines(path, encoding, longest=sys.maxsize - 1))
        return _counted(path, lambda: json_array_rows(text))

    def read() -> Iterator[Row]:
        with contextlib.closing(text_lines(path, encoding)) as lines:
            yield from json_lines_rows(lines)

    table = _counted(path, read)
    if table.length == 1 and path.suffix.lower() not in JSON_LINES_SUFFIXES:
        raise InvalidArgument(
            f"it holds one JSON object. If that is one row, name the file .jsonl. {JSON_SHAPES}"
        )
    return table


def _counted(path: Path, read: Callable[[], Iterator[Row]]) -> Table:
    columns: Row = {}
    length = 0
    for row in read():
        columns.update(row)
        length += 1
    return Table(path, list(columns), length, read)
