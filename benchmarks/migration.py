"""`python -m benchmarks.migration PROJECT`: a scripted `cowo migrate` on a real Python project.

PROJECT is a git repository whose pytest suite, in `tests/`, passes in a few seconds. The job puts a
licence line into modules that the suite tests. A tenth of the first edits are wrong, and are mended
at the first repair. Half of those break the module's import, and half make its functions return
None, so that no traceback names the module. One added test fails in every seventh run of the suite.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import table
from cowo import Usage
from cowo.testing import Reply, Request, scripted_model, shell

_LINE = "# SPDX-License-Identifier: MIT"
_MODEL_SECONDS = 2
_FLAKY_TEST = """\
import os


def test_that_is_flaky():
    assert int(os.environ["RUN_NUMBER"]) % 7
"""
_FUNCTION = re.compile(r"^def ([a-z]\w+)", re.MULTILINE)


def git(folder: Path, *arguments: str) -> str:
    identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, text=True, capture_output=True).stdout


def tested_modules(project: Path) -> list[str]:
    """The modules with a function that a test calls."""
    tests = "\n".join(path.read_text() for path in project.glob("tests/**/*.py"))
    called = set(re.findall(r"\b(\w+)\(", tests))
    return [
        file
        for file in git(project, "ls-files", "*.py", ":!tests").split()
        if called.intersection(_FUNCTION.findall((project / file).read_text()))
    ]


class Agents:
    """Each agent reads its files, edits them, and answers: three requests, billed by size."""

    def __init__(self, project: Path, files: list[str]) -> None:
        self.files = files
        self.faults = {}
        for number, file in enumerate(files[5::10]):
            names = " = ".join(_FUNCTION.findall((project / file).read_text()))
            stub = f"{names} = lambda *args, **options: None"
            self.faults[file] = f"{stub if number % 2 else 'import no_such_module'}  # Wrong"

    def __call__(self, request: Request) -> Reply:
        usage = Usage(input=request.size // 4, output=200)
        step = len(request.tool_outputs)
        is_finder = request.prompts[0].startswith("Find every place")
        commands = self._search() if is_finder else self._edit(request)
        if step < len(commands):
            return Reply(calls=[shell(commands[step])], delay=_MODEL_SECONDS, usage=usage)
        answer: Any = {"files": [], "notes": ""} if request.schema else "Done."
        if is_finder:
            found = request.tool_outputs[0].split()
            answer = [{"files": [file]} for file in found if file in self.files]
        return Reply(answer, delay=_MODEL_SECONDS, usage=usage)

    def find_command(self) -> str:
        return f"git grep -L SPDX-License -- {' '.join(self.files)}"

    def _search(self) -> list[str]:
        return [self.find_command(), "git status"]

    def _edit(self, request: Request) -> list[str]:
        heading = request.prompts[0].partition(":")[0]
        files = [file for file in re.findall(r"[\w/]+\.py", heading) if file in self.files]
        names = " ".join(files)
        if len(request.prompts) > 1:
            return [f"tail -n 5 {names}", f"sed -i '/# Wrong$/d' {names}"]
        slips = [f"echo '{self.faults[file]}' >> {file}" for file in files if file in self.faults]
        return [f"cat {names}", "; ".join([f"sed -i '1i {_LINE}' {names}", *slips])]


def trial(project: Path, places: int, python: str, *, find: bool, junit: bool) -> list[object]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "project")
        counter = Path(temporary, "runs")
        git(project, "clone", ".", str(folder))
        agents = Agents(folder, tested_modules(folder)[:places])
        (folder / "tests/test_flaky.py").write_text(_FLAKY_TEST)
        git(folder, "add", ".")
        git(folder, "commit", "--message=Add a flaky test")

        check = (
            f"echo >> {counter}; RUN_NUMBER=$(wc -l < {counter}) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "
            f"{sys.executable} -m pytest -q{' --junitxml={junit}' * junit}"
        )
        options = ["--check", check, "--budget", "none", *["--find", agents.find_command()] * find]
        command = [python, "-m", "cowo", "migrate", f"Put `{_LINE}` first in each module", *options]
        with scripted_model(agents) as model:
            began = time.monotonic()
            env = {**os.environ, **model.env}
            ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
            seconds = time.monotonic() - began

        def count(*arguments: str) -> int:
            return len(git(folder, *arguments).splitlines())

        done, wrong = (count("grep", "-lF", text, "migrated") for text in (_LINE, "# Wrong"))
        return [
            len(counter.read_text()),
            len({request.prompts[0] for request in model.requests}),
            len(model.requests),
            f"{sum(request.size for request in model.requests) / 1e6:.1f}",
            f"{seconds:.0f}",
            f"{done - wrong} of {len(agents.files)}",
            wrong,
            count("rev-list", "HEAD..migrated"),
            count("branch", "--list", "cowo/*"),
            ran.returncode,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.migration", description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--places", type=int, default=120)
    parser.add_argument("--beside", metavar="PYTHON", help="a Python with another version of cowo")
    options = parser.parse_args()
    cases = {
        "`--check` alone": (sys.executable, False, False),
        "With `--find` and `{junit}`": (sys.executable, True, True),
    }
    if options.beside:
        cases["The other version"] = options.beside, False, False
    header = ["Case", "Suite runs", "Agents", "Requests", "MB sent", "Seconds", "Right"]
    rows = (
        [name, *trial(options.project, options.places, python, find=find, junit=junit)]
        for name, (python, find, junit) in cases.items()
    )
    table([*header, "Wrong", "Commits", "Side branches", "Exit code"], rows)


if __name__ == "__main__":
    main()
