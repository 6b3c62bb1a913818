import os
import sys

import pytest

import cowo
from cowo import agent, command, dag, step, task
from cowo._agents.shell.excerpts import as_plain_text, excerpt
from cowo.testing import shell
from tests.support import eventually, processes, unique_sleep

pytestmark = pytest.mark.codex


def failure_of(node):
    with pytest.raises(cowo.WorkFailed) as raised:
        dag(node).run()
    return raised.value.__cause__


def test_a_failure_goes_back_to_the_agent(model, checkout):
    model.reply = lambda r: "Done" if r.tool_outputs or len(r.prompts) == 1 else shell("touch a")
    tests = command('touch report; echo "$OWN" >&2; test -e a')
    changes = cowo.run(agent("Go", worktree=True, check=tests, env={"OWN": "why"}))
    assert changes.files == ["a"] and "exited with 1.\nwhy\n" in model.requests[1].prompt


def test_a_step_runs_on_the_upstream_changes_once(model, checkout, tmp_path):
    model.reply = lambda r: "Done" if r.tool_outputs else shell("echo new > shared.txt")

    def graph():
        fix = task("Go", worktree=cowo.Worktree(setup="echo ready > made"))
        return dag(fix >> command("cat made shared.txt; touch left; echo $RANDOM$RANDOM"))

    output = graph().run(run_id="r")
    assert output.startswith("ready\nnew\n") and graph().run(run_id="r") == output
    assert dag(command("cat shared.txt; touch left", worktree=True)).run() == "original\n"
    assert not (tmp_path / "left").exists()
    assert dag(command("touch left; echo here")).run() == "here\n"
    assert (tmp_path / "left").exists()


def test_it_is_sandboxed_by_default(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_TOKEN", "hunter2hunter2")
    assert dag(command('echo "[$MADE_UP_TOKEN]"')).run() == "[]\n"
    assert failure_of(command("touch a", sandbox="read-only")).exit_code == 1
    guarded = f"touch {model.codex_home}/a"
    assert failure_of(command(guarded)).exit_code == 1
    assert dag(command(guarded, sandbox="full-access")).run() == ""
    listen = f"{sys.executable} -c 'import socket; socket.create_server((\"127.0.0.1\", 0))'"
    assert "network=True" in str(failure_of(command(listen)))
    assert dag(command(listen, network=True)).run() == ""


@pytest.mark.parametrize("sandbox", ["workspace-write", "full-access"])
def test_its_children_end_with_it(model, sandbox):
    sleep = unique_sleep()
    assert dag(command(f"setsid {sleep} & echo done", sandbox=sandbox)).run() == "done\n"
    error = failure_of(command(f"echo so far; {sleep} & {sleep}", timeout=1.5, sandbox=sandbox))
    assert (error.exit_code, error.output) == (None, "so far\n") and "after 1.5 s" in str(error)
    eventually(lambda: not processes(sleep), timeout=10)


def test_no_more_run_at_once_than_there_are_cores(model, tmp_path):
    line = "mkdir running-{0}; sleep 0.3; echo running-* | wc -w; rmdir running-{0}"
    counts = dag([command(line.format(n)) for n in range(os.cpu_count() + 2)] >> step(list)).run()
    assert max(map(int, counts)) <= os.cpu_count()


@pytest.mark.parametrize(
    "arguments",
    [
        {"line": " "},
        {"line": ["ls"]},
        {"sandbox": "none"},
        {"network": 1},
        {"timeout": 0},
        {"worktree": "main"},
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(cowo.InvalidArgument, match=next(iter(arguments))):
        command(**{"line": "ls", **arguments})


def test_a_long_failure_keeps_its_start_its_cause_and_its_summary():
    passed = "".join(f"test_{n} ok\n" for n in range(50_000))
    cause = "\x1b[31mE   assert 1 == 2\x1b[0m\n"
    output = f"1%\r100%\r\n{passed}{cause}{passed}{'x' * 10**6}\n1 failed\n"
    text = excerpt(as_plain_text(output))
    assert (
        text.startswith("100%\ntest_0 ok") and text.endswith("x\n1 failed") and len(text) < 13_000
    )
    assert "\nE   assert 1 == 2\ntest_0 ok" in text and text.count("lines left out]") == 2


@pytest.mark.parametrize("line", ["false", "! test -e a"])
def test_an_agent_is_not_blamed_for_a_base_that_fails(model, checkout, line):
    model.reply = lambda r: "Done" if r.tool_outputs else shell("touch a")
    with pytest.raises(cowo.CheckFailed) as raised:
        cowo.run(agent("Go", worktree=True, check=command(line), repairs=0))
    for text in (str(raised.value), raised.value.args[0]):
        assert ("already fails on its base" in text) == (line == "false")


def test_a_chain_of_commands_runs_on_the_changes_and_rests_on_copies(model, checkout, tmp_path):
    model.reply = lambda r: "Done" if r.tool_outputs else shell("touch a")
    (tmp_path / ".env").write_text("good")

    def graph():
        fix = task("Go", worktree=cowo.Worktree(copy=".env"))
        with cowo.defaults(env={"WORD": "good"}):
            tests = command("test -e a && grep -q $WORD .env")
        return dag(fix >> command("true") >> tests >> cowo.land(into="out"))

    assert graph().run(run_id="r").landed[0].files == ["a"]
    (tmp_path / ".env").write_text("bad")
    with pytest.raises(cowo.WorkFailed, match="CommandFailed"):
        graph().run(run_id="r")


def test_commands_run_on_changes_as_often_as_they_are_called(model, checkout):
    model.reply = lambda r: "Done" if r.tool_outputs else shell("echo new > shared.txt")

    async def measure():
        changes = await agent("Go", worktree=True, label="fix")
        assert changes.label == "fix"
        assert await dag(command("cat shared.txt", worktree=changes)).arun() == "new\n"
        assert await changes.run("cat shared.txt; exit 3") == (3, "new\n")
        samples = await cowo.parallel([changes.run("date +%N") for _ in range(3)])
        return [sample.output for sample in samples]

    samples = cowo.run(measure(), run_id="r")
    assert len(set(samples)) == 3 and cowo.run(measure(), run_id="r") == samples


CASES = {
    "pass": '<testcase name="{}"/>',
    "fail": '<testcase name="{}"><failure>why</failure></testcase>',
    "skip": '<testcase name="{}"><skipped/></testcase>',
}


def report(**tests):
    cases = "".join(CASES[state].format(name) for name, state in tests.items())
    return f"<testsuite>{cases}</testsuite>"


def test_a_report_is_judged_test_by_test(model, checkout, tmp_path):
    (tmp_path / "report.xml").write_text(report(good="pass", red="fail"))
    checkout("add", ".")
    checkout("commit", "-m", "Add a report")
    tests = command("cp report.xml {junit}; false")
    edits = {
        report(good="pass", red="fail", added="pass"): None,
        report(good="fail", red="fail"): "broken: good.\ngood\nwhy",
        report(good="skip", red="fail"): "missing or skipped",
        report(red="pass"): "missing or skipped",
        report(good="pass", red="fail", added="fail"): "broken: added",
        report(good="pass", red="pass"): "exited with 1",
        "cut off <": "no JUnit report",
    }
    model.reply = lambda r: "Done" if r.tool_outputs else shell(f"echo '{r.prompt}' > report.xml")
    fixes = [task(text, worktree=True, check=tests, repairs=0) for text in edits]
    for result, complaint in zip(
        dag(fixes).run(return_exceptions=True), edits.values(), strict=True
    ):
        assert complaint in str(result) if complaint else result.changed

    assert dag(tests).run() == ""
    (tmp_path / "report.xml").write_text(report(good="fail"))
    assert "broken: good" in str(failure_of(tests))
