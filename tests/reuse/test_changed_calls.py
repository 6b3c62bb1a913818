"""A call that the journal does not know may be a new one, or a changed form of a recorded one."""

from pathlib import Path

import pytest

import cowo
from cowo import agent, dag, task
from cowo.testing import Call
from tests.reuse.support import new_connection, obedient, paid
from tests.support import using_tool


def fix(item):
    return f"echo {item} | tee -a fixed.{item}"


async def in_turn(items, **options):
    return [await agent(fix(item), label="fix", **options) for item in items]


async def side_by_side(items):
    return await cowo.pipeline(list(items), lambda item: agent(fix(item), label="fix"))


async def in_a_graph(items):
    graph = dag([task(fix(item), label="fix") for item in items])
    return list(await graph.arun(concurrency=1))


def fixed():
    return sorted(line for file in Path().glob("fixed.*") for line in file.read_text().split())


@pytest.mark.parametrize("program", [side_by_side, in_a_graph])
def test_a_new_item_beside_recorded_ones_just_runs(model, program):
    cowo.run(program("ab"), run_id="r")
    assert cowo.run(program("zab"), run_id="r") == list("zab")
    assert cowo.run(program("yzab"), run_id="r", outdated="keep") == list("yzab")
    assert fixed() == list("abyz")


@pytest.mark.parametrize(("before", "after"), [("ab", "zab"), ("ab", "azb"), ("a", "za")])
def test_keep_gives_a_new_item_no_other_items_answer(model, before, after):
    cowo.run(in_turn(before), run_id="r"), paid(model)
    for _ in range(2):
        with pytest.raises(cowo.OutdatedRun, match="--outdated redo") as raised:
            cowo.run(in_turn(after), run_id="r", outdated="keep")
        assert "--outdated keep" not in str(raised.value)
    assert cowo.run(in_turn(after), run_id="r", outdated="redo") == list(after)
    assert cowo.run(in_turn(after), run_id="r") == list(after)
    assert paid(model) == [fix("z")] and fixed() == sorted(after)


def test_nothing_is_paid_while_a_changed_call_waits_for_its_predecessor(model):
    async def main(item, *new):
        await cowo.parallel([agent(fix(item), label="fix"), *map(agent, new)])

    cowo.run(main("a"), run_id="r"), paid(model)
    with pytest.raises(cowo.OutdatedRun, match="its prompt changed"):
        cowo.run(main("b", "say new"), run_id="r")
    assert not model.requests


def test_keep_knows_calls_of_one_name_by_their_prompts(model):
    cowo.run(in_turn("ab"), run_id="r"), paid(model)
    changed = in_turn("ba", env={"MODE": "new"})
    assert cowo.run(changed, run_id="r", outdated="keep") == ["b", "a"] and not model.requests


@pytest.mark.parametrize("is_lazy", [False, True])
def test_the_stop_for_a_connection_comes_before_the_first_request(model, is_lazy):
    """A connection that the tool opens by itself is its own state, and stops nothing."""

    async def main(*new):
        connection = None if is_lazy else new_connection()

        def balance() -> str:
            nonlocal connection
            connection = connection or new_connection()
            return "1"

        for prompt in new:
            await agent(prompt, lean=True)
        return [await agent(prompt, tools=[balance], lean=True) for prompt in "pq"]

    model.reply = lambda r: obedient(r) if "say" in r.prompt else using_tool(Call("balance"))(r)
    first = cowo.run(main(), run_id="r")
    paid(model)
    if not is_lazy:
        with pytest.raises(cowo.OutdatedRun, match=r"sqlite3\.Connection") as raised:
            cowo.run(main("say new"), run_id="r")
        assert set(raised.value.tasks) == {"p", "q"} and not model.requests
    assert cowo.run(main("say new"), run_id="r", outdated="stop" if is_lazy else "keep") == first
    assert paid(model) == ["say new"]
