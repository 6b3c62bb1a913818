import os
import subprocess
import sys
from pathlib import Path

import pytest

from cowo._cli.new import new
from tests.support import ask_server, cowo_command

JOBS = "review", "migrate", "map", "blank"


@pytest.mark.codex
def test_each_new_script_passes_its_test():
    for job in JOBS:
        new(job, Path("flows"))
        assert "cowo._" not in Path(f"flows/{job}.py").read_text()
    command = [sys.executable, "-m", "pytest", "-q", "flows"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"{len(JOBS)} passed" in ran.stdout, ran.stdout


def test_new_replaces_nothing():
    Path("test_blank.py").write_text("mine")
    ran = cowo_command("new", "blank")
    assert ran.returncode == 1 and "test_blank.py exists" in ran.stderr
    assert os.listdir() == ["test_blank.py"]  # noqa: PTH208


@pytest.mark.parametrize("where", [[], ["--project"]])
async def test_codex_finds_the_skill(model, where):
    assert cowo_command("skill", "install", *where).returncode == 0
    [listed] = (await ask_server("skills/list", cwds=[str(Path.cwd())]))["data"]
    assert "cowo" in [skill["name"] for skill in listed["skills"]] and not listed["errors"]


def test_an_edited_skill_is_replaced_only_by_force():
    path = Path.home() / ".agents/skills/cowo/SKILL.md"
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    assert "--force" in cowo_command("skill", "install").stderr and path.read_text() == "mine"
    cowo_command("skill", "install", "--force")
    assert "name: cowo" in path.read_text()
