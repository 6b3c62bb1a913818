import runpy
import sys

import pytest

from cowo.testing import shell
from tests.support import ROOT, cowo_command


def test_review(model, tmp_path, monkeypatch, capsys):
    for name in ("a.py", "b.py"):
        (tmp_path / name).touch()
    monkeypatch.setattr(sys, "argv", ["review.py", "a.py", "b.py"])
    runpy.run_path(str(ROOT / "examples/review.py"))
    assert "## a.py\nre: Review a.py.\n\n## b.py" in capsys.readouterr().out


@pytest.fixture
def modules(checkout, tmp_path):
    for name in ("easy", "tricky", "hopeless"):
        (tmp_path / f"{name}.py").write_text("old_api()\n")
    checkout("add", "--all")
    checkout("commit", "--quiet", "--message=Add modules")


def migrator(request):
    """Gets one module right at once, one after the tests complain, and one never."""
    if request.schema:
        found = request.tool_outputs
        return found[0].split() if found else shell("grep -l old_api *.py")
    if request.tool_outputs:
        return "Done."
    module = request.prompts[0].split()[1].rstrip(":")
    right = module == "easy.py" or (module == "tricky.py" and "exited with" in request.prompt)
    return shell(f"echo '{'new_api()' if right else 'broken('}' > {module}")


def test_migrate(model, modules, checkout):
    model.reply = migrator
    arguments = ROOT / "examples/migrate.py", "Use new_api.", "! grep broken *.py"
    ran = cowo_command("run", *arguments, model=model)
    assert ran.stdout.startswith("Landed 2 on migrated, rejected 1.\n\nhopeless.py: It failed")
    assert ran.returncode == 1
    assert checkout("diff", "--name-only", "main", "migrated") == "easy.py\ntricky.py"
    assert checkout("status", "--short", "--branch") == "## main"
    assert len(checkout("worktree", "list").splitlines()) == 1
