"""Writing a table with further columns."""

import codecs
import csv
import io
import json
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TextIO

import anyio.to_thread

from cowo._errors import InvalidArgument
from cowo._masking import masked_json
from cowo._runtime.runtime import current_runtime
from cowo._text import printable
from cowo.jobs._tables import JSON_SUFFIXES, JsonRow, Table

# A spreadsheet that expects another separator begins a new cell after one, or after a line break.
_FORMULA = re.compile(r"""^(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20])|(?<=[,;\t\r\n])(?="?[=+\-@])""")
_REHEARSED_LINES = 4
_CHARS_PER_WRITE = 65_536


class _Rows:
    """With a length, from which a pilot knows how much is left."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.unanswered: deque[dict[str, Any]] = deque()

    def __len__(self) -> int:
        return self._table.length

    async def __aiter__(self) -> AsyncIterator[dict[str, Any]]:
        async for row in self._table:
            self.unanswered.append(row)
            yield row


class TableWriter:
    """Writes `table`'s rows with the new `columns` to `path`, as CSV or JSON Lines by its ending.

    Use it in a `with` block. The file appears only if the block ends without an error; until then
    the rows are in NAME.partial.EXT. A rehearsal writes no file.
    """

    def __init__(self, path: str | Path, table: Table, columns: Sequence[str]) -> None:
        self._path, self._table, self._columns = Path(path).resolve(), table, list(columns)
        self._partial = self._path.with_suffix(f".partial{self._path.suffix}")
        self._is_json = (suffix := Path(path).suffix.lower()) in JSON_SUFFIXES
        if not self._is_json and suffix not in (".csv", ".tsv"):
            raise InvalidArgument(f"--output must end in .csv, .tsv or .jsonl, not {str(path)!r}")
        if table.path.resolve() in (self._path, self._partial):
            raise InvalidArgument("--output would overwrite the input; give it another name")
        if self._path.is_dir() or not os.access(self._path.parent, os.W_OK):
            raise InvalidArgument(f"cannot write a file at {str(path)!r}")
        if taken := [name for name in columns if name in table.columns]:
            raise InvalidArgument(f"{table.path} already has a column {taken[0]!r}")

        self._separator = "\t" if suffix == ".tsv" else ","
        if table._layout and suffix == table.path.suffix.lower():
            self._separator = table._layout.separator
        self._rows = _Rows(table)
        self.failed = 0
        """How many rows were written with an error."""
        self._error_column = "error"
        while self._error_column in (*table.columns, *columns):
            self._error_column = f"cowo_{self._error_column}"

    def __enter__(self) -> Self:
        self._file: TextIO | None = None
        if not current_runtime().rehearsal:
            encoding = "utf-8-sig" if self._needs_a_bom() else "utf-8"
            self._file = self._partial.open("w", -1, encoding, "backslashreplace", newline="")
        self._pending = io.StringIO()
        self._csv = csv.writer(self._pending, delimiter=self._separator)
        if not self._is_json:
            names = [*self._table.columns, *self._columns, self._error_column]
            self._csv.writerow(names if self._table._layout else map(_cell, names))
        return self

    @property
    def rows(self) -> AsyncIterable[dict[str, Any]]:
        """The table's rows, to give to `cowo.map`. Each is kept until its answer is written."""
        return self._rows

    async def write(self, answer: Mapping[str, Any] | Exception) -> None:
        """Add the next row. With an error for its answer, the column `error` says why."""
        row = self._rows.unanswered.popleft()
        if isinstance(answer, Exception):
            self.failed += 1
            answer = {self._error_column: f"{type(answer).__name__}: {answer}"}
        added = {name: answer.get(name) for name in (*self._columns, self._error_column)}
        added = json.loads(masked_json(json.dumps(added)))
        if not self._is_json:
            own = [row.get(name) for name in self._table.columns]
            # Text in a JSON file was never meant as a formula, and a model may have written it.
            cells = own if self._table._layout else map(_cell, own)
            self._csv.writerow([*cells, *map(_cell, added.values())])
        elif isinstance(row, JsonRow) and row:
            self._pending.write(f"{row.source[:-1]}, {json.dumps(added, ensure_ascii=False)[1:]}\n")
        else:
            self._pending.write(json.dumps({**row, **added}, ensure_ascii=False) + "\n")
        if self._file and self._pending.tell() > _CHARS_PER_WRITE:
            text = self._pending.getvalue()
            self._pending.seek(0)
            self._pending.truncate()
            await anyio.to_thread.run_sync(self._file.write, text)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self._file:
            head = "\n".join(self._pending.getvalue().splitlines()[:_REHEARSED_LINES])
            print(printable(f"{self._path.name} would begin:\n{head}"), file=sys.stderr)
            return
        with self._file:
            self._file.write(self._pending.getvalue())
        if error is None:
            self._partial.replace(self._path)
        else:
            error.add_note(f"The rows so far are in {self._partial}")

    def _needs_a_bom(self) -> bool:
        """Excel takes a CSV without one for the system's own encoding."""
        with self._table.path.open("rb") as file:
            had_one = file.read(3) == codecs.BOM_UTF8
        was_utf8 = codecs.lookup(self._table._encoding).name == "utf-8"
        return not self._is_json and (had_one or not was_utf8)


def _cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if value is None:
        return ""
    if isinstance(value, int | float):
        return json.dumps(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub("'", text.replace("\0", ""))
