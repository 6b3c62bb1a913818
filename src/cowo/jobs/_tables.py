"""Reading a CSV or JSON Lines file, one row at a time."""

import contextlib
import csv
import itertools
import json
import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import anyio.to_thread

from cowo._errors import InvalidArgument
from cowo._text import MAX_PROMPT_CHARS
from cowo.jobs._csv_layout import Layout, find_layout

JSON_SUFFIXES = ".jsonl", ".ndjson"
_SAMPLE_LINES = 500
_ROWS_PER_READ = 64


class JsonRow(dict[str, Any]):
    source: str
    """As it was written. Parsing would round a long decimal."""


@dataclass(frozen=True)
class Table:
    """A file of rows that has been checked. Each `for` or `async for` reads it anew, as dicts."""

    path: Path
    columns: list[str]
    length: int
    _encoding: str
    _layout: Layout | None
    """None for JSON Lines."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with _opened(self.path, self._encoding) as file:
            yield from _csv_rows(file, self._layout) if self._layout else _json_rows(file)

    async def __aiter__(self) -> AsyncIterator[dict[str, Any]]:
        rows = iter(self)
        while some := await anyio.to_thread.run_sync(list, itertools.islice(rows, _ROWS_PER_READ)):
            for row in some:
                yield row


def read_table(
    path: str | Path,
    *,
    separator: str | None = None,
    header: int | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Open a CSV or JSON Lines file, and read it through once, so that a fault costs nothing.

    A CSV's `separator`, and the number of its `header` line, are found if they are not given.
    """
    path, separator = Path(path), {"tab": "\t", "\\t": "\t"}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InvalidArgument(f"--separator must be one character, or tab, not {separator!r}")
    if not path.is_file():
        raise InvalidArgument(f"{str(path)!r} is not a file")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_PROMPT_CHARS))
    with _opened(path, encoding) as file:
        sample = list(itertools.islice(_lines(file), _SAMPLE_LINES + (header or 0)))
        begins_like_json = "".join(sample[:10]).lstrip().startswith('{"')
        is_json = path.suffix.lower() in (*JSON_SUFFIXES, ".json") or begins_like_json
        layout = None if is_json else find_layout(sample, separator, header)

    table, length = Table(path, [], 0, encoding, layout), 0
    columns: dict[str, Any] = {}
    for row in table:
        columns.update(row)
        length += 1
    if not length:
        raise InvalidArgument(f"{path} has no rows")
    return replace(table, columns=list(columns), length=length)


@contextlib.contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error.message}") from None
    except UnicodeError:
        raise InvalidArgument(
            f'{path} is not {encoding} text. Save it as "CSV UTF-8", or name its encoding, '
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError:
        raise InvalidArgument(f"--encoding: there is no text encoding {encoding!r}") from None
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {os.strerror(error.errno or 0)}") from None


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_PROMPT_CHARS + 1), ""), 1):
        if number == 1 and "\0" in line[:2]:
            raise UnicodeError  # UTF-16 with no byte-order mark decodes without an error.
        if len(line) > MAX_PROMPT_CHARS:
            raise InvalidArgument(f"line {number} has over {MAX_PROMPT_CHARS:,} characters")
        yield line.removeprefix("\ufeff") if number == 1 else line


def _csv_rows(file: TextIO, layout: Layout) -> Iterator[dict[str, Any]]:
    skipped, line = layout.header_line - 1, layout.header_line
    lines = itertools.islice(_lines(file), skipped, None)
    reader = csv.reader(lines, delimiter=layout.separator, strict=True)
    try:
        names = _distinct(next(reader)[: layout.width])
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells[layout.width :])):
                raise InvalidArgument(
                    f"line {line} has more cells than the header on line {layout.header_line}. "
                    f"Name every column, and quote a cell that holds {layout.separator!r}"
                )
            if any(map(str.strip, cells)):
                yield dict(itertools.zip_longest(names, cells[: layout.width], fillvalue=""))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidArgument(
            f"the row on line {line} has a quote that is not closed, or a cell that is too long "
            f'({error}). Inside quotes, write a quote as ""'
        ) from None


def _distinct(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip() or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def _json_rows(file: TextIO) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(_lines(file), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InvalidArgument(f"line {number} is not one JSON object: {reason}") from None
        if not isinstance(value, dict):
            raise InvalidArgument(f"line {number} is not one JSON object; put each on a line")
        row = JsonRow(value)
        row.source = line.strip()
        yield row
