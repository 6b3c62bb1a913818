"""Changes to ignored files and to a run's logs: which are acts, and which are the user's."""

import sys
import time
from pathlib import Path

import pytest

import cowo
from cowo import dag, task
from tests.reuse.support import obedient, paid, write
from tests.support import NEVER, python


@pytest.fixture
def project(checkout):
    Path("data").mkdir()
    write(**{".gitignore": "data/\n*.db\n.coverage\nbuild/", "data/out.db": "", "out.db": ""})
    checkout("add", "--all"), checkout("commit", "--message=Add")


@pytest.mark.parametrize("file", ["data/out.db", "out.db"])
def test_a_command_that_changed_only_an_ignored_file_has_acted(model, project, file):
    write(load=f"echo row >> {file}; cat shared.txt")
    graph = dag(task("sh load", label="first") >> task("sh load", label="second"))
    graph.run(run_id="r"), paid(model)
    graph.run(run_id="r")
    # The file's time no longer shows that the agents wrote it.
    write(**{"shared.txt": "edited", file: "mine"})
    with pytest.raises(cowo.OutdatedRun) as raised:
        graph.run(run_id="r")
    assert set(raised.value.tasks) == {"first", "second"} and not model.requests


def test_so_has_one_whose_run_was_killed(model, project):
    write(load="echo row >> data/out.db; cat shared.txt")
    model.reply = lambda request: NEVER if request.tool_outputs else obedient(request)
    with python("import cowo; cowo.dag(cowo.task('sh load')).run(run_id='r')", model):
        model.wait_until(lambda: len(model.requests) == 2)
    model.reply = obedient
    time.sleep(0.5), paid(model)
    write(**{"shared.txt": "edited"})
    with pytest.raises(cowo.OutdatedRun, match="sh load"):
        dag(task("say new") >> task("say on"), task("sh load")).run(run_id="r")
    assert not model.requests


def test_caches_and_build_output_are_no_act(model, project):
    write(tests="mkdir -p build; date | tee .coverage build/log > data/.cache/x; cat shared.txt")
    Path("data/.cache").mkdir()
    graph = dag(task("sh tests"))
    graph.run(run_id="r")
    write(**{"shared.txt": "edited"})
    assert graph.run(run_id="r") == "edited"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who reads a pipe.")
@pytest.mark.parametrize("pipe", ["| tee run.log", "2>&1 | cat | tee -a data/run.log"])
def test_a_log_behind_a_pipe_is_the_runs_own(model, project, pipe):
    flow = (
        "import cowo, time\n"
        "print(time.time(), flush=True)\n"
        "graph = cowo.dag(cowo.task('echo fixed > a ;; sh tests'))\n"
        "print(graph.run(run_id='r'))"
    )
    write(tests="true", **{"flow.py": flow})
    line = f"set -o pipefail; {sys.executable} flow.py {pipe}"
    for _ in range(2):
        source = f"import subprocess; subprocess.run(['bash', '-c', {line!r}], check=True)"
        with python(source, model) as process:
            assert "Done" in process.communicate()[0]
    assert len(paid(model)) == 1
