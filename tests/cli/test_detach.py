import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from tests.support import NEVER, Held, cowo_command, eventually

SCRIPT = "import sys, cowo\nprint(cowo.dag(cowo.task('Work.')).run(), sys.argv[1:])"


def test_a_run_outlives_its_terminal(model):
    Path("flow.py").write_text(SCRIPT)
    model.reply = held = Held()
    terminal, its_end = os.openpty()
    command = f"{sys.executable} -m cowo run flow.py --detach --run-id r -- x >said; sleep 60"
    with subprocess.Popen(
        ["sh", "-c", command], stdin=its_end, env=os.environ | model.env, start_new_session=True
    ) as shell:
        eventually(lambda: model.requests and "Its output" in Path("said").read_text())
        os.close(terminal), os.close(its_end)
        os.killpg(shell.pid, signal.SIGHUP)
    held.let_go()
    said = Path("said").read_text()
    assert "cowo watch r\n" in said and "cowo cancel r\n" in said
    assert cowo_command("watch", "r", model=model).returncode == 0
    log = Path(said.split("Its output:")[1].strip())
    assert "re: Work. ['x']" in log.read_text() and log.stat().st_mode & 0o077 == 0


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--detach"]])
def test_an_env_file_that_is_a_pipe_is_read_only_once(options):
    Path("flow.py").write_text("import os\nassert os.environ['KEY'] == 'piped'")
    assert cowo_command("run", "flow.py", "--run-id", "r").returncode == 1
    os.mkfifo("keys")
    threading.Thread(target=Path("keys").write_text, args=["KEY=piped"], daemon=True).start()
    assert cowo_command("resume", "r", "--env-file", "keys", *options).returncode == 0
    assert cowo_command("watch", "r").returncode == 0


def test_it_can_be_stopped_and_a_refusal_reaches_the_terminal(model):
    Path("flow.py").write_text(SCRIPT)
    model.reply = lambda request: NEVER
    started = json.loads(cowo_command("run", "flow.py", "--detach", "--json", model=model).stdout)
    process = psutil.Process(started["pid"])
    try:
        twice = cowo_command("resume", started["id"], "--detach", model=model)
        assert twice.returncode == 1 and started["id"] in twice.stderr and not twice.stdout
        assert cowo_command("cancel", started["id"], model=model).returncode == 0
        assert cowo_command("watch", started["id"], model=model).returncode == 130
    finally:
        if process.is_running():
            process.kill()
