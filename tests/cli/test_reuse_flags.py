from pathlib import Path

from cowo import runs
from tests.support import cowo_command

SCRIPT = """
import cowo
cowo.dag([cowo.task(name, label=name, lean=True) for name in ("one", "two")]).run()
"""


def test_the_cache_is_remembered_and_redo_is_not(model):
    Path("flow.py").write_text(SCRIPT)
    assert not cowo_command(
        "run", "flow.py", "--cache", "c", "--run-id", "a", model=model
    ).returncode
    assert not cowo_command(
        "run", "flow.py", "--cache", "c", "--run-id", "b", model=model
    ).returncode
    assert len(model.requests) == 2

    misspelt = cowo_command("resume", "a", "--redo", "tow", model=model)
    assert "did you mean 'two'" in misspelt.stderr and runs.load("a").summary.status == "succeeded"
    cowo_command("resume", "a", "--redo", runs.load("a").task("two").id, model=model)
    Path("flow.py").write_text(SCRIPT.replace('"two"', '"two", "three"'))
    cowo_command("resume", "a", model=model)
    assert not cowo_command("resume", "b", model=model).returncode
    assert model.prompts[2:] == ["two", "three"]


def test_a_run_is_resumed_after_each_move_of_its_project(model, tmp_path, monkeypatch):
    (folder := tmp_path / "first").mkdir()
    monkeypatch.chdir(folder)
    Path("flow.py").write_text(SCRIPT)
    cowo_command("run", "flow.py", "--run-id", "a", model=model)
    for name in ("second", "third"):
        monkeypatch.chdir(folder := folder.rename(tmp_path / name))
        resumed = cowo_command("resume", "a", model=model)
        assert resumed.returncode == 0, resumed.stderr
    assert len(model.requests) == 2
