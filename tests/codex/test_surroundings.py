import os
import pwd
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cowo
from cowo._folders import codex_home, cowo_home
from cowo.testing import shell
from tests.support import Held, using_tool

SCRIPT = """
import cowo, pathlib
pathlib.Path("answer").write_text(cowo.dag(cowo.task("go")).run())
"""
COMMANDS = {
    "cowo": [sys.executable, "-m", "cowo", "run", "flow.py"],
    "python": [sys.executable, "flow.py"],
}


@pytest.fixture
def env(model):
    Path("flow.py").write_text(SCRIPT)
    model.reply = using_tool(shell("echo ran"))
    return {**os.environ, **model.env, "COWO_LIVE": "on"}


@pytest.mark.parametrize("command", COMMANDS)
def test_closed_streams_no_home_and_an_unknown_shell(env, command):
    del env["HOME"]
    env |= {"SHELL": "/no/such/fish", "LANG": "C"}
    closing = ["/bin/sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    env["XDG_STATE_HOME"] = env["COWO_HOME"]
    assert subprocess.run([*closing, *COMMANDS[command]], env=env, check=False).returncode == 0
    assert Path("answer").read_text() == "got: ran\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_reader_of_stderr_that_goes_away(env, model, command):
    Path("flow.py").write_text(
        SCRIPT + "cowo.dag(cowo.task('go')).run(run_id='r')\n" * (command == "python") * 2
    )
    model.reply = held = Held()
    with subprocess.Popen(COMMANDS[command], env=env, stderr=subprocess.PIPE) as process:
        process.stderr.close()
        held.let_go()
    assert process.returncode == 0 and Path("answer").read_text() == "re: go"


def test_a_user_with_no_home_at_all_is_told_what_to_set(monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    for find, variable in ((cowo_home, "COWO_HOME"), (codex_home, "CODEX_HOME")):
        with pytest.raises(cowo.InvalidArgument, match=f"set HOME or {variable}"):
            find({})
        assert find({variable: "/somewhere"}) == Path("/somewhere")


def test_the_callers_own_folder_goes_away(model, tmp_path, monkeypatch):
    (tmp_path / "start").mkdir()
    monkeypatch.chdir("start")
    model.reply = using_tool(shell("echo ran"))

    async def main():
        await cowo.agent("first")
        (tmp_path / "start").rmdir()
        with pytest.raises(cowo.InvalidArgument, match="working folder no longer exists"):
            await cowo.agent("second")
        return await cowo.agent("third", cwd=tmp_path)

    assert cowo.run(main()) == "got: ran\n"


async def test_the_placeholders_of_another_agents_sandbox_are_not_taken_for_keys(model):
    for name in (".aws", ".codex"):
        (Path.home() / name).mkdir()

    def reply(request):
        for name in (".aws", ".codex"):
            shutil.rmtree(Path.home() / name, ignore_errors=True)
        return request.tool_outputs[0] if request.tool_outputs else shell("echo ran")

    model.reply = reply
    assert await cowo.agent("go") == "ran\n"
    assert not re.search(r"HOME/\.(aws|codex)", str(model.requests[0].body))


async def test_a_folder_that_codex_cannot_use_is_named(model, monkeypatch):
    os.mkdir(b"caf\xe9")  # noqa: PTH102
    monkeypatch.setenv("TMPDIR", "/no/such/folder")
    with monkeypatch.context() as inner, pytest.raises(cowo.InvalidArgument, match="not UTF-8"):
        inner.chdir(os.fsdecode(b"caf\xe9"))
        await cowo.agent("go")
    with pytest.raises(cowo.CodexUnavailable, match="TMPDIR"):
        await cowo.agent("go")
    assert not model.requests
