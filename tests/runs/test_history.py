import json

import pytest

import cowo
from cowo import dag, runs, step, task
from cowo._journal.database import journal_path
from cowo._runtime.runtime import current_runtime
from cowo.testing import Fault, shell
from tests.support import NEVER, eventually, python
from tests.views.common import HOSTILE, command, json_of


def reply(request):
    if request.prompt == "bad":
        return Fault(400, "no such thing")
    return f"said {HOSTILE}" if request.tool_outputs else shell("echo $((6 * 7))")


def test_runs_show_and_watch_tell_what_happened(model, capsys):
    model.reply = reply
    cowo.spent.set_price("scripted", input=10, output=10)
    tasks = task(f"asked {HOSTILE}", label=HOSTILE), task("bad"), step(lambda ups: {}["key"])
    dag(step(lambda ups: 1)).run(run_id="older")
    with pytest.raises(cowo.WorkFailed):
        dag(*tasks).run(run_id="r")

    listed = json_of(capsys, "runs")
    assert [(run["id"], run["status"]) for run in listed] == [
        ("r", "failed"),
        ("older", "succeeded"),
    ]
    assert listed[0]["counts"] == {"done": 1, "failed": 2} and listed[0]["usd"] == 0.02
    assert [
        task["name"] for task in json_of(capsys, "show", "r", "--state", "failed")["tasks"]
    ] == ["bad", "step"]
    shown = json_of(capsys, "show", "last", "#1")
    assert (shown["prompt"], shown["answer"]) == (f"asked {HOSTILE}", f"said {HOSTILE}")
    assert shown["turns"][0]["actions"][0]["output"] == "42\n" and shown["usage"]["input"] == 1800

    for arguments, code, expected in [
        (["runs"], 0, ["failed", "1/3", "$0.02"]),
        (["show", "r"], 0, ["1 done, 2 failed", "[red]\\x1b[2J", "KeyError"]),
        (["show", "r", "1"], 0, ["asked </", "said </", "$ echo $((6 * 7))\n  42", "1,800 tokens"]),
        (["show", "r", "bad"], 0, ["RequestRejected", "no such thing"]),
        (["show", "r", "step"], 0, ['{}["key"]']),
        (["watch", "r"], 1, ["done #1", "failed #2 bad", "run r failed"]),
        (["watch", "r", "--json"], 1, ['{"event": "ToolCalled"']),
    ]:
        status, output, _ = command(capsys, *arguments)
        assert status == code and not {"\x1b", "\x9b", "\u202e"} & set(output)
        assert [text for text in expected if text not in output] == [], output
    assert json.loads(output.splitlines()[-1])["status"] == "failed"

    assert "no task 'nope'" in command(capsys, "show", "r", "nope")[2]
    assert "no run 'nope'" in command(capsys, "show", "nope")[2]


def test_a_reused_task_shows_its_own_earlier_turn_whatever_its_number_and_name(model):
    dag(task("a", label="one"), task("b", label="two")).run(run_id="r")
    dag(task("b", label="one"), task("a", label="two")).run(run_id="r")
    run = runs.load("r")
    assert [(task.reused, task.prompt, task.answer) for task in run.tasks] == [
        (True, "b", "re: b"),
        (True, "a", "re: a"),
    ]
    assert run.summary.usage.total == 2000 and run.task(1).usage.total == 0


def test_a_run_whose_process_died_shows_as_such(model, capsys):
    model.reply = lambda request: NEVER
    with python("import cowo; cowo.dag(cowo.task('q')).run(run_id='r')", model):
        model.wait_until(lambda: model.in_flight)
        eventually(lambda: [task.state for task in runs.load("r").tasks] == ["running"])
        assert runs.recent()[0].status == "running" and runs.prune(days=0, unfinished=True) == []
        with pytest.raises(cowo.RunInUse):
            runs.prune(["r"])
    run = runs.load("r")
    assert (run.summary.status, run.task("q").state) == ("died", "cancelled")
    assert "run r died" in command(capsys, "watch", "r")[1]
    with pytest.raises(runs.RunNotLive, match="'died'"):
        runs.pause("r")


def test_prune_spares_what_a_resume_could_use(capsys):
    dag(step(lambda ups: 1)).run(run_id="v1.good")
    for run_id in ("bad", "worse"):
        with pytest.raises(cowo.WorkFailed):
            dag(step(lambda ups: 1 / 0)).run(run_id=run_id)
    (damaged := journal_path(current_runtime().home, "damaged")).write_text("not a database" * 99)
    assert {run.id: run.status for run in runs.recent()}["damaged"] == "unreadable"

    assert runs.prune() == []
    assert json_of(capsys, "prune", "--days", 0, "-n") == {"runs": ["v1.good"], "deleted": False}
    assert command(capsys, "prune", "--days", 0)[1] == "v1.good\nDeleted 1 run.\n"
    assert runs.prune(["bad"]) == ["bad"]
    assert runs.prune(days=0, unfinished=True) == ["worse"]
    assert runs.prune(["damaged"]) == ["damaged"]
    assert [left.name for left in damaged.parent.iterdir()] == ["project.json"]


def test_an_error_that_cannot_be_printed_is_still_recorded():
    class Odd(Exception):
        def __str__(self):
            raise RuntimeError

    def fail(ups):
        raise Odd

    dag(step(fail) >> step(len)).run(run_id="r", return_exceptions=True)
    assert [(task.state, task.error.kind) for task in runs.load("r").tasks] == [
        ("failed", "Odd"),
        ("skipped", "Odd"),
    ]
