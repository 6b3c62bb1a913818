import json
from pathlib import Path

from cowo._cli.artifacts import write_artifacts
from cowo._planner.solution import Artifact
from tests.planner.team import draft, team, wrote
from tests.support import cowo_command


def test_solve_writes_each_artifact(model):
    plan = draft(("sales", "", "summary demand"), results="summary demand")
    model.reply = team(plan=plan, sales=wrote(summary="Café", demand={"n": 3}))
    ran = cowo_command("solve", "Sell", "--artifacts", "out/new", model=model)
    assert ran.returncode == 0, ran.stderr
    assert Path("out/new/summary.md").read_text() == "Café\n"
    assert json.loads(Path("out/new/demand.json").read_text()) == {"n": 3}


def test_a_folder_that_cannot_be_made_costs_nothing(model):
    Path("out").write_text("")
    ran = cowo_command("solve", "Sell", "--artifacts", "out/new", model=model)
    assert "cannot write files in 'out/new'" in ran.stderr and not model.requests


def test_a_name_stays_in_the_folder_and_replaces_nothing():
    Path("README.md").write_text("mine")
    Path("link.md").symlink_to("nowhere")
    names = "README.md", "../up", "up", "link", "?"
    artifacts = {name: Artifact(name, "text", [], []) for name in names}
    expected = ["README-2.md", "up.md", "up-2.md", "link-2.md", "artifact.md"]
    for _ in range(2):  # A resume adds no copies.
        assert list(map(str, write_artifacts(artifacts, Path()))) == expected
    assert Path("README.md").read_text() == "mine" and not Path("nowhere").exists()
