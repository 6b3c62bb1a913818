"""Rows for the commands that read recorded runs."""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, megabytes, table
from benchmarks.trials import Figures, timed

COWO = str(Path(sys.executable).with_name("cowo"))
# One real agent's events stand for all of them, since 100,000 turns would take too long.
RECORD = """
import dataclasses, json, sys
import cowo
from cowo import events
from cowo._journal.bills import Bill
from cowo._runtime.scope import current_scope

async def main(size):
    heard = []
    cowo.spent.set_price("scripted", input=1, output=10)
    with events.listen(heard.append):
        await cowo.agent(json.dumps({"asks": "Review this file. " * 10}), label="first")
    run = (await current_scope()).run
    for number in range(size - 1):
        task = run.add_task(f"review {number}", "agent", (1,))
        task.move_to("running")
        for event in heard:
            if isinstance(event, events.TurnStarted | events.UsageReported | events.TurnEnded):
                changes = {"task_id": task.id, "name": task.name}
                if isinstance(event, events.UsageReported):  # No two are priced alike.
                    changes |= {"model": "gpt-5", "usage": cowo.Usage(9000 + number, 0, 300)}
                    run.spend.add([Bill(str(number), "gpt-5", task.name, changes["usage"])])
                run.emit(dataclasses.replace(event, **changes))
        task.succeed(None) if number % 100 else task.fail(cowo.CheckFailed("the tests fail"))

cowo.run(main(int(sys.argv[2])), run_id=sys.argv[1])
"""


def listing(bench: Bench) -> None:
    """`cowo runs`, as a whole process, in a project with many runs."""
    _record(bench, "0", 10)
    [first] = Path(bench.env["COWO_HOME"]).glob("projects/*/0.sqlite")
    rows = []
    for count in map(bench.scaled, (20, 1000, 10_000)):
        for number in range(1, count):
            if not (copy := first.with_stem(str(number))).exists():
                shutil.copy(first, copy)
        cold = _command(bench, "runs")["seconds"]
        trials = {name: partial(_command, bench, name) for name in ("runs", "--help")}
        samples = bench.interleave(trials, 9)
        rows.append([f"{count:,}", *(it.spread() for it in samples.values()), f"{cold:.2f}"])
    table(["Runs", "`cowo runs`", "`cowo --help`", "First, after copying them"], rows)


def reading(bench: Bench) -> None:
    """`cowo show`, `watch` and `report` on an ended run of agents, and opening the report."""
    rows = []
    for size in map(bench.scaled, (100, 10_000, 100_000)):
        _record(bench, run := f"size-{size}", size)
        commands = ("show", run), ("show", run, "first"), ("watch", run), ("report", run)
        seconds = [f"{_command(bench, *command)['seconds']:.2f}" for command in commands]
        page = bench.folder / f"{run}.html"
        rows.append([f"{size:,}", *seconds, megabytes(page.stat().st_size), *_open(page)])
    commands_timed = "`show`", "`show` a task", "`watch`", "`report`"
    table(["Tasks", *commands_timed, "Page", "Opening it", "Opening a task"], rows)


def _record(bench: Bench, run_id: str, size: int) -> None:
    command = [sys.executable, "-c", RECORD, run_id, str(size)]
    subprocess.run(command, env=bench.env, cwd=bench.folder, check=True)


def _command(bench: Bench, *arguments: str) -> Figures:
    with timed() as figures:
        subprocess.run(
            [COWO, *arguments],
            env=bench.env,
            cwd=bench.folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )
    return figures


def _open(path: Path) -> list[str]:
    """Seconds until the page, and then a task's panel, has been painted in Chromium."""
    if not (chromium := shutil.which("chromium")):
        return ["no Chromium"] * 2
    from playwright.sync_api import sync_playwright

    painted = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, seconds = browser.new_page(offline=True), []
        for address in (path.as_uri(), f"{path.as_uri()}#task-1"):
            began = time.perf_counter()
            page.goto(address)
            page.evaluate(painted)
            seconds.append(f"{time.perf_counter() - began:.2f}")
        browser.close()
    return seconds
