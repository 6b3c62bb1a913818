"""How a run's result, its ending and its tasks' outcomes are shown."""

import asyncio
import re

import pytest
from playwright.sync_api import expect

import cowo
from cowo import dag, each, runs, step, task
from cowo._views.shape import critical_path
from cowo.testing import shell
from tests.views.common import HOSTILE, command, json_of, script
from tests.views.test_report import in_chromium, opened

FINDINGS = f"""
    import sys
    import cowo

    class Findings:
        def _repr_markdown_(self):
            code = "```\\nif a < b:\\n```"
            link = "[a link](http://x.invalid) ![](http://x.invalid/i) &#x202e;"
            hostile = {HOSTILE!r}
            return f"# Findings\\n\\n- **high** in a\\\\_b.py\\n\\n{{code}}\\n\\n{{link}}" + hostile

    cowo.set_result(Findings())
    cowo.dag([cowo.step(lambda ups: 1, label=name) for name in ("kept", "lost")]).run()
    cowo.mark("kept", "landed")
    cowo.mark("lost", "rejected", ok=False)
    sys.exit(4)
"""


def path_of(run_id):
    run = runs.load(run_id)
    return [run.task(number).name for number in critical_path({t.id: t for t in run.tasks})]


def test_a_chosen_result_and_exit_code_are_no_crash(capsys):
    code, _, progress = command(capsys, "run", script(FINDINGS), "--run-id", "r")
    assert code == 4 and "run r ended with exit code 4" in progress
    shown = command(capsys, "show", "r")[1]
    assert shown.startswith("r  exit code 4") and "What ended" not in shown
    assert re.search(r"Result\n +Findings\n\s+• high in a_b\.py\n\s+if a < b:", shown)
    assert "[a link](http://x.invalid)" in shown and not {"\x1b", "\u202e"} & set(shown)
    assert re.search(r"1 +landed .*kept\n2 +rejected .*lost", shown)
    assert "exit code 4" in command(capsys, "runs")[1]
    lost = json_of(capsys, "show", "r", "lost")
    assert (lost["state"], lost["outcome"], lost["outcome_is_ok"]) == ("done", "rejected", False)


@in_chromium
@pytest.mark.slow
def test_the_report_lays_out_markdown_and_marks(capsys):
    command(capsys, "run", script(FINDINGS), "--run-id", "r")
    with opened("r") as page:
        expect(page.locator("#status")).to_have_text("exit code 4")
        expect(page.locator("#error")).to_have_count(0)
        expect(page.locator("#result li strong")).to_have_text("high")
        expect(page.locator("#result pre")).to_have_text("if a < b:")
        expect(page.locator("#result a")).to_have_count(0)
        expect(page.locator("#legend")).to_have_text("✓1 landed✗1 rejected")
        page.set_viewport_size({"width": 360, "height": 700})
        expect(page.locator("#tasks").get_by_text("rejected")).to_be_visible()


def test_a_step_shows_its_result_or_the_users_own_frame(capsys, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", secret := "made-up-" + "7q" * 20)
    steps = [
        step(lambda ups: "some output", label="text"),
        step(lambda ups: {"rows": list(range(10**5)), "key": "x" * 290 + secret}, label="large"),
        step(lambda ups: 1 / 0, label="broken"),
    ]
    dag(steps).run(run_id="r", return_exceptions=True)
    assert "Result\n  some output" in command(capsys, "show", "r", "text")[1]
    large = command(capsys, "show", "r", "large")[1]
    assert "11, ...]" in large and "made-up" not in large
    frames = re.findall(r'File "(.*?)"', runs.load("r").task("broken").error.trace)
    assert frames == [__file__]


def test_the_critical_path_leaves_out_a_races_loser():
    async def slow_to_stop(ups):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.05)

    async def win(ups):
        await asyncio.sleep(0.01)

    rivals = [step(win, label="winner"), step(slow_to_stop, label="loser")]
    dag(rivals >> step(lambda ups: None, label="after", join="first")).run(run_id="r")
    assert path_of("r") == ["winner", "after"]


def test_the_critical_path_ends_at_the_last_task_that_the_budget_allowed(model):
    chain = task("one", label="one") >> task("two", label="two") >> task("three", label="three")
    with pytest.raises(cowo.BudgetExceeded):
        dag(chain, chain >> task("four")).run(run_id="r", budget=1000)
    assert path_of("r")[0] == "one"


@in_chromium
def test_the_report_of_inner_runs_long_diffs_and_unpriced_models(model, checkout, capsys):
    write = "for n in $(seq 30); do seq 3000 > file$n.txt; done"
    model.reply = lambda r: shell(write) if r.prompt == "write" and not r.tool_outputs else "Done."
    cowo.spent.set_price("scripted", input=1234, output=1234)
    failing = step(lambda ups: [0]) >> each(lambda n: step(lambda ups: 1 / n))
    work = task("write", worktree=True, label="write " * 20), task("other", model="unpriced")

    async def main():
        await dag(*work, failing).arun(run_id="inner", return_exceptions=True)

    cowo.run(main(), run_id="r")
    assert "$2.47+" in command(capsys, "show", "r")[1]
    with opened("r") as page:
        expect(page.locator("#figures")).to_contain_text("$2.47+and 1 task with no price")
        for part in "#figures", "#legend", "#failures h2":
            expect(page.locator(part)).to_contain_text(re.compile("2 (tasks )?failed"))
        expect(page.locator("#critical-path")).to_contain_text("inner: ")
        page.locator("#changes a").click()
        diff = page.locator("#details .changes pre").inner_text()
        assert diff.count("diff --git") == diff.count("characters left out") == 30
        cut = "(cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).length"
        assert page.locator("#tasks td:not(:first-child), main").evaluate_all(cut) == 0
