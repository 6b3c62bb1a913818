"""Add typed columns to a CSV or JSON Lines file.

cowo run map.py reviews.csv "How does the writer feel?" --field 'mood:good|bad' -o moods.csv
"""

import sys
from pathlib import Path
from typing import Annotated

import cyclopts
from cyclopts import Parameter

import cowo
from cowo.jobs import TableWriter, answer_type, read_table


def main(
    file: Path,
    prompt: str,
    /,
    *,
    field: Annotated[list[str], Parameter(negative=())],
    output: Annotated[Path, Parameter(alias="-o")],
    batch: int = 1,
    separator: str | None = None,
    header: int | None = None,
    encoding: str = "utf-8",
) -> None:
    """Ask one question about each row of a file, and add the answers as columns.

    Args:
        file: A CSV or JSON Lines file.
        prompt: What to ask about each row.
        field: A new column, as NAME:TYPE. A type is str, int, float, bool, list[TYPE], or choices
            such as 'yes|no'. End it in ? to allow no value. May be repeated.
        output: The file to write: .csv, .tsv or .jsonl.
        batch: Rows to a request. More is cheaper, but rows can then sway each other.
        separator: The CSV's separator, if it cannot be found.
        header: The number of the header's line, if it cannot be found.
        encoding: The file's encoding.
    """
    schema = answer_type(field)
    table = read_table(file, separator=separator, header=header, encoding=encoding)
    writer = TableWriter(output, table, list(schema.model_json_schema()["properties"]))
    print(f"Read {table.length:,} rows, with the columns {table.columns}.", file=sys.stderr)

    async def add_columns() -> None:
        answers = cowo.map(prompt, writer.rows, schema=schema, batch=batch, return_exceptions=True)
        async for answer in answers:
            cells = answer if isinstance(answer, Exception) else answer.model_dump(by_alias=True)
            await writer.write(cells)

    with writer:
        cowo.run(add_columns())
    if writer.failed:
        raise cowo.WorkFailed(f"{writer.failed:,} of the rows failed, as marked in {output}")


if __name__ == "__main__":
    cyclopts.run(main)
