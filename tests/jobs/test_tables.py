import asyncio
import csv
import io
import json
import tracemalloc
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import cowo
from cowo.jobs import TableWriter, answer_type, read_table

CELLS = [["id", "text", "price"], ["1", "Good, really", "1,5"], ["2", 'Said "no";\nleft', "2,5"]]
ROWS = [dict(zip(CELLS[0], cells, strict=True)) for cells in CELLS[1:]]


def saved(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def table(content, name="in.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(name, **options)


def written(source, answers, name="out.csv"):
    async def write():
        left = iter(answers)
        async for _ in writer.rows:
            answer = next(left)
            await writer.write(answer if isinstance(answer, Exception) else {"new": answer})

    with TableWriter(name, source, ["new"]) as writer:
        asyncio.run(write())
    return Path(name).read_bytes().decode()


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "rows",
    [
        CELLS,
        [["Sales"], *CELLS],
        [["Sales, 2024; north", "", ""], ["", "", ""], *CELLS],
        [["Sales"], ["Exported", "today"], [], *CELLS],
        [[], CELLS[0], [], CELLS[1], ["", "", ""], [" "], CELLS[2], [], []],
        [[*cells, "", ""] for cells in CELLS],
    ],
    ids=["plain", "title", "padded title", "notes", "empty rows", "empty columns"],
)
def test_a_csv_as_spreadsheets_save_it(rows, separator):
    assert list(table(saved(rows, separator, lineterminator="\n"))) == ROWS
    assert list(table("\ufeff" + saved(rows, separator, quoting=csv.QUOTE_ALL))) == ROWS
    assert list(table(f"sep={separator}\r\n" + saved(rows, separator).rstrip())) == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('text\n"a, b"\nc; d\n', [{"text": "a, b"}, {"text": "c; d"}]),
        ("text\nYes, sure\nNo\nA, b, c\n", [{"text": t} for t in ("Yes, sure", "No", "A, b, c")]),
        ("# Source: x\ntext\na\n", [{"text": "a"}]),
        (",text\n0,a\n", [{"column 1": "0", "text": "a"}]),
        ("a,a\n1,2\n", [{"a": "1", "a (2)": "2"}]),
        ("a,b\n1,\n2\n", [{"a": "1", "b": ""}, {"a": "2", "b": ""}]),
        ("a,b\r1,2\r", [{"a": "1", "b": "2"}]),
        ("a,b\n1,2\na,b\n3,4\n", [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]),
        ('a\tb\n1\t"Great" it is not\n', [{"a": "1", "b": '"Great" it is not'}]),
        ('a,b\n1,"Great" it is not\n', [{"a": "1", "b": '"Great" it is not'}]),
        ('a\tb\n1\t"Never\n2\tx\n', [{"a": "1", "b": '"Never'}, {"a": "2", "b": "x"}]),
        ('a,b\n1,"Hi\nThanks, Bo"\n', [{"a": "1", "b": "Hi\nThanks, Bo"}]),
        ("code\n```sh\nls\n```\n", [{"code": text} for text in ("```sh", "ls", "```")]),
        ('a, b\n1, "x, y"\n', [{"a": "1", "b": "x, y"}]),
        ("a,b\n1,'x'\n2,'y'\n", [{"a": "1", "b": "x"}, {"a": "2", "b": "y"}]),
        ("a,b\n1,'x'\n2,y\n", [{"a": "1", "b": "'x'"}, {"a": "2", "b": "y"}]),
        ('"a";"b"\n"x";1;2\n', [{"column 1": "x", "a": "1", "b": "2"}]),
        (
            "a,b,\n1,2,x\n3,4,y\n",
            [dict(zip(["a", "b", "column 3"], r, strict=True)) for r in ("12x", "34y")],
        ),
        ("a\tb\n1\tx, y\n2\tx, z\n", [{"a": "1", "b": "x, y"}, {"a": "2", "b": "x, z"}]),
        ("```csv\na,b\nx,y\n```\n", [{"a": "x", "b": "y"}]),
        ("Sales\na,b\n1,2\nEnd\n", [{"a": "1", "b": "2"}, {"a": "End", "b": ""}]),
        ("text\nYes, sure\nNo\n", [{"text": "Yes, sure"}, {"text": "No"}]),
        ('"a";"b"\n"x";"1";"\n"\n', [{"a": "x", "b": "1"}]),
        ("id,2025\n1,2\n", [{"id": "1", "2025": "2"}]),
    ],
)
def test_odd_tables(content, rows):
    assert list(table(content)) == rows


@pytest.mark.parametrize(
    "rows",
    [
        [["land", "2019", "2020 [YR2020]"], ["France", "1.5", "2"], ["Spain", "1.1", "3"]],
        [["Name", "What did you think of us?"], ["Ann", "It was very good"]],
        [
            ["Time", "Tell us what you liked", "Tell us what you missed"],
            ["10:00", "The staff are kind", "A place to sit"],
        ],
        [["name", "address"], ["Ann", "1 High St\nLeeds, UK"], ["Bob", "2 Low St\nYork, UK"]],
    ],
    ids=["years", "a question", "a survey", "addresses"],
)
def test_clean_files_that_resemble_doubtful_ones(rows):
    source = table(saved(rows))
    assert [source.columns, *(list(row.values()) for row in source)] == rows


def test_a_column_that_is_filled_only_far_down_is_kept():
    *_, last = table("a,b\n" + "1,\n" * 2000 + "1,2\n")
    assert last == {"a": "1", "b": "2"}
    first, *_, last = table("a,,\n" + "1,,\n" * 2000 + "1,,note\n")
    assert list(first) == list(last) and last == {"a": "1", "column 2": "", "column 3": "note"}


def test_a_sample_of_a_sample_has_only_rows_of_the_first():
    first = table("n\n" + "".join(f"{n}\n" for n in range(100))).sample(10)
    assert list(first.sample(10)) == list(first)
    last = list(first)[-1]
    assert list(first.sample(1, lambda row: row == last)) == [last]


def test_short_rows_are_not_taken_for_another_separator():
    source = table("id,tags,approve\n" + "1,red;blue\n" * 9, separator=",")
    assert list(source) == [{"id": "1", "tags": "red;blue", "approve": ""}] * 9
    with pytest.raises(cowo.InvalidArgument, match="--separator"):
        read_table("in.csv")


@pytest.mark.parametrize(
    ("content", "complaint", "options", "first", "length"),
    [
        ("101,4.5\n102,1.0\n", "--no-header", {"header": False}, ["101", "4.5"], 2),
        ("101,4.5\n102,1.0\n", "--header 1", {"header": 1}, ["102", "1.0"], 1),
        ("a,1990,2020\nb,1985,2011\n", "--no-header", {"header": False}, ["a", "1990", "2020"], 2),
        ("a@x.test,Al\nb@y.test,Bo\n", "--no-header", {"header": False}, ["a@x.test", "Al"], 2),
        ('a,b\n1,"\\"x\\""\n', "--quote backslash", {"quote": "backslash"}, ["1", '"x"'], 1),
        ("a,b\n1,x\n2,'y,z'\n", "with --quote", {"quote": "single"}, ["1", "x"], 2),
        ("T-1,late\nT-2,fine\n", "--no-header", {"header": False}, ["T-1", "late"], 2),
        ("Fine,pos\nBad,neg\nOk,pos\n", "--no-header", {"header": False}, ["Fine", "pos"], 3),
        (
            "It came on time\nIt broke, so I left\n",
            "--no-h",
            {"header": False},
            ["It came on time"],
            2,
        ),
        ("a,b\n", "no rows.*--no-header", {"header": False}, ["a", "b"], 1),
        ("Made,today\nx,y\n1,2\n3,4\n", "line 1 or 2", {"header": 2}, ["1", "2"], 2),
        ("a\tb\nx\t1\t2\ny\t3\t4\n", "--unnamed first", {"unnamed": "first"}, ["x", "1", "2"], 2),
        (
            "a,b\n1,2\n3,4\n5,6,7\n",
            "line 4.*--unnamed last",
            {"unnamed": "last"},
            ["1", "2", ""],
            3,
        ),
        ('a\tb\n1\t"No\n2\t24"\n', "--quote none", {"quote": "none"}, ["1", '"No'], 2),
        ('a\tb\n1\t"No\n2\t24"\n', "--quote double", {"quote": "double"}, ["1", "No\n2\t24"], 1),
        ('a,b\n1,"x\n', "not closed.*--quote none", {"quote": "none"}, ["1", '"x'], 1),
        ("a,b\n1,2\n\na,b\n3,4\n", "second table.*--header 1", {"header": 1}, ["1", "2"], 2),
    ],
)
def test_a_file_with_two_readings_names_the_option_that_gives_each(
    content, complaint, options, first, length
):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        table(content)
    source = table(content, **options)
    rows = list(source)
    assert list(rows[0].values()) == first and source.length == len(rows) == length


def test_lines_of_prose_with_no_header_are_not_split_at_their_commas():
    with pytest.raises(cowo.InvalidArgument, match="--separator none"):
        table("Yes, sure\nNo, not now, not ever\n", header=False)
    assert next(iter(read_table("in.csv", header=False, separator="none"))) == {
        "column 1": "Yes, sure"
    }


def test_a_json_array_keeps_its_text():
    source = table('\ufeff [\r\n {"n":\r\n 0.10000000000000000001\r\n} ,"é"\r\n]\r\n', "in.json")
    assert list(source) == [{"n": 0.1}, {"text": "é"}]
    assert written(source, [1, 2], "out.json") == (
        '[\n{"n": 0.10000000000000000001, "new": 1, "error": null},\n'
        '{"text": "é", "new": 2, "error": null}\n]\n'
    )
    assert table('{"a": 1}\n{"a": 2}\n', "in.json").length == 2
    assert table(json.dumps([{"a": "x" * 1000}] * 2000), "in.txt").length == 2000


@pytest.mark.parametrize(
    "content",
    [
        '{"text": {"0": "a", "1": "b"}}',
        '{\n "rows": [{"a": 1}]\n}',
        "[[1], [2]]",
        '[{"a": 1} {"a": 2}]',
        '[{"a": 1},]',
        '[{"a": 1}',
        '[{"a": 1}]\n[{"a": 2}]',
        "7",
    ],
)
def test_other_json_is_refused(content):
    with pytest.raises(cowo.InvalidArgument, match="array of objects"):
        table(content, "in.json")


@pytest.mark.parametrize("content", ["a,b\n1,2\n\na,b\n3,4\n5,6\n", '{"a": 1}\n7\n{"a": 2}\n'])
def test_a_refused_file_is_closed_while_its_error_lives(content):
    with pytest.raises(cowo.InvalidArgument) as refusal:
        table(content)
    assert "in.csv" in str(refusal.value)
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("in.csv")]


@pytest.mark.parametrize(
    ("content", "complaint", "options"),
    [
        ("a;b,c\n1;2,3\n", "could be ',' or ';'.*--separator", {"separator": ";"}),
        ("Sales\n\ntext\na\nb\n", "could be line 1 or 3.*--header", {"header": 3}),
        ("Who,,What,\nid,name,a,b\n1,x,2,3\n", "could be line 1 or 2", {"header": 2}),
        ("text\nYes, sure\nNo, never\n", "could be line 1 or 2", {"header": 1}),
        ("a,b\né,1\n".encode("cp1252"), "not utf-8.*--encoding", {"encoding": "cp1252"}),
        ("a\tb\né\t1\n".encode("utf-16"), "not utf-8", {"encoding": "utf-16"}),
        ("a,b\n" + "1,2\n" * 900 + "1,2,3\n", "line 902 has more cells", None),
        ('a,b\n1,2\n3,"x\n4,y\n', "line 3 has a quote that is not closed", None),
        ("a,b\n1," + "x" * 1_100_000, "line 2 has over 1,048,576", None),
        ('{"a": 1}\n[1]\n', "line 2 is not one JSON object", None),
        ("a,b\n", "has no rows", None),
        ("", "is empty", None),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_refused_and_the_option_that_settles_it(content, complaint, options):
    with pytest.raises(cowo.InvalidArgument, match=f"in.csv.*{complaint}"):
        table(content)
    assert options is None or table(content, **options).length


def test_the_output_keeps_the_separator_the_bom_and_the_users_cells():
    source = table("\ufeffTitle\n\na;error\n=SUM(1);1,5\n007;\n")
    assert written(source, [-5, cowo.NoAnswer("none")]) == (
        "\ufeffa;error;new;cowo_error\r\n=SUM(1);1,5;-5;\r\n007;;;NoAnswer: none\r\n"
    )


def test_json_lines_keep_their_text_and_convert_both_ways():
    source = table('\ufeff{"n": 0.10000000000000000001}\r\n\r\n{"t": "=1", "l": [1]}', "in.jsonl")
    assert written(source, ["é", None], "out.jsonl").splitlines() == [
        '{"n": 0.10000000000000000001, "new": "é", "error": null}',
        '{"t": "=1", "l": [1], "new": null, "error": null}',
    ]
    assert written(source, [True, ["a"]]).splitlines()[2] == """,\'=1,[1],"[""a""]","""
    as_json = written(table("a\n1\n"), ["=1"], "out.jsonl")
    assert json.loads(as_json) == {"a": "1", "new": "=1", "error": None}


@settings(derandomize=True, suppress_health_check=list(HealthCheck), database=None, deadline=None)
@given(st.text('=+-@,;\t\r\n "a1', max_size=6), st.sampled_from(",;\t"))
def test_no_cell_of_a_model_is_a_formula_whatever_separator_the_reader_expects(text, separator):
    output = written(table("a\nx\n"), [text])
    for row in csv.reader(io.StringIO(output, newline=""), delimiter=separator):
        assert not [cell for cell in row if cell[:1] in tuple("=+-@")]


def test_a_stop_leaves_the_earlier_output_alone():
    async def write_one():
        await anext(rows := aiter(writer.rows))
        await writer.write({"new": 1})
        await rows.aclose()

    source = table("a\n1\n2\n")
    Path("out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), TableWriter("out.csv", source, ["new"]) as writer:
        asyncio.run(write_one())
        raise KeyboardInterrupt
    assert Path("out.csv").read_text() == "earlier"
    assert Path("out.partial.csv").read_text() == "a,new,error\n1,1,\n"
    written(source, [1, 2])
    assert not Path("out.partial.csv").exists()


def test_a_file_of_failures_alone_does_not_replace_an_earlier_output():
    Path("out.csv").write_text("earlier")
    assert written(table("a\n1\n"), [cowo.NoAnswer("none")]) == "earlier"
    assert "NoAnswer" in Path("out.partial.csv").read_text()


@pytest.mark.parametrize(
    ("output", "column", "complaint"),
    [
        ("in.csv", "new", "overwrite the input"),
        ("out.txt", "new", "must end in"),
        ("no/out.csv", "new", "cannot write"),
        ("out.csv", "a", "already has a column 'a'"),
    ],
)
def test_outputs_that_are_refused(output, column, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        TableWriter(output, table("a\n1\n"), [column])


@pytest.mark.slow
def test_rows_are_not_held_in_memory():
    async def copy():
        async for _ in writer.rows:
            await writer.write({"new": 1})

    Path("in.csv").write_text("a,b\n" + f"1,{'x' * 1000}\n" * 8000)
    tracemalloc.start()
    try:
        source = read_table("in.csv")
        with TableWriter("out.csv", source, ["new"]) as writer:
            asyncio.run(copy())
        assert tracemalloc.get_traced_memory()[1] < Path("in.csv").stat().st_size
    finally:
        tracemalloc.stop()
    assert read_table("out.csv").length == 8000


def test_fields():
    kind = answer_type(["_n:int?", "model name : a|b", "schema:list[x|y]"])
    given = {"_n": None, "model name": "b", "schema": ["x"]}
    assert kind.model_validate(given).model_dump(by_alias=True) == given
    with pytest.raises(ValueError, match="'a' or 'b'"):
        kind.model_validate({**given, "model name": "c"})
    for fields in (["n"], ["n:integer"], ["n:int|None"], [":int"], ["n:int", "n:str"]):
        with pytest.raises(cowo.InvalidArgument, match="--field"):
            answer_type(fields)
