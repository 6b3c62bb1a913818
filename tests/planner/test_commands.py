import json
import runpy
import sys
from pathlib import Path

import pytest

import cowo
from cowo import Plan
from cowo._cli import main
from cowo.testing import Call, Fault
from tests.planner.team import FIXTURE, asked, draft, plan_using, role, team, wrote
from tests.support import ROOT, cowo_command

TOOLS = '''
from __future__ import annotations
import os
from shutil import rmtree
from pydantic import BaseModel

print("loading")

class Query(BaseModel):
    product: str

def orders(query: Query) -> int:
    """Count past orders."""
    os.system("echo counting")
    return _length(query.product)

def _length(text):
    return len(text)
'''


@pytest.fixture(autouse=True)
def tools_file(isolated, monkeypatch):
    Path("tools.py").write_text(TOOLS)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_plan_edit_and_run(model):
    call = Call("orders", {"query": {"product": "pot"}})
    model.reply = team(
        plan=draft(("sales", "", "demand", "see sales"), results="demand"),
        match={"sales 1": ["orders"]},
        sales=lambda request: wrote(demand=request.tool_outputs) if request.tool_outputs else call,
    )
    options = "--tools", "tools.py", "--model", "other", "--run-id", "r"
    made = cowo_command(
        "plan", "-", "-o", "p.json", *options, input="\ufeffA\r\nB\r\n", model=model
    )
    assert "needs:  see sales → orders" in made.stdout and Plan.load("p.json").goal == "A\nB"
    assert "rmtree" not in model.prompts[-1] and "_length" not in model.prompts[-1]

    Path("p.json").write_text(Path("p.json").read_text().replace("The job of sales.", "Edited."))
    ran = cowo_command("run", "p.json", "--format", "json", *options, model=model)
    assert json.loads(ran.stdout)["artifacts"]["demand"]["body"] == ["3"]
    assert "Edited." in asked(model, "sales")[0].prompt
    assert {request.model for request in model.requests} == {"other"}

    for command in "plan", "solve":
        printed = cowo_command(command, "A goal.", "--json", "--tools", "tools.py", model=model)
        assert "A goal." in str(json.loads(printed.stdout)) and "loading" in printed.stderr
    assert "counting" in printed.stderr


def test_a_saved_plan_is_drawn_rehearsed_and_resumed(model):
    plan_using("orders", "db/count").save("p.json")
    assert '("only")' in cowo_command("graph", "p.json").stdout
    Path("r.md").write_text("A real report.")
    run = "run", "p.json", "--tools", "tools.py", "-o", "r.md"
    rehearsed = cowo_command(*run, "--rehearse")
    assert rehearsed.returncode == 0 and "# title 1" in rehearsed.stdout
    assert Path("r.md").read_text() == "A real report."

    plan_using("orders").save("p.json")
    model.reply = team(report=Fault(400))
    assert "cowo resume r" in cowo_command(*run, "--run-id", "r", model=model).stderr
    assert cowo_command("resume", "r", "--partial", model=model).returncode == 1
    assert "INCOMPLETE" in Path("r.md").read_text()
    model.reply = team()
    assert cowo_command("resume", "r", model=model).returncode == 0
    assert "# title 1" in Path("r.md").read_text() and len(asked(model, "only")) == 1


def test_a_slip_in_a_plans_options_leaves_its_run_as_it_was(model):
    def code_of(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code

    plan_using().save("p.json")
    model.reply = team()
    run = "run", "p.json", "--run-id", "r"
    assert code_of(*run) == 0
    for slip in ["--parital"], ["--tools", "none.py"], ["--cwd", "none"], ["-o", "p.json"]:
        assert code_of(*run, *slip)
    assert not code_of(*run, "--", "--help")
    assert cowo.runs.load("r").summary.status == "succeeded"

    model.requests.clear()
    assert code_of("resume", "r") == 0 and not model.requests


def test_solve_stops_at_its_budget_and_resumes(model):
    plan = draft(("a", "", "x"), ("b", "", "y"), results="x y")
    model.reply = team(plan=plan, b=Fault(400))
    solve = "solve", "A goal.", "--run-id", "r", "--provider", model.url
    assert cowo_command(*solve, "--budget", "0", model=model).returncode == 3
    assert not model.requests

    partial = cowo_command(*solve, "--budget", "1000000", "--partial", "-o", "r.md", model=model)
    assert partial.returncode == 1 and "# title 1\n\nINCOMPLETE" in Path("r.md").read_text()

    model.reply = team(plan=plan)
    model.requests.clear()
    solved = cowo_command(*solve, "--json", model=model)
    assert solved.returncode == 0 and json.loads(solved.stdout)["metadata"]["complete"]
    assert list(map(role, model.requests)) == ["b", "report"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["solve", "--jsno"], "Unknown option"),
        (["solve", ""], "the goal is empty"),
        (["solve", "A goal.", "--json", "--format", "text"], "contradicts"),
        (["solve", "A goal.", "-o", "none/out.md"], "cannot write"),
        (["plan", "A goal.", "-o", "."], "cannot write"),
        (["plan", "A goal.", "--tools", "none.py"], "is not a file"),
        (["run", str(FIXTURE)], "--tools FILE"),
        (["run", "copy.json", "-o", "./copy.json"], "overwrite the plan"),
    ],
)
def test_bad_commands_cost_nothing(model, capsys, arguments, complaint):
    Plan.load(FIXTURE).save("copy.json")
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code and complaint in capsys.readouterr().err and not model.requests


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("['odrers']", "'odrers' is in __all__"),
        ("[orders]", "not defined in"),
        ("'orders'", "a list"),
    ],
)
def test_a_slip_in_all_is_named(model, capsys, names, complaint):
    Path("tools.py").write_text(f"{TOOLS}\n__all__ = {names}")
    with pytest.raises(SystemExit):
        main(["plan", "A goal.", "--tools", "tools.py"])
    assert complaint in capsys.readouterr().err and not model.requests


def test_the_example(model, monkeypatch, capsys):
    model.reply = team(
        plan=draft(("count", "", "left", "see what is in store"), results="left"),
        match={"count 1": ["stock"]},
        count=lambda r: (
            wrote(left=json.loads(*r.tool_outputs)) if r.tool_outputs else Call("stock")
        ),
    )
    monkeypatch.setattr(sys, "argv", ["solve.py", "What is left?"])
    runpy.run_path(str(ROOT / "examples/solve.py"))
    assert '"teapot": 4' in capsys.readouterr().out
