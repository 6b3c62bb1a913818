"""Writing a copy of a table with the model's answers as extra columns."""

import csv
import decimal
import io
import json
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TextIO

from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._masking import masked_json
from cowo._runtime.runtime import current_runtime
from cowo._text import as_text, plain, printable
from cowo.jobs._table import typed_files as typed
from cowo.jobs._table.csv_layout import NO_SEPARATOR
from cowo.jobs._table.reading import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES, Row, Table
from cowo.jobs._table.text_files import JsonRow

_CSV_SUFFIXES = ".csv", ".tsv"
_WRITING_MODULES = {".parquet": "pyarrow", ".xlsx": "xlsxwriter"}
_SUFFIXES = *_CSV_SUFFIXES, *JSON_LINES_SUFFIXES, ".json", *_WRITING_MODULES
# This matches wherever a spreadsheet could see a formula start. That includes the text after a
# separator or line break, where a spreadsheet that expects another separator starts a cell.
_FORMULA = re.compile(r"""^(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20])|(?<=[,;\t\r\n])(?="?[=+\-@])""")
_REHEARSED_LINES = 4
_CHARS_PER_WRITE = 65_536


class _Rows:
    """The rows to ask about. They have a length, so that progress and cost can be estimated."""

    def __init__(self, table: Table, item_of: Callable[[Row], Any]) -> None:
        self._table = table
        self._item_of = item_of
        self.unanswered: deque[Row] = deque()

    def __len__(self) -> int:
        return self._table.length

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for row in self._table:
            self.unanswered.append(row)
            yield self._item_of(row)


class TableWriter:
    """A writer of `table`'s rows with new `columns`, in the format that `path`'s ending names.

    Use it in a `with` block. The file appears only if the block ends without an error; until then
    the rows are in NAME.partial.EXT. A rehearsal writes no file.

    Args:
        path: The file to write.
        table: The rows.
        columns: The new columns' names, or their JSON Schemas by name, which give Parquet types.
        item_of: What to show the model of a row. By default, all of it.
    """

    def __init__(
        self,
        path: str | Path,
        table: Table,
        columns: Sequence[str] | Mapping[str, Any],
        item_of: Callable[[Row], Any] = lambda row: row,
    ) -> None:
        self.path = Path(path).resolve()
        """The output file.

        If every row failed, an existing file is kept, and this becomes NAME.partial.EXT.
        """
        self.failed = 0
        """The number of rows that were written with an error."""
        self._table = table
        self._suffix = Path(path).suffix.lower()
        self._partial = self.path.with_suffix(f".partial{self.path.suffix}")
        self._rows = _Rows(table, item_of)
        self._written = 0
        self._error_column = "error"
        while self._error_column in (*table.columns, *columns):
            self._error_column = f"cowo_{self._error_column}"
        self._added = [*columns, self._error_column]
        self._schemas = dict(columns) if isinstance(columns, Mapping) else {}
        self._schemas[self._error_column] = {"type": "string"}
        self._refuse_what_cannot_be_written(str(path))

    def __enter__(self) -> Self:
        self._is_rehearsal = current_runtime().rehearsal
        self._file: TextIO | None = None
        self._pending = io.StringIO()
        # Parquet and Excel files are written whole, at the end.
        self._kept: dict[str, list[Any]] = {}
        names = [*self._table.columns, *self._added]
        is_csv = self._suffix in _CSV_SUFFIXES
        self._own_parquet: Any = None
        is_from_parquet = self._table.path.suffix.lower() in PARQUET_SUFFIXES
        if self._suffix == ".parquet" and is_from_parquet and not self._is_rehearsal:
            # The input is read now. If it were replaced during the run and read at the end, the
            # answers would land on the wrong rows.
            self._own_parquet = typed.parquet_part(self._table.path, self._table._picked)
            self._kept = {name: [] for name in self._added}
        elif self._suffix in _WRITING_MODULES and not self._is_rehearsal:
            self._kept = {name: [] for name in names}
        elif not self._is_rehearsal:
            encoding = "utf-8-sig" if is_csv and self._table._needs_a_bom else "utf-8"
            self._file = self._partial.open("w", -1, encoding, "backslashreplace", newline="")
        self._csv = csv.writer(self._pending, delimiter=self._separator())
        if is_csv:
            self._csv.writerow(names if self._table._separator else map(_cell, names))
        elif self._suffix == ".json":
            self._pending.write("[\n")
        return self

    @property
    def rows(self) -> AsyncIterable[Any]:
        """The table's rows, to give to `cowo.map`. Each is kept until its answer is written."""
        return self._rows

    async def write(self, answer: Mapping[str, Any] | Exception) -> Row:
        """Add the next row, and return its own cells. The column `error` explains an exception."""
        row = self._rows.unanswered.popleft()
        if self._suffix == ".xlsx" and not isinstance(answer, Exception) and _overlong(answer):
            answer = InvalidArgument("the answer is too long for an Excel cell")
        if isinstance(answer, Exception):
            self.failed += 1
            answer = {self._error_column: f"{type(answer).__name__}: {answer}"}
        added = {name: answer.get(name) for name in self._added}
        self._add(row, json.loads(masked_json(json.dumps(added))))
        self._written += 1
        if self._file and self._pending.tell() > _CHARS_PER_WRITE:
            text = self._pending.getvalue()
            self._pending.seek(0)
            self._pending.truncate()
            await in_thread(self._file.write, text, join=True)
        return row

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._is_rehearsal:
            head = "\n".join(self._pending.getvalue().splitlines()[:_REHEARSED_LINES])
            print(printable(f"{self.path.name} would begin:\n{head}"), file=sys.stderr)
            return
        self._finish_partial()
        has_answers = self._written > self.failed
        if error and has_answers:
            error.add_note(f"The rows so far are in {self._partial}")
        elif error:
            self._partial.unlink()
        elif has_answers or not self.path.exists():
            self._partial.replace(self.path)
        else:
            self.path = self._partial

    def _refuse_what_cannot_be_written(self, shown: str) -> None:
        table = self._table
        if self._suffix not in _SUFFIXES:
            raise InvalidArgument(
                f"--output must end in .csv, .tsv, .jsonl, .json, .parquet or .xlsx, not {shown!r}"
            )
        if module := _WRITING_MODULES.get(self._suffix):
            typed.require_extra(module)
        if table.path.resolve() in (self.path, self._partial):
            raise InvalidArgument("--output would overwrite the input; give it another name")
        if self.path.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise InvalidArgument(f"cannot write a file at {shown!r}")
        if taken := [name for name in self._added if name in table.columns]:
            raise InvalidArgument(
                f"{table.path} already has a column {taken[0]!r}; give the --field another name"
            )
        if self._suffix == ".xlsx" and (
            table.length > typed.MOST_EXCEL_ROWS
            or len(table.columns) + len(self._added) > typed.MOST_EXCEL_COLUMNS
            or any(map(_overlong, table))
        ):
            raise InvalidArgument(
                f"{table.path} has more rows or columns, or a longer cell, than Excel can hold; "
                "choose another ending for --output"
            )

    def _separator(self) -> str:
        own = self._table._separator
        if own and own != NO_SEPARATOR and self._suffix == self._table.path.suffix.lower():
            return own
        return "\t" if self._suffix == ".tsv" else ","

    def _add(self, row: Row, added: Row) -> None:
        if self._kept:
            for name, cells in self._kept.items():
                cells.append(added[name] if name in added else row.get(name))
        elif self._suffix in _CSV_SUFFIXES:
            own = [row.get(name) for name in self._table.columns]
            # Cells from a CSV input are copied unchanged. Text from other formats was never meant
            # as a formula, and neither was a model's answer, so both are escaped.
            self._csv.writerow(
                [*(own if self._table._separator else map(_cell, own)), *map(_cell, added.values())]
            )
        elif self._suffix == ".json":
            comma = ",\n" if self._written else ""
            self._pending.write(comma + _as_json(row, added))
        else:
            self._pending.write(_as_json(row, added) + "\n")

    def _finish_partial(self) -> None:
        table = self._table
        if self._file:
            with self._file:
                ending = "\n]\n" if self._suffix == ".json" else ""
                self._file.write(self._pending.getvalue() + ending)
        elif self._suffix == ".xlsx":
            typed.write_excel(self._partial, self._kept)
        else:
            if self._own_parquet is not None:
                own = self._own_parquet.slice(0, self._written)
            else:
                own = typed.arrow_table({name: self._kept[name] for name in table.columns})
            added = {name: self._kept[name] for name in self._added}
            typed.write_parquet(self._partial, own, added, self._schemas)


def _overlong(cells: Mapping[str, Any]) -> bool:
    return any(len(as_text(cell)) > typed.LONGEST_EXCEL_CELL for cell in cells.values())


def _as_json(row: Row, added: Row) -> str:
    if isinstance(row, JsonRow) and row:
        return f"{row.source[:-1].rstrip()}, {json.dumps(added, ensure_ascii=False)[1:]}"
    return json.dumps(plain({**row, **added}, str), ensure_ascii=False)


def _cell(value: Any) -> str:
    """Return a CSV cell's text, with an apostrophe before anything that could run as a formula."""
    if value is None:
        return ""
    if isinstance(value, int | float | decimal.Decimal):
        return as_text(value)
    return _FORMULA.sub("'", as_text(value).replace("\0", ""))
