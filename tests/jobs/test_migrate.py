import re
from pathlib import Path

import pytest

from cowo.testing import shell
from tests.support import cowo_command

CHECK = "test -e ready && ! grep -r broken --include=*.txt ."
COMMAND = "migrate", "Say new", "--check", CHECK, "--setup", "touch ready", "--into", "new"


def migrator(request):
    if request.prompts[0].startswith("Find every place"):
        files = ["a.txt", "b.txt", *["imagined.txt"] * (len(request.prompts) == 1)]
        return [{"files": [file]} for file in files]
    file = re.search(r"change in (\S+):", request.prompts[0])[1]
    word = "new" if file == "a.txt" else "broken"
    return "Done." if request.tool_outputs else shell(f"echo {word} > {file}")


@pytest.fixture(autouse=True)
def project(checkout, model):
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("old\n")
    checkout("add", ".")
    checkout("commit", "-m", "Add files")
    model.reply = migrator


def test_what_passes_lands_and_the_rest_is_named(model, checkout):
    ran = cowo_command(*COMMAND, "--network", "--quiet", model=model)
    assert ran.returncode == 1 and "Landed 1 on new, rejected 1" in ran.stderr, ran.stderr
    assert "b.txt:broken" in ran.stderr
    assert checkout("diff", "--name-only", "main", "new") == "a.txt"
    assert checkout("show", "new:a.txt") == "new" and not checkout("status", "--short")


def test_a_check_that_already_fails_costs_nothing(model):
    ran = cowo_command("migrate", "Say new", "--check", "echo no; false", "--quiet", model=model)
    assert ran.returncode == 1 and "echo no; false" in ran.stderr and not model.requests


def test_a_rehearsal_makes_no_branch(model, checkout):
    ran = cowo_command(*COMMAND, "--rehearse", model=model)
    assert ran.returncode == 0, ran.stderr
    assert checkout("branch", "--format=%(refname:short)") == "main" and not model.requests
