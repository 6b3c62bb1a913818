import asyncio
import threading

import pytest

import cowo
from cowo import dag, step, task
from cowo.testing import Fault
from tests.support import NEVER, Held, until


def edges(graph):
    return {(tail.label, head.label) for tail, head in graph.edges}


def test_the_main_job(model):
    a, b = task("Review parser.py"), task("Review lexer.py")
    merge = task(lambda ups: f"Merge these reviews:\n{ups}")
    [a, b] >> merge
    graph = dag(merge)
    report = graph.run(concurrency=8)
    assert report == "re: Merge these reviews:\n['re: Review parser.py', 're: Review lexer.py']"
    assert (graph[a].state, graph[a].result) == ("done", "re: Review parser.py")
    assert (graph["Review lexer.py"].usage.total, graph.usage.total) == (1000, 3000)


def test_text_prompts_get_results_under_their_labels(model):
    data, first = step(lambda ups: {"n": {2, 1}}, label="data"), task("go", label="first")
    last = task("Sum up.").after(task("unrelated"))
    last << [first, data]
    assert dag(last).run() == 're: Sum up.\n\n## first\nre: go\n\n## data\n{"n": [1, 2]}'
    assert model.prompts[-1].startswith("Sum up.")


def test_operators():
    a, b, c, d, e = map(task, "abcde")
    a >> [b, c] >> d
    e << d << a
    assert edges(dag(e)) == {*zip("aabcda", "bcdded", strict=True)}
    x, y, z = map(task, "xyz")
    [x, y] << z
    assert edges(dag(x, y)) == {("z", "x"), ("z", "y")}
    with pytest.raises(cowo.InvalidArgument, match=r"step\(function\)"):
        a >> print


def test_a_cycle_is_refused_with_its_path():
    a, b, c = map(task, "abc")
    a >> b >> c >> a
    with pytest.raises(cowo.InvalidArgument, match="'c' >> 'a' >> 'b' >> 'c'"):
        dag(c)


def test_labels_stay_text_in_mermaid():
    hostile = task("x", label='a"]\n--> <b>')
    assert dag(step(print).after(hostile)).mermaid().splitlines() == [
        "flowchart LR",
        '    n0("a#34;#93; --#62; #60;b#62;")',
        '    n1["print"]',
        "    n0 -.-> n1",
    ]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: task(""),
        lambda: task(lambda: "no ups"),
        lambda: task("x", cwd="nowhere"),
        lambda: dag(),
        lambda: dag(task("x"), concurrency=2),
        lambda: dag(task("x")).run(concurrency=-1),
        lambda: dag(task("x")).run(concurrency=1.5),
        lambda: dag(task("x")).run(run_id="../up"),
        lambda: dag(task("x") >> task("y"), task("z", inputs=["missing"])).run(),
        lambda: cowo.run(test_operators),
    ],
)
def test_mistakes_cost_nothing(model, mistake):
    with pytest.raises(cowo.InvalidArgument):
        mistake()
    assert not model.requests


def test_a_task_does_not_wait_for_its_level(model):
    deep_one_ran = threading.Event()

    def reply(request):
        if request.prompt == "deep":
            deep_one_ran.set()
        return str(request.prompt != "slow" or deep_one_ran.wait(60))

    async def deep(ups):
        return "deep"

    model.reply = reply
    assert dag(task("slow"), task("quick") >> task(deep)).run() == ["True", "True"]


def test_the_longest_path_goes_first_unless_priority_says_otherwise(model):
    chain = task("long 1") >> task(lambda ups: "long 2") >> task(lambda ups: "long 3")
    dag(task("short"), chain, task("urgent", priority=1)).run(concurrency=1)
    assert model.prompts == ["urgent", "long 1", "long 2", "short", "long 3"]


def test_a_failure_skips_its_dependants_and_nothing_else(model):
    model.reply = lambda request: Fault(400) if request.prompt == "bad" else "fine"
    graph = dag(task("bad") >> task("next") >> task("last"), task("good"))
    with pytest.raises(cowo.WorkFailed, match="'bad': RequestRejected") as raised:
        graph.run(concurrency=1)
    assert (raised.value.results, list(raised.value.failures)) == ({"good": "fine"}, ["bad"])
    assert graph.states == {"bad": "failed", "next": "skipped", "last": "skipped", "good": "done"}

    failure, result = graph.run(return_exceptions=True)
    assert isinstance(failure, cowo.RequestRejected) and result == "fine"


def test_fail_fast(model):
    model.reply = lambda request: Fault(400) if request.prompt == "bad" else NEVER
    graph = dag(task("slow"), task("bad"), task("queued"))
    with pytest.raises(cowo.WorkFailed, match="1 failed"):
        graph.run(concurrency=2, fail_fast=True)
    assert graph.states == {"slow": "cancelled", "bad": "failed", "queued": "cancelled"}
    assert "queued" not in model.prompts


@pytest.mark.parametrize("explicit", [True, False])
async def test_concurrency_changes_at_once(model, explicit):
    model.reply = held = Held()
    cowo.limiter.limit = 2
    graph = dag([task(f"q{n}") for n in range(30)])
    running = asyncio.create_task(graph.arun(concurrency=2 if explicit else None))
    await until(lambda: model.in_flight == 2)

    await asyncio.to_thread(setattr, graph, "concurrency", 20)
    await until(lambda: model.in_flight == 20)
    assert cowo.limiter.running == 0
    graph.concurrency = 0
    held.let_go()
    await until(lambda: len(graph.results) == 20)
    assert len(model.requests) == 20

    model.peak, graph.concurrency = 0, 1
    assert len(await running) == 30 and model.peak == 1


async def test_the_global_limit_is_live_and_shared(model):
    model.reply = held = Held()
    assert cowo.limiter.limit == 16
    cowo.limiter.limit = 3
    both = asyncio.gather(*(dag([task(f"q{n}") for n in range(4)]).arun() for _ in range(2)))
    await until(lambda: model.in_flight == 3)
    cowo.limiter.limit = 6
    await until(lambda: model.in_flight == 6)
    held.let_go()
    await both
    assert model.peak == 6


async def test_one_task_or_the_whole_run_can_be_cancelled(model):
    model.reply = lambda request: NEVER
    graph = dag(task("a"), task("b"), task("c"))
    running = asyncio.create_task(graph.arun(concurrency=2))
    await until(lambda: model.in_flight == 2)
    graph["a"].cancel()
    await until(lambda: "c" in model.prompts)
    cowo.runs.cancel(graph.run_id)
    with pytest.raises(cowo.RunCancelled) as raised:
        await running
    assert isinstance(raised.value.failures["a"], cowo.TaskCancelled)
    assert set(graph.states.values()) == {"cancelled"}


def test_defaults_for_a_graph_and_a_block(model):
    with cowo.defaults(model="block"):
        in_block = task("b")
    dag(task("a"), in_block, task("c", model="own"), model="graph").run()
    assert {r.prompt: r.model for r in model.requests} == {"a": "graph", "b": "block", "c": "own"}


def test_graphs_and_agents_nest_at_concurrency_one(model):
    cowo.limiter.limit = 1

    async def prompt(ups):
        return await cowo.agent(ups[0])

    inner = step(lambda ups: dag(task("x")).run())
    blocking = task(lambda ups: dag(task(ups[0])).run())
    assert dag(inner >> task(prompt) >> blocking).run() == "re: " * 5 + "x"


def test_a_deep_graph_needs_no_recursion():
    async def add_one(ups):
        return sum(ups) + 1

    last = step(add_one)
    for _ in range(4_999):
        last = last >> step(add_one)
    assert dag(last).run() == 5_000


def test_a_secret_in_a_label_is_masked_in_views_and_not_in_prompts(model, monkeypatch):
    monkeypatch.setenv("JIRA_PROJECT_KEY", "BILLING")
    graph = dag(task("List BILLING") >> task("Rank."))
    assert "## List BILLING" in graph.run()
    assert [*graph.states] == ["List [secret JIRA_PROJECT_KEY]", "Rank."]
