import json
import re
from pathlib import Path

import pytest

from cowo.testing import Fault, Reply
from tests.support import cowo_command

COMMAND = "map", "in.csv", "Judge it.", "--field", "the note:str", "--field", "n:int?", "--quiet"


def judge(request):
    number = int(re.search(r"row (\d+)", request.prompt)[1])
    return Reply({"the note": f"={number}", "n": -number}, delay=0.3 * (number == 0))


@pytest.fixture(autouse=True)
def rows(model):
    lines = ["\ufeffSurvey;", ";", "id;text", *(f"{n};row {n}" for n in range(4))]
    Path("in.csv").write_bytes("\r\n".join(lines).encode())
    model.reply = judge


def test_a_failed_row_is_marked_and_a_resume_asks_for_it_alone(model):
    model.reply = lambda request: Fault(400) if "row 2" in request.prompt else judge(request)
    ran = cowo_command(*COMMAND, "-o", "out.csv", model=model)
    assert ran.returncode == 1 and "1 of the rows failed" in ran.stderr
    header, *lines = Path("out.csv").read_text().splitlines()
    assert header == "\ufeffid;text;the note;n;error"
    assert lines[:2] == ["0;row 0;'=0;0;", "1;row 1;'=1;-1;"] and len(lines) == 4
    assert re.match('2;row 2;;;"?RequestRejected', lines[2])

    model.reply = judge
    assert cowo_command("resume", "last", model=model).returncode == 0
    assert "2;row 2;'=2;-2;\n" in Path("out.csv").read_text() and len(model.requests) == 5


def test_an_empty_budget_leaves_no_file_that_looks_whole(model):
    limits = "--budget", "3000", "--concurrency", "1"
    ran = cowo_command(*COMMAND, "-o", "out.jsonl", *limits, model=model)
    assert ran.returncode == 3 and "out.partial.jsonl" in ran.stderr
    assert not Path("out.jsonl").exists()
    assert cowo_command("resume", "last", "--budget", "none", model=model).returncode == 0
    *_, last = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert last == {"id": "3", "text": "row 3", "the note": "=3", "n": -3, "error": None}
    assert len(model.requests) == 4


def test_a_sample_smaller_than_a_batch_is_refused(model):
    ran = cowo_command(*COMMAND, "-o", "out.csv", "--batch", "3", "--sample", "2", model=model)
    assert "at least --batch" in ran.stderr and ran.returncode and not model.requests


def test_a_rehearsal_leaves_the_output_alone(model):
    Path("out.csv").write_text("paid for")
    ran = cowo_command(*COMMAND, "-o", "out.csv", "--batch", "3", "--rehearse", model=model)
    assert ran.returncode == 0 and "out.csv would begin:\nid;text;the note" in ran.stderr
    assert Path("out.csv").read_text() == "paid for" and not model.requests


def test_a_pilot_shows_the_first_rows_and_a_cache_pays_for_new_ones(model):
    command = *COMMAND, "-o", "out.csv", "--cache", "cache"
    piloted = cowo_command(*command, "--pilot", "2", model=model)
    assert "to run: 2 agents" in piloted.stderr and "not known" not in piloted.stderr
    assert len(model.requests) == 2 and not Path("out.csv").exists()
    assert Path("out.partial.csv").read_text().endswith("1;row 1;'=1;-1;\n")
    assert cowo_command("resume", "last", model=model).returncode == 0
    Path("in.csv").write_text("id;text\n9;row 9\n" + "".join(f"{n};row {n}\n" for n in range(4)))
    assert cowo_command(*command, model=model).returncode == 0
    assert len(model.requests) == 5 and Path("out.csv").read_text().count("\n") == 6


def test_a_sample_is_checked_and_costed_and_a_resume_labels_the_rest(model):
    lines = (f"id{n},row {n % 8},secret,{-(n % 8) if n % 8 else 7}" for n in range(16))
    Path("in.csv").write_text("\n".join(["id,text,other,known", *lines]))
    Path("shots.csv").write_text("text,the note,n\nrow 99,a shown note,-99\n")
    options = "--columns", "text", "--truth", "n=known", "--examples", "shots.csv", "--sample", "3"
    ran = cowo_command(*COMMAND, "-o", "out.csv", *options, "--json", model=model)
    outcome = json.loads(ran.stdout)
    asked = len(model.requests)
    assert outcome["rows"] == {"done": 3, "failed": 0, "reused": 3 - asked, "total": 3}
    assert outcome["counts"] == {"done": asked + 1} and outcome["usage"]["input"] == 900 * asked
    assert "16 rows, of which 8 differ, will cost about 8k tokens" in ran.stderr
    assert f"cowo resume {outcome['id']}" in ran.stderr
    assert Path("out.sample.csv").read_text().count("\n") == 4 and not Path("out.csv").exists()

    ran = cowo_command("resume", "last", model=model)
    assert "14 of 16 rows right" in ran.stdout and "16 of 16 rows done" in ran.stderr
    assert Path("out.csv").read_text().endswith("id15,row 7,secret,-7,'=7,-7,\n")
    prompts = sorted(request.prompt for request in model.requests)
    assert prompts == [f'{{"item": {{"text": "row {n}"}}}}' for n in range(8)]
    assert all("a shown note" in request.instructions for request in model.requests)


def test_a_fault_of_every_row_is_told_once_and_advises_no_resume(model):
    Path("in.csv").write_text("".join(f"{n},row {n}\n" for n in range(200)))
    Path("out.csv").write_text("earlier")
    command = *COMMAND, "-o", "out.csv", "--budget", "1usd"
    for options, cause in ((), "say --no-header"), (["--no-header"], "needs a price"):
        ran = cowo_command(*command, *options, model=model)
        assert ran.returncode == 1 and ran.stderr.lower().count(cause) == 1
        assert "resume" not in ran.stderr
    assert [path.read_text() for path in Path().glob("out*")] == ["earlier"]
    assert not model.requests
