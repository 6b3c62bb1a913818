"""What sets calls apart, and that a resume sees what the first run saw."""

import argparse
import asyncio
import dataclasses
import datetime
import functools
import ipaddress
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest
from pydantic import BaseModel

import cowo
from cowo import agent, dag, pipeline, session, step, task
from cowo._reuse.captured import values_of
from cowo._text import digest
from cowo.testing import Call, Reply
from tests.reuse.support import paid, write
from tests.support import eventually, python, using_tool


def closure(customer):
    calls = []

    def orders() -> str:
        calls.append(customer)
        return f"orders of {customer}"

    return orders


class Account:
    def __init__(self, customer):
        self._customer, self.calls, self.lock = customer, 0, threading.Lock()
        self.api_key = os.urandom(8).hex()

    def orders(self) -> str:
        self.calls += 1
        return f"orders of {self._customer}"


def carrying(**values):
    def orders(key=None) -> str:
        return ""

    return values_of(functools.partial(orders, **values), digest).digests


@pytest.mark.parametrize(
    "value_for",
    [
        lambda name: name,
        lambda name: f"postgres://app:madeUp123@db/{name}",
        lambda name: argparse.Namespace(customer=name),
        lambda name: str(uuid.uuid5(uuid.NAMESPACE_DNS, name)),
        lambda name: ipaddress.ip_address(ord(name)),
        lambda name: cowo.Usage(input=ord(name)),
        lambda name: pytest.Mark(name, (), {}, _ispytest=True),
    ],
)
def test_values_of_many_kinds_are_told_apart(value_for):
    assert (
        carrying(key=value_for("a")) == carrying(key=value_for("a")) != carrying(key=value_for("b"))
    )


def test_credentials_and_the_clock_are_no_such_values():
    def made(password):
        url = f"postgres://app:{password}@db/a"
        return carrying(api_key=password, url=url, began=time.time(), now=datetime.datetime.now())

    assert made("old") == made("new")


def with_a_log(customer):
    def orders(state) -> str:
        state["seen"].append(1)
        return f"orders of {state['customer']}"

    return functools.partial(orders, state={"customer": customer, "seen": []})


@pytest.mark.parametrize("tool_for", [with_a_log, closure, lambda name: Account(name).orders])
def test_values_that_tools_carry_set_calls_apart(model, tool_for):
    async def main(names):
        return [await agent("Summarise", tools=[tool_for(name)]) for name in names]

    model.reply = using_tool(Call("orders"))
    cowo.run(main("ab"), run_id="r"), paid(model)
    assert cowo.run(main("bac"), run_id="r") == [f"got: orders of {name}" for name in "bac"]
    assert len(paid(model)) == 1
    # While "a" has not been asked for, "d" may be "a" with a value that differs by chance.
    with pytest.raises(cowo.OutdatedRun, match="a value that its tools"):
        cowo.run(main("da"), run_id="r")
    answers = cowo.run(main("da"), run_id="r", outdated="redo")
    assert answers == ["got: orders of d", "got: orders of a"] and len(paid(model)) == 1


def test_a_tools_own_state_does_not(model):
    async def main():
        tool = closure("a")
        return [await agent(prompt, tools=[tool]) for prompt in "xy"]

    model.reply = using_tool(Call("orders"))
    assert cowo.run(main(), run_id="r") == cowo.run(main(), run_id="r")
    assert paid(model) == ["x", "y"]


def test_an_object_that_differs_may_be_the_same_call(model):
    model.reply = using_tool(Call("orders"))
    cowo.run(agent("q", tools=[Account("a").orders]), run_id="r"), paid(model)
    with pytest.raises(cowo.OutdatedRun, match="a value that its tools"):
        cowo.run(agent("q", tools=[Account("b").orders]), run_id="r")
    for choice in ("keep", "stop"):
        kept = cowo.run(agent("q", tools=[Account("b").orders]), run_id="r", outdated=choice)
        assert kept == "got: orders of a" and not model.requests


def test_a_rotated_credential_in_an_upstream_result_costs_nothing(model):
    source = """
        import os
        from cowo import dag, step, task
        url = step(lambda ups: f"postgres://u:{os.environ['DB_PASSWORD']}@h/new")
        print(dag(url, url >> task("say mail")).run(run_id="r")[0])
    """
    model.reply = lambda request: "Sent"
    for password in ("MadeUp-111", "MadeUp-222"):
        with python(source, model, DB_PASSWORD=password) as process:
            assert process.communicate()[0].startswith(f"postgres://u:{password}@")
    assert len(model.requests) == 1


def test_a_setting_in_env_counts_and_a_credential_does_not(model):
    def run(**env):
        return dag(task("echo $SORT_KEY", env=env)).run(run_id="r")

    assert run(SORT_KEY="name", API_KEY="old", STRIPE_KEY="sk_test_1") == "name"
    assert run(SORT_KEY="date", API_KEY="old", STRIPE_KEY="sk_test_1") == "date"
    assert run(SORT_KEY="name", API_KEY="new", STRIPE_KEY="sk_test_2") == "name"
    assert len(paid(model)) == 2


def test_a_changed_check_judges_the_recorded_answer_again(model):
    def at_least(length):
        return lambda answer: len(answer) >= length or "Longer."

    def renamed(answer):
        return True

    model.reply = lambda request: "a" * len(request.prompts)
    answers = [
        cowo.run(agent("q", check=check), run_id="r")
        for check in (None, at_least(1), renamed, at_least(2), at_least(2), None)
    ]
    assert answers == ["a", "a", "a", "aa", "aa", "aa"] and len(model.requests) == 2


@pytest.mark.parametrize("style", ["pipeline", "gather", "sleep"])
def test_identical_calls_keep_their_answers_whatever_the_timing(model, style):
    numbers, delays = itertools.count(), {"a": 0.4, "b": 0}
    model.reply = lambda request: Reply(str(next(numbers)), delay=delays.get(request.prompt, 0))

    async def first(item):
        await (asyncio.sleep(delays[item]) if style == "sleep" else agent(item))

    async def both(item):
        await first(item)
        return await agent("Tell a joke")

    async def main():
        if style == "gather":
            return await asyncio.gather(*map(both, "ab"))
        return await pipeline(["a", "b"], both)

    answers = cowo.run(main(), run_id="r")
    delays["a"] = 0
    assert cowo.run(main(), run_id="r") == answers and len(set(answers)) == 2


class Findings(BaseModel):
    items: list[str]


@dataclasses.dataclass(frozen=True)
class Batch:
    findings: Findings
    lock: object


def test_what_a_task_does_to_its_inputs_reaches_no_other():
    lock = threading.Lock()
    source = step(lambda ups: {"batch": (Batch(Findings(items=["a", "b"]), lock),)})
    greedy = source >> step(lambda ups: ups[0]["batch"][0].findings.items.pop())
    later = (source >> step(lambda ups: ups[0]["batch"][0])).after(greedy)
    assert dag(later).run() == Batch(Findings(items=["a", "b"]), lock)


async def test_a_fork_has_the_send_that_failed_its_check(model):
    model.reply = lambda request: " | ".join(request.prompts)
    async with session() as chat:
        await chat.send("read")
        with pytest.raises(cowo.CheckFailed):
            await chat.send("fix", check=lambda answer: "tests fail", repairs=0)
        assert await agent("take over", context=chat) == "read | fix | take over"
        assert await chat.send("again") == "read | fix | again"


@pytest.mark.slow
@pytest.mark.parametrize("call", ["subprocess.run({!r}, shell=True)", "subprocess.getoutput({!r})"])
def test_a_once_step_whose_command_ctrl_c_ended_is_not_done(call):
    command = "touch begun; test -e quick || sleep 60; touch published"
    source = (
        "import cowo, subprocess, sys\n"
        f"publish = cowo.step(lambda ups: {call.format(command)}, once='publish')\n"
        "cowo.dag(publish).run(run_id='r', outdated=sys.argv[1])"
    )
    script = [sys.executable, "-c", source]
    with subprocess.Popen(
        [*script, "stop"], start_new_session=True, stderr=subprocess.DEVNULL
    ) as run:
        eventually(Path("begun").exists)
        os.killpg(run.pid, signal.SIGINT)
    write(quick="")
    stopped = subprocess.run([*script, "stop"], capture_output=True, text=True)
    assert "OutdatedRun" in stopped.stderr and not Path("published").exists()
    assert subprocess.run([*script, "redo"]).returncode == 0 and Path("published").exists()


@pytest.mark.parametrize("is_repository", [True, False])
def test_runs_follow_a_project_that_is_moved(model, tmp_path, monkeypatch, repeated, is_repository):
    def run():
        found = step(lambda ups: Path("t").absolute(), once="find")
        read = found >> task(lambda ups: f"cat {ups[0]}")
        return dag(read >> step(lambda ups: sent.append(ups), once="send"), read).run(run_id="r")[1]

    sent, folder = [], tmp_path / "first"
    folder.mkdir(), monkeypatch.chdir(folder), write(t="1", flow="")
    if is_repository:
        subprocess.run(["git", "init", "--quiet"], check=True)
    run(), paid(model)
    for name in ("second", "third"):
        monkeypatch.chdir(folder := folder.rename(tmp_path / name))
        assert run() == "1" and len(sent) == 1 and not paid(model) and not repeated
    write(t="2")
    assert run() == "2"

    subprocess.run(["cp", "-a", folder, tmp_path / "copy"], check=True)
    monkeypatch.chdir(tmp_path / "copy")
    assert cowo.runs.recent() == []
