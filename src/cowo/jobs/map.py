"""Add typed columns to a CSV, JSON, Parquet or Excel file.

cowo run map.py reviews.csv "How does the writer feel?" --field 'mood:good|bad' -o moods.csv
"""

from pathlib import Path
from typing import Annotated, Literal

import cyclopts
from cyclopts import Parameter

import cowo
from cowo.jobs import Labelling, answer_type, read_table

Repeated = Annotated[list[str] | None, Parameter(negative=())]


def main(
    file: Path,
    prompt: str,
    /,
    *,
    field: Annotated[list[str], Parameter(negative=())],
    output: Annotated[Path, Parameter(alias="-o")],
    columns: Repeated = None,
    examples: Path | None = None,
    sample: int | None = None,
    truth: Repeated = None,
    batch: int = 1,
    separator: str | None = None,
    quote: Literal["double", "single", "backslash", "none"] | None = None,
    header: int | None = None,
    no_header: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    unnamed: Literal["first", "last"] | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> None:
    """Ask one question about each row of a file, and add the answers as columns.

    Args:
        file: A CSV, TSV, JSON, JSON Lines, Parquet or Excel file.
        prompt: What to ask about each row.
        field: A new column, as NAME:TYPE. A type is str, int, float, bool, list[TYPE], or choices
            such as 'yes|no'. End it in ? to allow no value. May be repeated.
        output: The file to write: .csv, .tsv, .jsonl, .json, .parquet or .xlsx.
        columns: The only columns to send, as in text,title. The output keeps them all.
        examples: A file of labelled rows to show the model, with a column for each field.
        sample: Label this many random rows into NAME.sample.EXT, and say what all would cost.
        truth: A column of known labels, as FIELD=COLUMN. It is never sent, and the answers are
            compared with it. May be repeated.
        batch: Rows to a request. More is cheaper, but can be much less accurate: measure it with
            --sample and --truth.
        separator: The CSV's separator, if it cannot be found.
        quote: How the CSV quotes a cell, if that cannot be found.
        header: The number of the header's line, if it cannot be found.
        no_header: The first line is data.
        unnamed: Where the cells are that the header has no names for.
        encoding: The file's encoding.
        sheet: The sheet to read, if there are several.
    """
    if no_header and header is not None:
        raise cowo.InvalidArgument("give --header or --no-header, not both")
    schema = answer_type(field)
    table = read_table(
        file,
        separator=separator,
        quote=quote,
        header=False if no_header else header,
        unnamed=unnamed,
        encoding=encoding,
        sheet=sheet,
    )
    if sample is not None and 0 < sample < min(batch, table.length):
        raise cowo.InvalidArgument(f"--sample must be at least --batch, {batch}, to measure it")
    labelling = Labelling(
        table,
        schema,
        output,
        columns=columns or (),
        truth=truth or (),
        examples=examples,
        sample=sample,
    )

    async def add_columns() -> None:
        answers = cowo.map(
            labelling.with_examples(prompt),
            labelling.rows,
            schema=schema,
            batch=batch,
            same_batch=sample is not None,  # A sample is there to measure this batch size.
            return_exceptions=True,
        )
        async for answer in answers:
            await labelling.write(answer)

    with labelling.writing():
        cowo.run(add_columns())


if __name__ == "__main__":
    cyclopts.run(main)
