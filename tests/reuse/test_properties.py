"""Whatever happens during and between runs, a resume gives what a fresh run would, or stops.

No effect happens twice unasked, and a resume that nothing has disturbed sends no request.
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
from cowo._reuse.activities import LEASE
from cowo.testing import Call
from tests.reuse.support import new_connection, obedient, write
from tests.support import NEVER, ROOT, python

READERS = ["cat a", "grep -l x a b c", "sh look"]
WRITERS = ["tr a-z A-Z < b > out", "sh codemod"]
"""One names its files. The other names none, and also adds to a tally, so that it always acts."""
MAIL = "Send the mail"
SCRIPTS = {
    "look": "sleep 0.1; cat c data/d",
    "codemod": f"{WRITERS[0]}; echo 1 >> tally",
    ".gitignore": "data/",
}
REQUESTS = 12


def mail_tool(customer, carries):
    carried = {
        "name": lambda: customer,
        "clock": lambda: (customer, time.monotonic()),
        "connection": new_connection,
    }[carries]()
    if carries == "connection":
        carried.execute(f"CREATE TABLE t AS SELECT '{customer}'")

    def mail() -> str:
        row = carried.execute("SELECT * FROM t").fetchone() if carries == "connection" else carried
        return row[0]

    return mail


async def program(as_graph, writer, carries, customer):
    mailed = await agent(MAIL, tools=[mail_tool(customer, carries)], lean=True)
    if as_graph:
        answers = await dag(*map(task, READERS), task(writer) >> task("cat out")).arun()
    else:
        answers = await cowo.parallel(list(map(agent, READERS)))
        await agent(writer)
        answers.append(await agent("cat out"))
    return [mailed, *answers]


def what_a_fresh_run_gives(customer):
    texts = {name: Path(name).read_text().strip() for name in ("a", "b", "c", "data/d")}
    found = "\n".join(name for name in "abc" if "x" in texts[name]) or "Done"
    return [customer, texts["a"], found, f"{texts['c']}\n{texts['data/d']}", texts["b"].upper()]


def replying(request):
    if request.prompt == MAIL:
        return request.tool_outputs[0] if request.tool_outputs else Call("mail")
    return obedient(request)


class Scenario:
    def __init__(self, seed, model, git):
        self.chance = random.Random(seed)
        self.model = model
        self.git = git
        self.writer = WRITERS[seed // 2 % 2]
        self.carries = ["name", "name", "clock", "connection"][seed // 4 % 4 if seed > 3 else seed]
        self.shape = seed % 2 == 0, self.writer, self.carries
        self.customer = "p"
        self.have_acted = set()
        """The prompts of the agents that have had their effect."""

    def run(self, edit_at=None, **options):
        """Return the answers, or the stop. The user saves a file at the request `edit_at`."""

        def reply(request):
            if len(self.model.requests) == edit_at:
                self.edit("abc")
            return replying(request)

        self.model.reply = reply
        self.model.requests.clear()
        try:
            outcome = cowo.run(program(*self.shape, self.customer), run_id="r", **options)
        except cowo.OutdatedRun as stop:
            outcome = stop
        for request in self.model.requests:
            prompt = request.prompt.split("\n")[0]
            if prompt in (self.writer, MAIL) and request.tool_outputs:
                self.have_acted.add(prompt)
            elif options.get("outdated") != "redo":
                assert prompt not in self.have_acted, "an effect was repeated unasked"
        return outcome

    def edit(self, names=("a", "b", "c", "out", "notes", "data/d")):
        write(**{self.chance.choice(names): self.chance.choice(["x", "y", "xy"])})

    def edit_during_a_run(self):
        self.edit("abc"), self.edit("abc")
        self.run(edit_at=self.chance.randint(1, 5), outdated="redo")

    def change_customer(self):
        self.customer = self.chance.choice("pqr")

    def remove(self):
        Path("out").unlink(missing_ok=True)

    def use_git(self):
        commands = ["add --all", "commit -qam Next"], ["stash -u"], ["stash pop"], ["reset --hard"]
        with contextlib.suppress(subprocess.CalledProcessError):
            for command in self.chance.choice(commands):
                self.git(*command.split())

    def kill(self):
        model = self.model
        last = self.chance.randint(1, REQUESTS)
        model.requests.clear()
        model.reply = lambda request: NEVER if len(model.requests) >= last else replying(request)
        source = (
            "import cowo, tests.reuse.test_properties as test\n"
            f"cowo.run(test.program{(*self.shape, self.customer)}, run_id='r', outdated='redo')"
        )
        with python(source, model, PYTHONPATH=str(ROOT)) as process:
            while process.poll() is None and len(model.requests) < last:
                with contextlib.suppress(TimeoutError):
                    model.wait_until(lambda: len(model.requests) >= last, timeout=0.05)
        model.wait_until(lambda: not model.in_flight)
        time.sleep(LEASE)  # Until then, a command of the run could still be writing.
        self.have_acted.clear()  # It was asked to redo, and a resume finishes that.

    def resume(self):
        outcome = self.run()
        if isinstance(outcome, cowo.OutdatedRun):
            # The journal cannot foresee what the program will ask, but it can what files will do.
            assert not self.model.requests or MAIL in outcome.tasks
            outcome = self.run(outdated="redo")
        assert outcome == what_a_fresh_run_gives(self.customer)
        assert Path("out").read_text() == Path("b").read_text().upper()

        is_all_known = self.carries == "name" and self.writer == WRITERS[0]
        again = self.run() if is_all_known else self.run(outdated="keep")
        assert again == outcome and not self.model.requests


@pytest.mark.parametrize("seed", range(int(os.environ.get("REUSE_SEEDS", "4"))))
@pytest.mark.extended
def test_a_resume_equals_a_fresh_run_or_stops(model, checkout, seed):
    Path("data").mkdir()
    write(a="x", b="y", c="y", tally="", **{"data/d": "y"}, **SCRIPTS)
    checkout("add", "--all"), checkout("commit", "--message=Add")
    scenario = Scenario(seed, model, checkout)
    weights = {
        scenario.edit: 7,
        scenario.edit_during_a_run: 4,
        scenario.change_customer: 2,
        scenario.remove: 1,
        scenario.use_git: 5,
        scenario.kill: 2,
    }
    for _ in range(3):
        for action in scenario.chance.choices(list(weights), list(weights.values()), k=3):
            action()
        scenario.resume()
