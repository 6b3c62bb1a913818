"""A cap holds, however the run is started again and whatever it starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import cowo
from cowo import _budget_variable, runs
from cowo.testing import Reply
from tests.support import cowo_command
from tests.views.common import script


@pytest.mark.parametrize(
    ("options", "env", "again"),
    [
        ([], {"COWO_BUDGET": "1000"}, ["resume", "r"]),
        (["--budget", 1000], {}, ["run", "flow.py", "--run-id", "r"]),
    ],
)
def test_a_run_keeps_its_cap_until_it_is_given_another(model, options, env, again):
    script("import cowo; cowo.dag(cowo.task('a') >> cowo.task('b')).run()")
    first = cowo_command("run", "flow.py", "--run-id", "r", *options, model=model, **env)
    assert first.returncode == cowo_command(*again, model=model).returncode == 3
    assert cowo_command(*again, model=model).returncode == 3 and len(model.requests) == 1
    assert cowo_command(*again, "--budget", "none", model=model).returncode == 0


def test_a_child_process_spends_only_under_a_cap_of_its_own(model):
    script("import cowo, sys; cowo.run(cowo.agent(sys.argv[1]))", "child.py")
    script("""
        import os, subprocess, sys, cowo
        child = sys.executable, "child.py"
        subprocess.run([*child, "uncapped"])
        subprocess.run([*child, "capped"], env={**os.environ, "COWO_BUDGET": "50000"})
        cowo.dag(cowo.task("parent")).run()
    """)
    drawn = cowo_command("graph", "flow.py", model=model)
    assert drawn.returncode == 0 and "under `cowo graph`" in drawn.stderr and not model.requests
    ran = cowo_command("run", "flow.py", "--budget", 50_000, model=model, COWO_BUDGET="900000")
    assert "a cap of its own" in ran.stderr and model.prompts == ["capped", "parent"]


@pytest.mark.parametrize("command", [[], ["-m", "cowo", "run"]])
def test_cowo_budget_is_not_spent_again_by_each_child(model, command):
    script("import cowo, sys; cowo.run(cowo.agent(sys.argv[1]))", "child.py")
    script("""
        import os, subprocess, sys, cowo
        child = sys.executable, "child.py"
        subprocess.run([*child, "inherited"])
        subprocess.run([*child, "given"], env={**os.environ, "COWO_BUDGET": "50000"})
        if not os.fork():
            try:
                cowo.run(cowo.agent("forked"))
            finally:
                os._exit(0)
        os.wait()
        cowo.run(cowo.agent("parent"))
        print(cowo.spent.total, int(os.environ["COWO_BUDGET"]))
    """)
    env = os.environ | model.env | {"COWO_BUDGET": "50000"}
    program = [sys.executable, *command, "flow.py"]
    ran = subprocess.run(program, env=env, capture_output=True, text=True)
    assert "a cap of its own" in ran.stderr and ran.stdout == "50000 50000\n"
    assert model.prompts == ["given", "parent"]


def test_concurrency_is_one_limit_for_the_whole_run(model):
    model.reply = lambda request: Reply("ok", delay=0.1)
    script("""
        import asyncio, cowo
        def graph(name):
            return cowo.dag([cowo.task(f"{name} {n}") for n in range(3)])
        async def blocks_the_loop(ups):
            return graph("blocking").run()
        async def main():
            await asyncio.gather(
                graph("a").arun(concurrency=8),
                graph("b").arun(concurrency=8, run_id="inner"),
                cowo.dag(cowo.task("c") >> cowo.step(blocks_the_loop)).arun(concurrency=8),
            )
        cowo.run(main())
    """)
    assert cowo_command("run", "flow.py", "--concurrency", 2, model=model).returncode == 0
    assert len(model.requests) == 10 and model.peak <= 2


@pytest.mark.parametrize("inner", ["'inner'", "uuid.uuid4().hex"])
def test_an_inner_runs_spend_counts_once_against_both(model, inner):
    script(f"""
        import uuid, cowo
        try:
            cowo.dag(cowo.task("a") >> cowo.task("b")).run(run_id={inner})
        finally:
            print(cowo.spent.spent())
    """)
    for arguments in (["run", "flow.py", "--run-id", "r", "--budget", 1000], ["resume", "r"]):
        ran = cowo_command(*arguments, model=model)
        assert (ran.returncode, ran.stdout, model.prompts) == (3, "1000\n", ["a"])
    ran = cowo_command("resume", "r", "--budget", "none", model=model)
    outer = runs.load("r").summary
    assert int(ran.stdout) == outer.usage.total == model.billed.total
    assert sum(runs.load(run).summary.usage.total for run in outer.inner_runs) == model.billed.total


def test_a_run_is_out_of_budget_while_refused_work_is_left_undone(model):
    script("""
        import sys, cowo
        graph = cowo.dag(cowo.task("a") >> cowo.task("b"))
        cowo.spent.total = 1000
        graph.run(return_exceptions=True)
        if sys.argv[1:]:
            cowo.spent.total = None
            graph.run()
    """)
    assert cowo_command("run", "flow.py", model=model).returncode == 3
    assert cowo_command("run", "flow.py", "again", model=model).returncode == 0
    cowo.spent.total = 0
    cowo.dag(cowo.task("c")).run(return_exceptions=True)
    assert [run.status for run in runs.recent()] == ["out of budget", "succeeded", "out of budget"]


def test_limits_that_the_script_puts_in_its_environment_hold(model):
    script("""
        import os, cowo
        os.environ.update(COWO_BUDGET="1000", COWO_CONCURRENCY="3")
        cowo.dag(cowo.task("a") >> cowo.step(lambda ups: print(cowo.limiter.limit))).run()
        cowo.dag(cowo.task("b")).run()
    """)
    ran = cowo_command("run", "flow.py", model=model)
    assert (ran.returncode, ran.stdout, model.prompts) == (3, "3\n", ["a"])
    assert cowo_command("resume", "last", "--budget", "none", model=model).returncode == 0


@pytest.mark.slow
def test_limits_in_an_env_file_hold_unless_a_flag_replaces_them():
    script("import cowo; print(cowo.spent.total, cowo.limiter.limit)")
    Path("my.env").write_text("COWO_BUDGET=1000\nCOWO_CONCURRENCY=3\n")
    assert cowo_command("run", "flow.py", "--env-file", "my.env").stdout == "1000 3\n"
    assert cowo_command("resume", "last").stdout == "1000 3\n"
    flags = "--budget", 2000, "--concurrency", 2
    assert cowo_command("resume", "last", *flags).stdout == "2000 2\n"


def test_a_child_that_detaches_does_not_take_its_parents_budget(monkeypatch):
    monkeypatch.setattr(os, "environ", {"COWO_BUDGET": "1000 ", "COWO_BUDGET_OWNER": "1"})
    assert _budget_variable.handed_over() == {_budget_variable.CAPPED: "1"}


def test_the_scripts_code_comes_before_its_environment(model):
    script("""
        import os, cowo
        os.environ.update(COWO_BUDGET="1", COWO_CONCURRENCY="8")
        cowo.spent.total, cowo.limiter.limit = 50_000, 1
        cowo.run(cowo.agent("a"))
        print(cowo.spent.total, cowo.limiter.limit)
    """)
    assert cowo_command("run", "flow.py", model=model).stdout == "50000 1\n"


def test_an_empty_budget_in_a_task_group_is_told_briefly(model):
    script("""
        import asyncio, cowo
        async def main():
            async with asyncio.TaskGroup() as group:
                for n in range(20):
                    group.create_task(cowo.agent(f"q{n}"))
        cowo.run(main())
    """)
    ran = cowo_command("run", "flow.py", "--budget", 0, "--quiet", model=model)
    assert ran.returncode == 3 and "budget" in ran.stderr and "cowo resume" in ran.stderr
    assert "Traceback" not in ran.stderr and len(ran.stderr.splitlines()) <= 8
