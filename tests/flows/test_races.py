import asyncio
import random

import pytest

import cowo
from cowo import SKIPPED, dag, each, gate, runs, step, task
from tests.support import FOR_EVER, NEVER, until


def after(seconds, value, label=None, **options):
    async def wait(ups):
        await asyncio.sleep(seconds)
        if isinstance(value, Exception):
            raise value
        return value

    return step(wait, label=label or str(value), **options)


def first(**options):
    return step(lambda ups: ups, join="first", **options)


def test_the_loser_is_interrupted_and_a_resume_never_starts_it(model):
    def reply(request):
        if request.prompt == "quick":
            model.wait_until(lambda: any(each.prompt == "slow" for each in model.requests))
        return NEVER if request.prompt == "slow" else f"re: {request.prompt}"

    def run():
        graph = dag([task("slow"), task("quick")] >> task("Use", join="first"))
        return graph.run(run_id="r"), graph.states, graph.failures

    model.reply = reply
    states = {"slow": "cancelled", "quick": "done", "Use": "done"}
    assert run() == (outcome := ("re: Use\n\n## quick\nre: quick", states, {}))
    loser = runs.transcript(runs.load("r").task("slow"))
    assert "Cancelled: 'quick' came first for 'Use'." in [entry.text for entry in loser]
    model.requests.clear()
    assert run() == outcome and not model.requests
    assert runs.load("r").summary.status == "succeeded"


def test_a_resume_keeps_the_winner_until_it_fails():
    def run(a, b):
        return dag([after(*a, "a"), after(0, 0) >> after(*b, "b")] >> first()).run(run_id="r")

    assert run((0, "A"), (FOR_EVER, "B")) == ["A"]
    assert run((0.05, "A"), (0, "B")) == ["A"]
    assert run((0, ValueError()), (0, "B")) == ["B"]
    assert run((0, "A"), (0.05, "B")) == ["B"]


def test_each_item_of_a_fan_out_keeps_its_own_winner():
    def run(fast):
        def race(n):
            return [after(0.05 * (side != fast[n]), side, f"{side}{n}") for side in "ab"] >> first()

        return dag(step(lambda ups: [0, 1, 2]) >> each(race)).run(run_id="r")

    assert run("aba") == run("bab") == [["a"], ["b"], ["a"]]


def test_only_what_nothing_else_needs_is_cancelled():
    shared, wanted = after(0.05, "shared"), after(0.05, "wanted")
    chain = [shared, after(FOR_EVER, "private")] >> after(0, "chain")
    fan = after(0, [1], "list") >> each(lambda n: after(FOR_EVER, "part"), label="fan")
    race = [chain, wanted, fan, gate("Ok?"), after(0.02, "quick")] >> first()
    graph = dag(race, wanted, shared >> after(0, "other"))
    assert graph.run(run_id="r") == [["quick"], "wanted", "other"]
    cancelled = {name for name, state in graph.states.items() if state == "cancelled"}
    assert cancelled == {"private", "chain", "fan", "part", "Ok?"}
    assert runs.load("r").gates == []


def test_a_queued_loser_costs_nothing(model):
    assert dag([task("a"), task("b"), task("c")] >> first()).run(concurrency=1) == ["re: a"]
    assert len(model.requests) == 1


def test_a_loser_runs_after_all_if_a_later_fan_out_needs_it():
    slow = after(0.05, "slow", once="slow")
    race = [slow, after(0, "quick")] >> first()
    assert dag(race >> each(lambda item: slow >> step(lambda ups: ups[0]))).run() == ["slow"]


def test_failures_and_skips_do_not_win():
    def rivals():
        return [after(0, ValueError("broken"), "bad"), step(len, when=lambda ups: False)]

    graph = dag([*rivals(), after(0.02, None)] >> first())
    assert graph.run() == [None] and list(graph.failures) == ["bad"]
    with pytest.raises(cowo.WorkFailed, match="broken"):
        dag(rivals() >> first().after(after(0, "done"))).run()
    assert dag(rivals()[1] >> first().after(after(0, "done"))).run() is SKIPPED


async def test_a_gate_given_with_after_is_no_rival():
    graph = dag([after(0, "a"), after(FOR_EVER, "b")] >> first().after(gate("Ok?")))
    running = asyncio.create_task(graph.arun())
    await until(lambda: graph.states.get("b") == "cancelled" and graph.states["Ok?"] == "waiting")
    graph.reject()
    assert await running is SKIPPED


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_ends_and_resumes_to_the_same_result(seed):
    def run(timing):
        shape, tasks = random.Random(seed), []
        for number in range(14):

            async def work(ups, number=number, fails=shape.random() < 0.15):  # noqa: B008
                for _ in range(timing.randrange(30)):
                    await asyncio.sleep(0)
                return 1 / 0 if fails else [number, *ups]

            upstream = shape.sample(tasks, min(len(tasks), shape.randrange(4)))
            join = shape.choice(["all", "first", "first"])
            tasks.append(upstream >> step(work, label=str(number), join=join))
        graph = dag(tasks[-2:])
        outcomes = graph.run(run_id="r", return_exceptions=True)
        assert all(graph[end].state != "cancelled" for end in tasks[-2:])
        return [None if isinstance(each, Exception) else each for each in outcomes]

    assert run(random.Random(1)) == run(random.Random(2)) == run(random.Random(3))


def test_a_winner_is_kept_even_if_the_task_that_takes_it_never_started():
    def graph(a, b):
        rivals = [after(a, "a"), after(b, "b")]
        return dag(rivals >> first().after(gate("Ok?", timeout=0.01)))

    with pytest.raises(cowo.WorkFailed, match="nobody answered"):
        graph(0, FOR_EVER).run(run_id="r")
    cowo.approve("r")
    assert graph(0.05, 0).run(run_id="r") == ["a"]


def test_other_rivals_make_a_new_race():
    assert dag([after(FOR_EVER, "a"), after(0, "b")] >> first()).run(run_id="r") == ["b"]
    assert dag((after(0, "a") >> first()).after(after(0, "b"))).run(run_id="r") == ["a"]
