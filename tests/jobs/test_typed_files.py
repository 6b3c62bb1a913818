"""Parquet and Excel files, in and out."""

import asyncio
import datetime
import importlib.util
import json
import math
import zipfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import cowo
from cowo.jobs import TableWriter, answer_type, read_table

DAY = datetime.date(2026, 1, 3)
NOON = datetime.datetime(2026, 1, 3, 12, 30)
FIELDS = answer_type(["n:float?", "tags:list[a|b]"]).model_json_schema()["properties"]


def labelled(source, name, answer=None):
    async def write():
        async for _ in writer.rows:
            await writer.write(answer or {"n": None, "tags": []})

    with TableWriter(name, source, FIELDS) as writer:
        asyncio.run(write())
    return name


def workbook(**sheets):
    with xlsxwriter.Workbook("in.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, cells in enumerate(rows):
                sheet.write_row(number, 0, cells)
    return "in.xlsx"


def test_parquet_keeps_every_type_in_a_sample_too():
    own = pa.table(
        {
            "small": pa.array([1, None, 3], pa.int8()),
            "at": pa.array([1_000_000_001, None, 3], pa.timestamp("ns", "UTC")),
            "price": [Decimal("-1.50"), None, Decimal("2.00")],
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
            "score": [0.5, math.nan, 1.0],
        }
    )
    pq.write_table(own, "in.parquet")
    source = read_table("in.parquet")
    out = pq.read_table(labelled(source, "out.parquet"))
    assert out.schema.types == [*own.schema.types, pa.float64(), pa.list_(pa.string()), pa.string()]
    assert out.select(range(4)).equals(own.select(range(4)))
    sample = source.sample(2, lambda row: row["small"] is not None)
    assert pq.read_table(labelled(sample, "out.parquet"))["small"].to_pylist() == [1, 3]

    first, second, _ = Path(labelled(source, "out.jsonl")).read_text().splitlines()
    assert json.loads(first)["at"] == "1970-01-01T00:00:01Z" and json.loads(second)["score"] is None
    assert "1,1970-01-01T00:00:01Z,-1.50,a,0.5," in Path(labelled(source, "out.csv")).read_text()


def test_a_parquet_file_that_changes_during_the_run_gets_no_label_in_the_wrong_row():
    async def write():
        async for row in writer.rows:
            await writer.write({"new": row["text"]})

    pq.write_table(pa.table({"text": ["a", "b"]}), "in.parquet")
    with TableWriter("out.parquet", read_table("in.parquet"), ["new"]) as writer:
        asyncio.run(write())
        pq.write_table(pa.table({"text": ["b", "a"]}), "in.parquet")
    out = pq.read_table("out.parquet")
    assert out["text"].to_pylist() == out["new"].to_pylist() == ["a", "b"]


def test_columns_that_arrow_cannot_pick_from_or_store_are_written():
    pq.write_table(pa.table({"text": pa.array(["a", "b"], pa.string_view())}), "in.parquet")
    assert pq.read_table(labelled(read_table("in.parquet").sample(1), "out.parquet")).num_rows == 1
    Path("in.jsonl").write_text('{"empty": [{}], "unlike": [{"x": 1}, {"y": 2}]}')
    (row,) = pq.read_table(labelled(read_table("in.jsonl"), "out.parquet")).to_pylist()
    assert (row["empty"], row["unlike"]) == ("[{}]", '[{"x": 1}, {"y": 2}]')


def test_markup_and_the_first_days_of_1900_survive_in_a_sheet():
    # Older versions of the writing library copy such a text into the sheet's XML.
    markup = '<r><t>a</t></r></is></c><c r="F2"><f>1+1</f></c><c t="inlineStr"><is><r></r>'
    pq.write_table(pa.table({"a": [markup], "b": [datetime.datetime(1900, 1, 1, 5)]}), "in.parquet")
    (row,) = read_table(labelled(read_table("in.parquet"), "out.xlsx"))
    assert (row["a"], row["b"]) == (markup, "1900-01-01T05:00:00")


def test_a_sheet_keeps_its_types_and_no_text_becomes_a_formula():
    header = ["id", "zip", "when", "ok", "mixed"]
    cells = [[1, "007", DAY, True, 1.5], [2, None, NOON, False, "x"]]
    source = read_table(workbook(data=[["Sales"], [], header, *cells], empty=[]))
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    assert repr(list(source)) == repr(rows)

    out = labelled(source, "out.xlsx", {"n": -1.5, "tags": "=1+1"})
    added = {"n": -1.5, "tags": "=1+1", "error": None}
    assert repr(list(read_table(out))) == repr([row | added for row in rows])
    with zipfile.ZipFile(out) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")

    columns = pq.read_table(labelled(source, "out.parquet")).to_pydict()
    assert (columns["id"], columns["when"][1], columns["mixed"]) == ([1, 2], NOON, ["1.5", "x"])


def test_what_an_excel_cell_cannot_hold_is_text_or_refused():
    own = {"id": [2**60], "at": [NOON.replace(tzinfo=datetime.UTC)], "list": [[1]]}
    pq.write_table(pa.table(own), "in.parquet")
    source = read_table("in.parquet")
    (row,) = read_table(labelled(source, "out.xlsx", {"tags": "x" * 40_000}))
    assert list(row.values())[:3] == [str(2**60), "2026-01-03T12:30:00Z", "[1]"]
    assert "too long" in row["error"]

    Path("in.csv").write_text("text\n" + "x" * 40_000)
    with pytest.raises(cowo.InvalidArgument, match="than Excel can hold"):
        labelled(read_table("in.csv"), "out.xlsx")


def test_a_merged_cell_belongs_to_each_of_its_rows_and_an_error_keeps_its_text():
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["team", "note"])
        sheet.merge_range("A2:A3", "red")
        sheet.write_formula("B2", "=NA()", value="#N/A")
        sheet.write("B3", "x")
    assert [list(row.values()) for row in read_table("in.xlsx")] == [["red", "#N/A"], ["red", "x"]]


def test_one_of_several_sheets_must_be_named():
    path = workbook(one=[["a"], ["x"]], two=[["b"], ["y"]])
    with pytest.raises(cowo.InvalidArgument, match=r"'one', 'two'.*--sheet"):
        read_table(path)
    assert list(read_table(path, sheet="two")) == [{"b": "y"}]
    with pytest.raises(cowo.InvalidArgument, match="no sheet 'three'"):
        read_table(path, sheet="three")


@pytest.mark.parametrize("name", ["in.parquet", "in.xlsx"])
def test_a_damaged_file_and_a_missing_extra_are_named(name, monkeypatch):
    Path(name).write_text("a\n1\n")
    Path("in.csv").write_text("a\n1\n")
    with pytest.raises(cowo.InvalidArgument, match=f"{name}: it cannot be read as"):
        read_table(name)
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: None)
    with pytest.raises(cowo.InvalidArgument, match=r"cowo\[tables\]"):
        read_table(name)
    with pytest.raises(cowo.InvalidArgument, match=r"cowo\[tables\]"):
        TableWriter(name, read_table("in.csv"), ["new"])
