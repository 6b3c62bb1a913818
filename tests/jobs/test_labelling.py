"""What the model is shown of a table, and what is made of its answers. No model is needed."""

import asyncio
import datetime
import enum
import json
from pathlib import Path

import pytest
from pydantic import BaseModel

import cowo
from cowo.jobs import Labelling, answer_type, read_table
from cowo.jobs._table.accuracy import Accuracy, wilson_interval
from cowo.jobs._table.samples import SampleCost

TICKETS = "id,text,known\n1,late,Bad\n2,fine,good\n3,lost,bad \n4,odd,\n5,nice,good\n6,meh,NA\n"


def labelling(fields=("mood:good|bad",), content=TICKETS, **options):
    Path("in.csv").write_text(content)
    return Labelling(read_table("in.csv"), answer_type(fields), "out.csv", **options)


def answered(job, answer):
    """Return the items that were sent."""
    schema = answer_type(["mood:good|bad"])

    async def write():
        async for item in job.rows:
            sent.append(item)
            mood = answer(item)
            await job.write(mood if isinstance(mood, Exception) else schema(mood=mood))

    sent = []
    with job.writing():
        asyncio.run(write())
    return sent


def test_only_the_chosen_columns_are_sent_and_the_output_keeps_all():
    job = labelling(columns=["text, id"])
    assert json.dumps(answered(job, lambda item: "good")[0]) == '{"id": "1", "text": "late"}'
    assert Path("out.csv").read_text().startswith("id,text,known,mood,error\n1,late,Bad,good,\n")
    job = labelling(content='"a,b",c\n1,2\n', columns=["a,b"])
    assert answered(job, lambda item: "good") == [{"a,b": "1"}]


def test_the_truth_is_hidden_and_a_failed_row_counts_as_wrong(capsys):
    answers = {"late": "bad", "lost": "good", "nice": cowo.NoAnswer("none")}

    def answer(item):
        assert list(item) == ["id", "text"]
        return answers.get(item["text"], "good")

    with pytest.raises(cowo.WorkFailed, match="1 of the rows failed"):
        answered(labelling(truth=["mood=known"]), answer)
    assert capsys.readouterr().out.startswith(
        """\
mood against known: 2 of 4 rows right. Accuracy 50.0% (95% interval 15.0% to 85.0%).

  known \\ answered  bad  good  (failed)
               bad    1     1         0
              good    0     1         1

The first rows that differ:
  row  known  answered  sent
  3    bad    good      {"id": "3", "text": "lost"}
  5    good   (failed)  {"id": "5", "text": "nice"}
"""
    )


def test_a_schema_of_the_users_own_may_hold_enums_and_dates(capsys):
    class Answer(BaseModel):
        mood: enum.Enum("Mood", {"GOOD": "good", "BAD": "bad"})
        due: datetime.date

    async def write():
        async for _ in job.rows:
            await job.write(Answer(mood="bad", due="2026-01-03"))

    Path("in.csv").write_text("text,known\nlate,bad\n")
    job = Labelling(read_table("in.csv"), Answer, "out.csv", truth=["mood=known"])
    with job.writing():
        asyncio.run(write())
    assert Path("out.csv").read_text().endswith("late,bad,bad,2026-01-03,\n")
    assert "1 of 1 row right" in capsys.readouterr().out


def test_the_interval_is_wilsons():
    # Newcombe (1998), Statistics in Medicine 17, table II.
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=5e-5)


def test_many_labels_are_listed_and_hostile_ones_stay_text():
    accuracy = Accuracy("tags", "known")
    accuracy.add(1, {}, ["a", "B"], ["b", "a"])
    for number in range(20):
        accuracy.add(number, "\x1b[2J\n", f"label {number}", "\x1b[2J")
    text = str(accuracy)
    assert "1 of 21 rows right" in text and "commonest confusions" in text and "\x1b" not in text


def test_examples_are_shown_in_their_types_and_are_not_scored(capsys):
    Path("shots.csv").write_text('text,known,late,tags,other\nlate,BAD,yes,"a, b",secret\n')
    options = {"columns": ["text"], "truth": ["mood=known"], "examples": Path("shots.csv")}
    prompt = labelling(["mood:good|bad", "late:bool", "tags:list[a|b]"], **options).with_examples(
        "?"
    )
    assert json.loads(prompt.splitlines()[-1]) == {
        "item": {"text": "late"},
        "answer": {"mood": "bad", "late": True, "tags": ["a", "b"]},
    }
    answered(labelling(**options), lambda item: "good")
    report = capsys.readouterr().out
    assert "2 of 3 rows right" in report and "among the examples: 1 row" in report


def test_a_row_among_the_examples_is_not_scored_whatever_their_format(capsys):
    Path("shots.jsonl").write_text('{"text": "late ", "id": 1, "mood": "bad"}')
    answered(labelling(truth=["mood=known"], examples=Path("shots.jsonl")), lambda item: "good")
    assert "among the examples: 1 row" in capsys.readouterr().out


def test_the_whole_cost_is_not_estimated_from_rows_that_were_rejected_or_left_over(monkeypatch):
    def estimate(done, failed, reused):
        monkeypatch.setattr(type(cowo.spent), "spent", lambda _: 0)
        cost = SampleCost()
        monkeypatch.setattr(type(cowo.spent), "spent", lambda _: 8000)
        cost.notice(cowo.events.ItemsCounted("run", 1, "map", done, failed, reused, 100))
        return cost.of_whole(1000, 1000, 100)

    assert "100k tokens" in estimate(80, 20, 0)
    assert "Too few rows" in estimate(100, 0, 99)


def test_a_sample_is_random_the_same_each_time_and_of_rows_with_a_known_label():
    content = "n,known\n" + "".join(f"{n},{'good' * (n % 2)}\n" for n in range(1000))
    Path("out.csv").write_text("earlier")

    def sample(size, **options):
        sent = answered(labelling(content=content, sample=size, **options), lambda item: "good")
        return [int(item["n"]) for item in sent]

    picked = sample(50)
    assert picked == sorted(set(sample(50))) and len(picked) == 50 and 400 < sum(picked) / 50 < 600
    assert sample(5000, truth=["mood=known"]) == list(range(1, 1000, 2))
    assert Path("out.csv").read_text() == "earlier" and read_table("out.sample.csv").length == 500


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"columns": ["txt"]}, "no column 'txt'; did you mean 'text'"),
        ({"columns": ["text,known"], "truth": ["mood=known"]}, "would show the model 'known'"),
        ({"truth": ["known"]}, "FIELD=COLUMN"),
        ({"truth": ["mood=label"]}, "no column 'label'; it has 'id', 'text'"),
        ({"truth": ["mood=id"]}, r"row 1 of in.csv has '1' under 'id'.*one of good\|bad"),
        ({"truth": ["mood=b"], "content": "a,b\n1,\n"}, "'b' is empty"),
        ({"truth": ["mood=a"], "content": "a\ngood\n"}, "no column to send"),
        ({"examples": Path("in.csv")}, "--examples: in.csv has no column 'mood'"),
        ({"examples": Path("in.csv"), "truth": ["mood=known"]}, "row 4 of in.csv has no 'known'"),
        ({"examples": Path("none.csv")}, "--examples: 'none.csv' is not a file"),
        ({"sample": 0}, "--sample must be"),
    ],
)
def test_what_is_refused_before_anything_is_asked(options, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        labelling(**options)
