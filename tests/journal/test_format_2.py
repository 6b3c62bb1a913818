"""What commit 6164078 stored must be reused by every later release.

every_record.py has the programs that made the fixtures. They ran in another folder, so each test
also resumes a project that has moved.
"""

import contextlib
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import pytest

import cowo
from cowo._journal.database import Database, journal_path
from cowo._journal.journal import Journal, Record
from cowo._runtime.runtime import current_runtime
from tests.journal import every_record
from tests.journal.every_feature import Note, done_once, git

pytestmark = pytest.mark.only_on(model="scripted", transport="http")

CACHEABLE_ANSWERS = {
    "readers": [Note(text="text 1"), "re: $ grep -c o notes.txt", "re: Vote", "re: Vote"],
    "ladder": "re: Climb",
    "session": "re: And then?",
    "map": [True, True, True],
}


@pytest.fixture(autouse=True)
def project():
    git("init", "--quiet", "--initial-branch=main")
    git("fast-import", "--quiet", input=every_record.REPOSITORY.read_bytes())
    git("reset", "--quiet", "--hard")
    done_once.clear()


def restore(fixture, run_id):
    path = journal_path(current_runtime().home, run_id)
    path.parent.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(fixture.read_text())


def test_every_kind_of_record_is_reused_with_no_request(model):
    for name, text in every_record.LEFT_BY_THE_RUN.items():
        Path(name).write_text(text)
    restore(every_record.JOURNAL, "every-record")
    assert cowo.runs.load("every-record").summary.status == "succeeded"

    for _ in range(2):  # The second resume reads the journal as the first one upgraded it.
        results = cowo.run(every_record.program(), run_id="every-record")
        assert model.prompts == done_once == []
        assert results["older"]["sessions"] == ("re: second", "re: another second")
        assert results["older"]["merge"].branch == "merged"
        assert results["cacheable"] == CACHEABLE_ANSWERS
        landing, output = results["landing"]
        assert [change.value for change in landing.landed] == [
            "re: $ echo good > good.txt",
            "Mended",
        ]
        assert (landing.rejected, output) == ({}, "good\n")
        assert results["decisions"] == ["re: Check staging", "Title 2", "re: Guess quickly"]
        assert results["effects"][1:] == (["It is 2", "It is 3"], "re: Mind the note.")
        assert Path("tally.txt").read_text() == "0\n1\n"


def test_each_result_gets_its_kind_when_the_owner_opens_it():
    restore(every_record.JOURNAL, "every-record")
    path = journal_path(current_runtime().home, "every-record")
    with contextlib.closing(Database(path, owner=False)) as database:
        keys = [key for (key,) in database.read("SELECT key FROM results")]
        before = Journal(database).records(keys)
        Journal(database).save("gate", Record("accepted", details={"tries": 1}, kind="gate"))
        assert database.read("PRAGMA user_version") == [(2,)]
    with contextlib.closing(Database(path)) as database:
        after = Journal(database).records(keys)

    assert {key: replace(record, kind="value") for key, record in after.items()} == before
    marks = {"agent": "length", "item": "item", "gate": "tries"}
    for record in after.values():
        kinds = [kind for kind, mark in marks.items() if mark in record.details]
        assert [record.kind] == (kinds or ["value"])
    assert {record.kind for record in after.values()} == {*marks, "value"}


def test_a_turn_that_was_cut_off_carries_on(model):
    restore(every_record.CUT_OFF_JOURNAL, "cut-off")
    assert cowo.runs.load("cut-off").summary.status == "died"

    answers = cowo.run(every_record.cut_off_program(), run_id="cut-off")
    assert answers == ("re: $ cat notes.txt", "re: $ echo halfway")
    [request] = model.requests
    assert request.tool_outputs == ["halfway\n"]
    usage = cowo.spent.usage
    assert usage.estimated and usage.total - usage.estimated == 4_000


def test_the_cache_is_reused_with_no_request(model, tmp_path_factory):
    cache = shutil.copytree(every_record.CACHE, tmp_path_factory.mktemp("cache") / "entries")
    assert cowo.run(every_record.cacheable(), cache=cache) == CACHEABLE_ANSWERS
    assert model.prompts == []
