import json
import signal
from pathlib import Path

import pytest

import cowo
from cowo import runs
from cowo.testing import Fault
from tests.support import NEVER, cowo_command
from tests.views.common import command, cowo_process, json_of, script


def test_a_script_is_one_run_with_the_commands_options(model, capsys):
    script("WORD = 'beside'", "neighbour.py")
    script("""
        import sys, threading, cowo, neighbour
        cowo.spent.total, cowo.limiter.limit = None, 50
        graph = cowo.dag([cowo.task(f"q{n}") for n in range(3)])
        graph.run(concurrency=8)
        cowo.run(cowo.agent("own model", model="other"))
        threading.Thread(target=cowo.dag(cowo.task("late")).run).start()
        print(__name__, neighbour.WORD, sys.argv[1:], cowo.spent.total, cowo.limiter.limit)
    """)
    options = "--concurrency", 1, "--budget", 900_000, "--model", "chosen", "--provider", model.url
    code, output, errors = command(capsys, "run", "flow.py", "a", "-v", *options, "--", "--model")
    assert (code, output) == (0, "__main__ beside ['a', '-v', '--model'] 900000 1\n")
    assert [request.model for request in model.requests] == ["chosen"] * 3 + ["other", "chosen"]
    assert model.peak == 1 and [run.tasks for run in runs.recent()] == [5]
    assert "[3/3] done #3 q2" in errors and "5 done · 5k of 900k tokens" in errors


def test_exit_codes_and_resume(model, capsys, checkout, monkeypatch):
    script("""
        import pathlib, sys, cowo
        second = cowo.task(lambda ups: pathlib.Path(sys.argv[1]).read_text())
        print(cowo.dag(cowo.task("a") >> second).run())
    """)
    Path("prompt.txt").write_text("b")
    model.reply = lambda request: Fault(400) if request.prompt == "b" else "fine"
    code, _, errors = command(
        capsys, "run", "flow.py", "prompt.txt", "--model", "m", "--run-id", "r"
    )
    assert code == 1 and "failed #2" in errors and "cowo resume r" in errors

    Path("below").mkdir()
    monkeypatch.chdir("below")
    model.reply = lambda request: "mended"
    code, output, _ = command(capsys, "resume", "r", "--budget", 1000, "--json")
    assert (code, json.loads(output)["status"]) == (3, "out of budget")
    assert command(capsys, "resume", "r")[0] == 3
    assert command(capsys, "resume", "r", "--budget", "none", "--quiet") == (0, "mended\n", "")
    assert [(request.prompt, request.model) for request in model.requests] == [
        *(("a", "m"), ("b", "m"), ("b", "m"))
    ]


def test_a_cap_in_dollars_survives_a_resume_with_the_scripts_own_price(model):
    script("""
        import cowo
        cowo.spent.set_price("scripted", input=1, output=1)
        print(cowo.run(cowo.agent("q")), cowo.spent.total_usd)
    """)
    for arguments in (["run", "flow.py", "--budget", "2usd"], ["resume", "last"]):
        ran = cowo_command(*arguments, model=model)
        assert ran.stdout == "re: q 2.0\n", ran.stderr
    assert "1 reused" in ran.stderr and len(model.requests) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_an_interruption(model, number):
    model.reply = lambda request: NEVER
    script("import cowo; cowo.dag(cowo.task('q')).run()")
    with cowo_process(model, "run", "flow.py", "--run-id", "r") as process:
        model.wait_until(lambda: model.in_flight)
        process.send_signal(number)
        _, errors = process.communicate()
    assert process.returncode == 130 and "cowo resume r" in errors and "Traceback" not in errors
    assert runs.recent()[0].status == "interrupted"


def test_the_scripts_own_ending_is_passed_on(capsys):
    assert command(capsys, "run", script("raise SystemExit(7)"))[0] == 7
    code, _, errors = command(capsys, "run", script("raise ValueError('a\\x1b[2J')"))
    assert code == 1 and "ValueError: a\\x1b[2J" in errors and "runpy" not in errors
    assert "runpy" not in command(capsys, "run", script("def ("))[2]

    Path("saved.py").write_bytes("\ufeffimport sys\r\n\r\nprint('é')\r\n".encode())
    assert command(capsys, "run", "saved.py")[:2] == (0, "é\n")


def test_bad_input_is_refused_before_a_run_begins(capsys):
    cowo.dag(cowo.step(len)).run(run_id="plain")
    script("print('ran')")
    for arguments, complaint in [
        (["run", "missing.py"], "is not a file"),
        (["run", "flow.py", "--budget", "lots"], "like 5usd"),
        (["run", "flow.py", "--concurrency", "-1"], "0 or more"),
        (["run", "flow.py", "--run-id", "../x"], "letters, digits"),
        (["run", "flow.py", "--approve-gates"], "goes with --rehearse"),
        (["run", "flow.py", "--rehearsal"], "did you mean --rehearse"),
        (["run", "flow.py", "--budgte=5usd"], "did you mean --budget"),
        (["resume", "plain"], "COWO_RUN_ID=plain"),
    ]:
        code, output, errors = command(capsys, *arguments)
        assert (code, output) == (1, "") and complaint in errors, errors
    assert len(runs.recent()) == 1


def test_a_scripted_model_inside_a_run_is_still_scripted(model, capsys):
    script("""
        import cowo
        from cowo.testing import scripted_model
        with scripted_model(lambda request: "inner"):
            print(cowo.run(cowo.agent("q")))
    """)
    assert command(capsys, "run", "flow.py")[:2] == (0, "inner\n") and not model.requests


def test_how_a_script_failed_is_kept_until_it_succeeds(capsys):
    command(capsys, "run", script("raise SystemExit(7)"), "--run-id", "r")
    assert command(capsys, "watch", "r")[0] == 7

    command(capsys, "run", script("1 / 0"), "--run-id", "r")
    assert command(capsys, "watch", "r")[0] == 1
    assert "ZeroDivisionError" in command(capsys, "show", "r")[1]
    assert json_of(capsys, "show", "r")["run"]["error"]["message"].startswith("division by zero")

    command(capsys, "run", script("pass"), "--run-id", "r")
    assert runs.load("r").summary.error is None


def test_an_env_file_fills_in_variables_and_comes_back_on_resume(model):
    Path("flow.py").write_text("import os\nprint(os.environ['ONE'], os.environ['TWO'])")
    Path("my.env").write_bytes(b"\xef\xbb\xbfONE=1\r\nexport TWO='file'\r\n")
    ran = cowo_command("run", "flow.py", "--env-file", "my.env", model=model, TWO="real")
    assert ran.stdout == "1 real\n"
    assert cowo_command("resume", "last", model=model).stdout == "1 file\n"
    missing = cowo_command("run", "flow.py", "--env-file", "no.env", model=model)
    assert missing.returncode and "cannot read no.env" in missing.stderr
