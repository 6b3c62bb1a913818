import pytest

import cowo
from cowo import dag, runs, step, task
from cowo.testing import Reply, shell
from tests.support import in_turn
from tests.views.common import command, json_of, record_fixes


def test_show_tells_the_outcome_and_each_tasks_story(model, checkout, capsys):
    record_fixes(model)
    overview = command(capsys, "show", "r", "--sort", "cost")[1]
    assert "Result\n  Two of three are fixed.\n" in overview
    dearest = overview.partition("TASK\n")[2].splitlines()[0]
    assert dearest.split()[-2:] == ["$0.05", "summary"] and "  on cowo/" in overview
    assert json_of(capsys, "show", "r")["result"] == "Two of three are fixed."

    data = json_of(capsys, "show", "r", "fix tricky")
    entries = data["transcript"]
    assert [(entry["kind"], entry["exit_code"], entry["failed"]) for entry in entries] == [
        *((kind, None, False) for kind in ("prompt", "reasoning", "message")),
        *(("command", 3, True), ("answer", None, False), ("check", None, True)),
        *(("repair", None, False), ("command", 0, False)),
        *((kind, None, False) for kind in ("answer", "check", "changes")),
    ]
    assert entries[3]["text"].startswith("1\n2\n") and "characters left out]" in entries[3]["text"]
    assert entries[-1]["text"].endswith("+fixed\n") and entries[-1]["subject"] == data["branch"]
    assert [(each["model"], each["usd"]) for each in data["models"]] == [("scripted", 0.004)]

    words = iter(command(capsys, "show", "r", "fix tricky")[1].split())
    told = " ".join(f"{e['title']} {e['subject'] or ''} {e['text']}" for e in entries)
    assert all(word in words for word in told.split())

    record_fixes(model)  # A resume keeps the story and the cost of what it reuses.
    resumed = json_of(capsys, "show", "r", "fix tricky")
    assert resumed["reused"] and resumed["usd"] == 0
    assert (resumed["transcript"], resumed["models"]) == (entries, data["models"])


def test_a_diff_that_git_has_lost_says_so(model, checkout, tmp_path):
    model.reply = lambda request: "Done." if request.tool_outputs else shell("touch a")
    dag(task("Edit", worktree=True)).run(run_id="r")
    run = runs.load("r")
    (tmp_path / ".git").rename(tmp_path / "gone")
    assert "the diff cannot be read" in runs.transcript(run.task(1))[-1].text


def test_a_runs_result_is_that_of_its_own_code_and_is_cut_with_a_mark():
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    async def main(value):
        inner = step(lambda ups: dag(step(lambda ups: "inner")).run() and "outer")
        await dag(inner).arun()
        return value

    def result_of(value):
        assert cowo.run(main(value), run_id="r") is value
        return runs.load("r").result

    assert result_of(None) == "outer"
    assert result_of({"ok": True}) == '{\n  "ok": true\n}'
    assert result_of(list(range(1500))).endswith("999\n]\n[500 more items left out]")
    assert "[100,000 characters left out]" in result_of("x" * 200_000)
    assert "cannot be shown" in result_of(Unprintable())


def test_the_views_say_how_much_of_the_spend_is_estimated(model, capsys):
    model.reply = in_turn(Reply("half", cut=True), "whole")
    cowo.spent.set_price("scripted", input=100, output=100)
    dag(task("q")).run(run_id="r")
    summary = runs.load("r").summary
    assert summary.usd - summary.estimated_usd == pytest.approx(0.1)
    part = f"${summary.estimated_usd:.2f} estimated"
    for view in ("show", "watch"):
        assert f"({part})" in command(capsys, view, "r")[1]
    assert part in runs.report("r").read_text() and " ~$" in command(capsys, "runs")[1]
    assert f"({summary.usage.estimated:,} estimated)" in command(capsys, "show", "r", "q")[1]
