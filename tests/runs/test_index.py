import os
import time

import pytest

from cowo import dag, runs, step, task
from cowo._runs import journals


def run(run_id):
    dag(step(len)).run(run_id=run_id)


def listed(limit=20):
    return [summary.id for summary in runs.recent(limit)]


def test_the_order_follows_resumes_whatever_the_files_times():
    assert listed() == []
    for run_id in "abc":
        run(run_id)
    assert listed() == ["c", "b", "a"]
    run("a")
    later = time.time() + 100
    os.utime(journals.find("b"), (later, later))  # As after a copy.
    assert listed() == ["a", "c", "b"] and runs.load("last").summary.id == "a"
    journals.find("c").unlink()
    assert listed() == ["a", "b"]


def test_journals_that_are_known_and_not_listed_stay_shut(monkeypatch):
    for run_id in "abcd":
        run(run_id)
    listed()
    opened, real = [], journals.opened
    monkeypatch.setattr(journals, "opened", lambda path: opened.append(path.stem) or real(path))
    assert listed(1) == opened == ["d"]


@pytest.mark.parametrize("damage", ["", "[1]", '{"a": 1}', "\udcff"])
def test_a_damaged_index_is_made_again(damage):
    run("a")
    (journals.folder() / "index.json").write_text(damage, errors="surrogateescape")
    assert listed() == listed() == ["a"]


def test_the_totals_follow_the_spend(model):
    for prompt, tokens in (("a", 1000), ("a", 1000), ("b", 2000)):
        dag(task(prompt)).run(run_id="r")
        assert [runs.recent()[0].usage.total for _ in range(2)] == [tokens] * 2
