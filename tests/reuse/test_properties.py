"""After any edits, commits, stashes and kills, a resume gives what a fresh run would, or stops.

`REUSE_SEEDS=200 pytest tests/reuse/test_properties.py` tries more.
"""

import contextlib
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

import cowo
from cowo import agent, dag, task
from cowo._reuse.watcher import LEASE
from tests.reuse.support import obedient, paid, write
from tests.support import NEVER, ROOT, python

WRITER = "tr a-z A-Z < b > out"
REQUESTS = 8


async def program(as_graph):
    if as_graph:
        return await dag(
            task("cat a"), task("grep -l x a b c"), task(WRITER) >> task("cat out")
        ).arun()
    readers = await cowo.parallel([agent("cat a"), agent("grep -l x a b c")])
    await agent(WRITER)
    return [*readers, await agent("cat out")]


def what_a_fresh_run_gives():
    texts = {name: Path(name).read_text().strip() for name in "abc"}
    found = "\n".join(name for name, text in texts.items() if "x" in text)
    return [texts["a"], found or "Done", texts["b"].upper()]


def files_of_the_writer():
    return [path.read_text() if path.exists() else None for path in map(Path, ("b", "out"))]


@pytest.mark.parametrize("seed", range(int(os.environ.get("REUSE_SEEDS", "2"))))
def test_a_resume_equals_a_fresh_run_or_stops(model, checkout, seed):
    chance, as_graph = random.Random(seed), seed % 2 == 0
    settled = None  # The writer's files when a resume last finished.

    def edit():
        write(**{chance.choice(["a", "b", "c", "out", "notes"]): chance.choice(["x", "y", "xy"])})

    def remove():
        Path("out").unlink(missing_ok=True)

    def git():
        commands = ["add --all", "commit -qam Next"], ["stash -u"], ["stash pop"], ["reset --hard"]
        with contextlib.suppress(subprocess.CalledProcessError):
            for command in chance.choice(commands):
                checkout(*command.split())

    def kill():
        nonlocal settled
        settled, last = None, chance.randint(1, REQUESTS)
        model.reply = lambda request: NEVER if len(model.requests) >= last else obedient(request)
        source = (
            "import cowo, tests.reuse.test_properties as test\n"
            f"cowo.run(test.program({as_graph}), run_id='r', outdated='redo')"
        )
        with python(source, model, PYTHONPATH=str(ROOT)) as process:
            while process.poll() is None and len(model.requests) < last:
                with contextlib.suppress(TimeoutError):
                    model.wait_until(lambda: len(model.requests) >= last, timeout=0.05)
        model.wait_until(lambda: not model.in_flight)
        time.sleep(LEASE)  # Until then, a command of the run could still be writing.
        model.reply = obedient
        paid(model)

    def resume():
        nonlocal settled
        try:
            result = cowo.run(program(as_graph), run_id="r")
        except cowo.OutdatedRun as stop:
            assert list(stop.tasks) == [WRITER] and not paid(model)
            assert files_of_the_writer() != settled
            result = cowo.run(program(as_graph), run_id="r", outdated="redo")
        assert result == what_a_fresh_run_gives()
        assert Path("out").read_text() == Path("b").read_text().upper()
        settled = files_of_the_writer()
        paid(model)

    write(a="x", b="y", c="y")
    checkout("add", "--all"), checkout("commit", "--message=Add")
    for _ in range(3):
        for action in chance.choices([edit, remove, git, kill], weights=[8, 1, 6, 3], k=3):
            action()
        resume()
    assert cowo.run(program(as_graph), run_id="r") == what_a_fresh_run_gives() and not paid(model)
    assert cowo.run(program(as_graph)) == what_a_fresh_run_gives()
