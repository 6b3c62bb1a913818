"""`--pilot`, `--strict-budget` and `--reserve`."""

import random
import re
import time
from pathlib import Path

import pytest

from cowo._cli.pilot import likely_total
from cowo._runtime.pilot import spread_sample
from cowo.testing import Fault, scripted_model
from tests.support import cowo_command

SCRIPTS = {
    "graph": "cowo.dag([cowo.task(f'q{n}') for n in range(5)] >> cowo.task('sum')).run()",
    "gather": """
async def main():
    await asyncio.gather(*(cowo.agent(f'q{n}') for n in range(6)))
asyncio.run(main())""",
    "map": "cowo.run(cowo.map('q', list(range(6))), concurrency=1)",
}


def script(code):
    Path("flow.py").write_text(f"import asyncio, cowo\n{code}\n")
    return "flow.py", "--quiet", "--run-id", "r"


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_pilot_runs_a_few_agents_and_prices_the_rest(model, kind):
    flow = script(f"cowo.spent.set_price('scripted', input=500, output=500)\n{SCRIPTS[kind]}")
    pilot = cowo_command("run", *flow, "--pilot", 2, model=model)
    assert (pilot.returncode, len(model.requests)) == (3, 2)
    assert "ran 2 agents, for $1.00, 2,000 tokens" in pilot.stderr
    assert "to run: 4 agents. At this rate, the rest will cost $0.85 to $4.71" in pilot.stderr
    assert "cowo resume r" in pilot.stderr
    if kind == "graph":
        shown = cowo_command("show", "r", model=model).stdout
        assert "r  piloted" in shown and "$0.85 to $4.71" in shown
        assert not re.search("fail|budget", shown + pilot.stderr)
        assert cowo_command("resume", "r", model=model).returncode == 0
        assert len(model.requests) == 6


def test_a_pilot_samples_all_of_the_work_and_counts_what_will_follow(model):
    model.reply = lambda request: Fault(400) if int(request.prompt) < 10 else ["a", "b"]
    flow = script(
        "cowo.dag([cowo.task(str(n), schema=list[str]) >> cowo.each(cowo.task) for n in range(40)])"
        ".run(concurrency=2)"
    )
    pilot = cowo_command("run", *flow, "--pilot", 4, model=model)
    sample = sorted(map(int, model.prompts))
    assert sample == spread_sample(40, 4) and [number // 10 for number in sample] == [0, 1, 2, 3]
    assert "to run: 42 agents, and their answers will lead to about 74 more" in pilot.stderr
    assert "1 agent FAILED" in pilot.stderr


@pytest.mark.parametrize("size", [1, 3, 10])
def test_the_range_mostly_holds_the_true_cost(size):
    chance, held = random.Random(size), 0
    for _ in range(500):
        costs = [chance.lognormvariate(0, 0.7) for _ in range(size + 50)]
        low, high = likely_total(costs[:size], 50)
        held += low <= sum(costs[size:]) <= high
    assert held >= 0.85 * 500


def test_a_strict_budget_is_kept_by_the_script_and_by_a_resume(model):
    flow = script("cowo.spent.strict = False\ncowo.run(cowo.agent('q'))")
    for command in (["run", *flow, "--budget", 100_000, "--strict-budget"], ["resume", "r"]):
        assert "the cap is strict" in cowo_command(*command, model=model).stderr
    assert not model.requests
    assert cowo_command("resume", "r", "--no-strict-budget", model=model).returncode == 0


@pytest.mark.codex
def test_a_reserve_stops_the_run_or_waits_for_the_reset():
    def reply(request):
        model.account.used_percent += 5
        return "ok"

    flow = script(
        "import os\nwith cowo.defaults(wait_for_reset='WAIT' in os.environ):\n"
        "    cowo.dag([cowo.task(f'q{n}') for n in range(4)]).run(concurrency=1)"
    )
    with scripted_model(reply, login="chatgpt") as model:
        model.account.used_percent = 70
        stopped = cowo_command("run", *flow, "--reserve", "20%", model=model)
        assert "of the plan's window is used, and 20% is to be left" in stopped.stderr
        assert model.account.used_percent == 80
        assert cowo_command("resume", "r", model=model).returncode and len(model.requests) == 2

        model.account.resets_at = resets_at = int(time.time()) + 4
        assert cowo_command("resume", "r", model=model, WAIT="1").returncode == 0
        assert len(model.requests) == 4 and time.time() > resets_at


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--reserve", "0.2", "a percentage"),
        ("--reserve", "100%", "a percentage"),
        ("--reserve", "20%", "share of a ChatGPT plan"),
        ("--pilot", "0", "1 or more"),
    ],
)
def test_bad_flags_cost_nothing(model, flag, value, message):
    refused = cowo_command("run", *script(SCRIPTS["graph"]), flag, value, model=model)
    assert refused.returncode and message in refused.stderr and not model.requests
