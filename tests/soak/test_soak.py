"""The features together, under faults, kills and resumes. `SOAK_SEEDS=0:1000` runs more seeds."""

import contextlib
import json
import os
import random
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest

import cowo
from cowo import Usage
from cowo.testing import Call, Fault, Reply
from tests.soak import workflow
from tests.support import NEVER, ROOT, eventually, processes, servers

SEEDS = range(*map(int, os.environ.get("SOAK_SEEDS", "0:4").split(":")))
TRANSPORTS = "http", "websocket"
SECRET = "made-up-soak-secret-7f3a"
DEAREST_REQUEST = 12_000


class Disturbances:
    """The workflow's model, with bills that vary, and a few faults and kills."""

    def __init__(self, model, chance):
        self.model, self.chance = model, chance
        self.script = None
        self.happened, self.bills = [], []
        self.planned = {
            chance.randrange(12): chance.choice(["429", "500", "cut", "server", "script"])
            for _ in range(chance.randint(1, 4))
        }
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.happened.append(kind := self.planned.get(len(self.happened)))
            usage = Usage(self.chance.randint(500, 10_000), 400, self.chance.randint(10, 2_000))
        match kind:
            case "429" | "500":
                return Fault(int(kind))
            case "cut":
                return Reply("half", deltas=2, cut=True)
            case "server":
                for server in servers(self.model):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        server.kill()
                return NEVER
            case "script":
                self.script.kill()
                return NEVER
        answer = workflow.answer(request)
        is_call = isinstance(answer, Call)
        self.bills.append(usage.total)
        return Reply(calls=[answer], usage=usage) if is_call else Reply(answer, usage=usage)

    def start(self, seed, **options):
        """The script's result, or None if it was killed or ran out of budget."""
        command = [sys.executable, "-m", "tests.soak.workflow", str(seed), json.dumps(options)]
        env = {**os.environ, **self.model.env, "PYTHONPATH": str(ROOT), "SOAK_TOKEN": SECRET}
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=env, text=True, **pipes) as self.script:
            try:
                output, errors = self.script.communicate(timeout=100)
            finally:
                self.script.kill()
        with contextlib.suppress(AssertionError):
            eventually(lambda: not processes("", self.model), timeout=20)
        left = [(it.status(), it.ppid(), it.cmdline()[:3]) for it in processes("", self.model)]
        assert not left, f"{left} after {self.happened}"
        assert SECRET not in output + errors
        if self.script.returncode == -9 or ("budget" in options and "BudgetExceeded" in errors):
            return None
        assert self.script.returncode == 0, errors
        return json.loads(output)


def recorded_bills(model):
    """The totals that were reported, and the number of requests that were charged an estimate."""
    [journal] = Path(model.env["COWO_HOME"]).rglob("soak.sqlite")
    with contextlib.closing(sqlite3.connect(journal)) as database:
        rows = database.execute("SELECT input + output, estimated FROM spend").fetchall()
    reported = Counter(total for total, estimated in rows if total and not estimated)
    return reported, sum(bool(estimated) for _, estimated in rows)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("seed", "scripted_model"),
    [pytest.param(seed, {"transport": TRANSPORTS[seed % 2]}, id=str(seed)) for seed in SEEDS],
    indirect=["scripted_model"],
)
def test_a_disturbed_run_ends_as_an_undisturbed_one(model, checkout, monkeypatch, tmp_path, seed):
    for number in range(workflow.FILES):
        Path(f"file{number}.txt").write_text(f"line {number}\n")
    checkout("add", "--all")
    checkout("commit", "--quiet", "--message=Files")
    checkout("clone", "--quiet", ".", str(clone := tmp_path.with_name(f"{tmp_path.name}-clone")))
    model.reply = workflow.answer
    expected = workflow.run(seed)
    billed_before = model.billed.total

    monkeypatch.chdir(clone)
    chance = random.Random(seed)
    model.reply = disturbances = Disturbances(model, chance)
    cache = clone.with_name(f"{clone.name}-cache")
    options = {"run_id": "soak", "concurrency": chance.choice([1, 3, 16])}
    options |= {"cache": str(cache)} if chance.random() < 0.5 else {}

    result = None
    if chance.random() < 0.5:
        cap = chance.randint(15_000, 60_000)
        result = disturbances.start(seed, budget=cap, **options)
        assert model.billed.total - billed_before <= cap + DEAREST_REQUEST
    while result is None:
        result = disturbances.start(seed, **options)
    assert result == expected

    billed, (reported, estimates) = Counter(disturbances.bills), recorded_bills(model)
    assert reported <= billed and (billed - reported).total() <= estimates
    assert not estimates or {"cut", "server", "script"} & {*disturbances.happened}
    usage = cowo.runs.load("soak").summary.usage
    assert usage.total - usage.estimated == sum(reported.elements())

    requests = len(model.requests)
    assert disturbances.start(seed, **options) == expected and len(model.requests) == requests
    assert len(workflow.git("worktree", "list").splitlines()) == 1
    assert not workflow.git("status", "--porcelain")
    stored = [*Path(model.env["COWO_HOME"]).rglob("*"), *cache.rglob("*")]
    assert not [file for file in stored if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert not [request for request in model.requests if SECRET in json.dumps(request.body)]
