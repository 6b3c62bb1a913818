"""Reading and writing Parquet and Excel files, whose cells have types.

The libraries come from the optional `cowo[tables]` extra.
"""

import contextlib
import datetime
import decimal
import importlib.util
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cowo._errors import InvalidArgument
from cowo._flows.map_items import with_nulls
from cowo._text import as_text, encodable
from cowo.jobs._table.headers import Line, filled_lines

EXCEL_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
MOST_EXCEL_ROWS = 1_048_575
MOST_EXCEL_COLUMNS = 16_384
LONGEST_EXCEL_CELL = 32_767
_EXACT_IN_EXCEL = 10**15
_FIRST_EXCEL_YEAR = 1901
"""Earlier dates are written as text.

Excel's calendar has a 29 February 1900, and readers disagree about the days before it.
"""
_ROWS_PER_READ = 1024
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InvalidArgument("Parquet and Excel files need an extra: install 'cowo[tables]'")


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    require_extra("pyarrow")
    import pyarrow
    import pyarrow.parquet

    with _reading("Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        names = file.schema_arrow.names
        if len(set(names)) < len(names):
            raise InvalidArgument("two of its columns have the same name; rename one")
        for batch in file.iter_batches(_ROWS_PER_READ):
            columns = (with_nulls(_in_microseconds(column).to_pylist()) for column in batch.columns)
            for cells in zip(*columns, strict=True):
                yield dict(zip(names, cells, strict=True))


def sheet_lines(path: Path, sheet: str | None) -> list[Line]:
    require_extra("python_calamine")
    from python_calamine import CalamineWorkbook

    with _reading("a spreadsheet"), CalamineWorkbook.from_path(path) as book:
        names = [name for name in book.sheet_names if sheet in (None, name)]
        if not names:
            raise InvalidArgument(f"--sheet: it has no sheet {sheet!r}, only {book.sheet_names}")
        has_merges = path.suffix.lower() != ".ods"  # Calamine cannot read merged cells in ODS.
        sheets = (book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names)
        filled = [worksheet for worksheet in sheets if worksheet.height]
        if len(filled) > 1:
            names = [worksheet.name for worksheet in filled]
            raise InvalidArgument(f"it has the sheets {names}. Say which with --sheet")
        if not filled:
            return []
        rows = filled[0].to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        merges = filled[0].merged_cell_ranges if has_merges else None
    grid = [list(map(_from_excel, row)) for row in rows]
    for (top, left), (bottom, right) in merges or ():
        # A cell that is merged down one column belongs to each of its rows.
        for row in grid[top + 1 : bottom + 1] if left == right < len(grid[0]) else ():
            row[left] = grid[top][left]
    return list(filled_lines(enumerate(grid, 1)))


def write_parquet(
    path: Path, own: Any, added: Mapping[str, list[Any]], schemas: Mapping[str, Any]
) -> None:
    """Write the Arrow table `own` with further columns, whose JSON Schemas give their types."""
    import pyarrow.parquet

    for name, cells in added.items():
        own = own.append_column(name, _array(cells, _arrow_type(schemas.get(name, {}))))
    pyarrow.parquet.write_table(own, path)


def parquet_part(path: Path, row_numbers: Sequence[int] | None) -> Any:
    """Return the given rows, or all rows, as an Arrow table, which keeps exact column types."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        whole = file.read()
    if row_numbers is None:
        return whole
    # `take` cannot handle every type of column.
    return pyarrow.concat_tables(whole.slice(number, 1) for number in row_numbers)


def arrow_table(columns: Mapping[str, list[Any]]) -> Any:
    import pyarrow

    return pyarrow.table({name: _array(cells, None) for name, cells in columns.items()})


def write_excel(path: Path, columns: Mapping[str, list[Any]]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        formats = {
            kind: book.add_format({"num_format": text}) for kind, text in _DATE_FORMATS.items()
        }
        sheet.set_column(0, len(columns) - 1, len(_DATE_FORMATS[datetime.datetime]))
        for row, cells in enumerate([list(columns), *zip(*columns.values(), strict=True)]):
            for column, cell in enumerate(map(for_excel, cells)):
                if isinstance(cell, str):  # `write` would take some texts for formulas or links.
                    sheet.write_string(row, column, cell)
                else:
                    sheet.write(row, column, cell, formats.get(type(cell)))


def for_excel(value: Any) -> Any:
    """Return the value itself if a cell can hold it exactly, and otherwise its text."""
    match value:
        case None | bool() | datetime.timedelta():
            return value
        case int() if abs(value) < _EXACT_IN_EXCEL:
            return value
        case float() if math.isfinite(value):
            return value
        case decimal.Decimal() if decimal.Decimal(f"{value:.15g}") == value:
            return value
        case datetime.date() | datetime.time() if not getattr(value, "tzinfo", None):
            if getattr(value, "year", _FIRST_EXCEL_YEAR) >= _FIRST_EXCEL_YEAR:
                return value
    return encodable(as_text(value))


@contextlib.contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except InvalidArgument:
        raise
    except Exception as error:  # Each library raises its own exception types.
        raise InvalidArgument(f"it cannot be read as {kind} ({error})") from None


def _in_microseconds(column: Any) -> Any:
    """Cast nanosecond timestamps to microseconds, the finest unit of Python's datetime."""
    import pyarrow

    if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
        return column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    return column


def _from_excel(cell: object) -> object:
    """Turn a whole float, as Excel stores integers, into an int, and an error such as #N/A into
    text.
    """
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT_IN_EXCEL:
        return int(cell)
    return getattr(cell, "value", cell)


def _array(cells: list[Any], kind: Any) -> Any:
    """Return the cells as an Arrow array. Mixed types, which Parquet cannot hold, become text."""
    import pyarrow

    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds == {datetime.date, datetime.datetime}:  # Arrow would drop the times of day.
        midnight = datetime.time()
        cells = [
            datetime.datetime.combine(cell, midnight) if type(cell) is datetime.date else cell
            for cell in cells
        ]
        kinds = {datetime.datetime}
    # Objects are left as JSON, since Arrow would give each the keys of all the others.
    if not any(map(_holds_objects, cells)) and (len(kinds) < 2 or kinds <= {int, float}):
        with contextlib.suppress(pyarrow.ArrowException, OverflowError, TypeError, UnicodeError):
            return pyarrow.array(cells, kind)
    return pyarrow.array([None if cell is None else encodable(as_text(cell)) for cell in cells])


def _holds_objects(cell: object) -> bool:
    return any(map(_holds_objects, cell)) if isinstance(cell, list) else isinstance(cell, dict)


def _arrow_type(schema: Mapping[str, Any]) -> Any:
    """Return the type for a field's JSON Schema, or None to let its values decide."""
    import pyarrow

    schema = schema.get("anyOf", [schema])[0]
    if schema.get("type") == "array" and (inner := _arrow_type(schema.get("items", {}))):
        return pyarrow.list_(inner)
    aliases = {"string": "string", "integer": "int64", "number": "float64", "boolean": "bool"}
    alias = aliases.get(schema.get("type", ""))
    return pyarrow.type_for_alias(alias) if alias else None
