"""Reading labels that people gave: the truth to compare answers with, and examples to show."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cowo._errors import InvalidArgument
from cowo._text import MAX_PROMPT_CHARS, as_text, headline
from cowo.jobs._table.headers import MISSING
from cowo.jobs._table.reading import Row, Table, read_table

Fields = Mapping[str, Mapping[str, Any]]
"""The JSON Schema of each field of an answer, by its name."""

_SCALARS = {"boolean": bool, "integer": int, "number": float}
_adapter = functools.cache(TypeAdapter)


def truth_columns(pairs: Sequence[str], fields: Fields, table: Table) -> dict[str, str]:
    """Parse each `--truth FIELD=COLUMN` into a dict, and check that the cells fit the field."""
    columns = {}
    for pair in pairs:
        field, _, column = (part.strip() for part in pair.partition("="))
        if field not in fields or not column:
            raise InvalidArgument(
                f"--truth {pair!r} must be FIELD=COLUMN, with one of the fields {list(fields)}"
            )
        if field in columns:
            raise InvalidArgument(f"--truth is given twice for {field!r}")
        columns[field] = table.require_column(column, "--truth")
    labelled: set[str] = set()
    for number, row in enumerate(table if columns else (), 1):
        labels = labels_in(row, columns, fields, f"--truth: row {number} of {table.path}")
        labelled.update(field for field, label in labels.items() if label is not None)
    if empty := [column for field, column in columns.items() if field not in labelled]:
        raise InvalidArgument(f"--truth: the column {empty[0]!r} is empty")
    return columns


def read_examples(
    path: Path, sent: Sequence[str], fields: Fields, truth: Mapping[str, str]
) -> list[tuple[Row, Row]]:
    """Return each example's cells of the columns that are `sent`, with its answer."""
    try:
        table = read_table(path)
    except InvalidArgument as error:
        raise InvalidArgument(
            f"--examples: {error.message}\nThe options for reading apply to the main file only. "
            "Save the examples as JSON Lines, or as UTF-8 CSV with one header line"
        ) from None
    for name in sent:
        table.require_column(name, "--examples (--columns chooses what is sent)")
    columns = {
        field: table.require_column(
            field if field in table.columns else truth.get(field, field), "--examples"
        )
        for field in fields
    }
    examples = []
    size = 0
    for number, row in enumerate(table, 1):
        place = f"--examples: row {number} of {path}"
        answer = labels_in(row, columns, fields, place)
        for field, label in answer.items():
            if label is None and "anyOf" not in fields[field]:
                raise InvalidArgument(f"{place} has no {columns[field]!r}")
        examples.append(({name: row[name] for name in sent if name in row}, answer))
        size += len(as_text(examples[-1]))
        if size > MAX_PROMPT_CHARS:
            raise InvalidArgument(
                f"--examples: {path} has over {MAX_PROMPT_CHARS:,} characters, and every request "
                "would carry them; keep a few rows of each label"
            )
    return examples


def labels_in(row: Row, columns: Mapping[str, str], fields: Fields, place: str) -> Row:
    """Return the row's label for each field, in the field's type. None stands for no label."""
    labels = {}
    for field, column in columns.items():
        cell = row.get(column)
        text = "" if cell is None else as_text(cell).strip()
        try:
            labels[field] = _typed(cell, fields[field]) if text else None
        except ValueError as error:
            if text.lower() not in MISSING:
                raise InvalidArgument(
                    f"{place} has {headline(text)!r} under {column!r}, but {field!r} is {error}"
                ) from None
            labels[field] = None
    return labels


def _typed(cell: Any, schema: Mapping[str, Any]) -> Any:
    """Convert a cell to the schema's type, or raise a ValueError that says what was expected."""
    schema = schema.get("anyOf", [schema])[0]
    kind = schema.get("type", "")
    text = as_text(cell).strip()
    if kind == "array":
        try:
            parts = json.loads(text) if text.startswith("[") else re.split("[,;|]", text)
        except ValueError:
            raise ValueError('a list, such as ["a", "b"] or a, b') from None
        return [_typed(part, schema.get("items", {})) for part in parts]
    if choices := schema.get("enum"):
        alike = [choice for choice in choices if as_text(choice).casefold() == text.casefold()]
        if not alike:
            raise ValueError(f"one of {'|'.join(map(as_text, choices))}")
        return text if text in alike else alike[0]
    if kind not in _SCALARS:
        return text
    try:
        return _adapter(_SCALARS[kind]).validate_python(text.removesuffix(".0"))
    except ValueError:
        raise ValueError(f"of the type {_SCALARS[kind].__name__}") from None
