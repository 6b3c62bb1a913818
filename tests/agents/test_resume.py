import itertools

import pytest
from pydantic import BaseModel

import cowo
from cowo import agent, dag, parallel, session, step, task
from cowo.testing import Fault, scripted_model, shell
from tests.support import in_turn, python


class Pair(BaseModel):
    both: tuple[int, int]


@pytest.fixture
def model(scripted_model):
    """Never gives the same answer twice."""
    numbers = itertools.count()
    scripted_model.reply = lambda request: f"answer {next(numbers)}"
    return scripted_model


def prompts_of(model, work):
    model.requests.clear()
    work()
    return sorted(prompt.split("\n")[0] for prompt in model.prompts)


def test_one_failure_reruns_one_agent_and_its_dependants(model, caplog):
    graph, fine = dag([task(f"q{n}") for n in range(20)] >> task("merge")), model.reply
    model.reply = lambda request: Fault(400) if request.prompt == "q7" else fine(request)
    with pytest.raises(cowo.WorkFailed) as raised:
        graph.run()
    run_id = raised.value.run_id
    assert run_id in raised.value.__notes__[0]

    model.reply = fine
    assert prompts_of(model, lambda: graph.run(run_id=run_id)) == ["merge", "q7"]
    assert graph.reused == 19 and "reused 19" in caplog.text


def test_an_edit_reruns_only_what_it_affects(model, tmp_path):
    def run(prompt="a", run_id="r", **options):
        ends = [task(prompt, **options) >> task("after a"), task("b", inputs=["src"])]
        return prompts_of(model, lambda: dag(ends[:: -1 if options else 1]).run(run_id=run_id))

    (tmp_path / "src").mkdir()
    (source := tmp_path / "src/a.py").write_text("1")
    assert run() == ["a", "after a", "b"]
    assert run(timeout=60, retries=1) == []
    assert run("A") == ["A", "after a"]
    assert run(model="other") == ["a", "after a"]
    source.write_text("2")
    assert run() == ["b"]
    assert run(run_id=None) == ["a", "after a", "b"]


def test_what_follows_a_changed_edit_reruns_even_on_the_same_answer(model):
    model.reply = lambda r: (
        "done" if r.tool_outputs or r.prompt == "test" else shell("echo >> edited")
    )

    def run(edit):
        return prompts_of(model, lambda: dag(task("test").after(task(edit))).run(run_id="r"))

    assert (run("x"), run("x"), run("y")) == (["test", "x", "x"], [], ["test", "y", "y"])


def test_identical_calls_keep_separate_answers(model):
    async def votes(count):
        return await parallel([lambda: agent("vote")] * count)

    three = cowo.run(votes(3), run_id="r")
    four = cowo.run(votes(4), run_id="r")
    assert four[:3] == three and len(set(four)) == len(model.requests) == 4


def test_a_callers_own_retry_is_found_again(model):
    async def persist():
        try:
            return await agent("q")
        except cowo.RequestRejected:
            return await agent("q")

    model.reply = in_turn(Fault(400), "second try", "paid again")
    assert cowo.run(persist(), run_id="r") == cowo.run(persist(), run_id="r") == "second try"


def test_replayed_values_keep_their_types(scripted_model):
    graph = dag(task("a", schema=Pair), task("b", schema=dict[int, set[str]]))
    fresh = graph.run(run_id="r")
    assert graph.run(run_id="r") == fresh and graph.reused == 2
    assert isinstance(fresh[0].both, tuple)


def test_a_resumed_session_has_its_history(model):
    async def talk(*prompts):
        async with session() as chat:
            return [await chat.send(prompt) for prompt in prompts]

    model.reply = in_turn(shell("echo from-the-tool"), "one", "two", "three")
    cowo.run(talk("a", "b"), run_id="r")
    assert cowo.run(talk("a", "b", "c"), run_id="r") == ["one", "two", "three"]
    last = model.requests[-1]
    assert len(model.requests) == 4 and last.prompts == ["a", "b", "c"]
    assert any("from-the-tool" in str(item.get("output")) for item in last.body["input"])


def test_an_answer_is_kept_when_its_check_crashes(model):
    with pytest.raises(ZeroDivisionError):
        cowo.run(agent("q", check=lambda answer: 1 / 0), run_id="r")
    assert cowo.run(agent("q", check=lambda answer: True), run_id="r") == "answer 0"


def test_earlier_spend_counts_once(model):
    script = "import cowo; cowo.dag([cowo.task(q) for q in 'ab']).run(run_id='r')"
    with python(script, model) as process:
        assert process.wait() == 0
    cowo.spent.total = 3_000
    for _ in range(2):
        with pytest.raises(cowo.BudgetExceeded):
            dag([task(q) for q in "abcd"]).run(run_id="r")
        assert cowo.spent.spent() == model.billed.total == 3_000


def test_the_id_can_come_from_outside_and_covers_the_whole_process(model):
    script = """
        import asyncio, cowo
        from cowo import agent, dag, task
        print(dag(task("q")).run(), asyncio.run(agent("q")), cowo.run(agent("q")))
    """
    for _ in range(2):
        with python(script, model, COWO_RUN_ID="outside") as process:
            assert process.communicate()[0] == "answer 0 answer 1 answer 2\n"


def test_run_ids_belong_to_a_project(tmp_path, monkeypatch):
    calls = []
    for folder in ("one", "two", "one"):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        dag(step(calls.append, once="k")).run(run_id="r")
    assert len(calls) == 2


@pytest.mark.codex
def test_the_journal_can_be_off(tmp_path):
    with scripted_model(env={"COWO_JOURNAL": "off", "COWO_HOME": str(tmp_path / "h")}) as model:
        for _ in range(2):
            cowo.run(agent("q"), run_id="r")
    assert len(model.requests) == 2 and not list(tmp_path.rglob("*.*"))


def test_calls_that_differ_only_in_inputs_or_model_resume_in_any_order(model, tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").touch()
    options = [{"inputs": ["a"]}, {"inputs": ["b"]}, {"model": "x"}, {"model": "y"}]
    first = dag([task("q", **each) for each in options]).run(run_id="r")
    assert dag([task("q", **each) for each in options[::-1]]).run(run_id="r") == first[::-1]


def test_an_agent_does_not_outdate_itself_by_editing_its_input(model, tmp_path):
    (source := tmp_path / "p").write_text("")
    model.reply = lambda request: "done" if request.tool_outputs else shell("echo fix >> p")
    for _ in range(2):
        dag(task("fix", inputs=["p"])).run(run_id="r")
    assert source.read_text() == "fix\n"


@pytest.mark.parametrize(
    ("status", "kind"), [(402, cowo.UsageLimitReached), (400, cowo.RequestRejected)]
)
def test_a_refusal_in_mid_turn_keeps_the_progress(model, status, kind):
    model.reply = in_turn(shell("echo first"), Fault(status))
    with pytest.raises(kind):
        cowo.run(agent("q"), run_id="r")
    model.reply = in_turn("done")
    assert cowo.run(agent("q"), run_id="r") == "done"
    assert model.requests[-1].tool_outputs == ["first\n"]


def test_a_history_that_is_refused_again_is_dropped(model):
    model.reply = in_turn(shell("true"), Fault(400), Fault(400), "done")
    outcomes = [dag(task("q")).run(run_id="r", return_exceptions=True) for _ in range(3)]
    assert outcomes[-1] == "done" and not model.requests[-1].tool_outputs


@pytest.mark.parametrize("once", [None, "edit"])
def test_changes_count_into_and_out_of_a_steps_agents(model, once):
    model.reply = lambda r: (
        "done" if r.tool_outputs or "test" in r.prompt else shell("echo >> edited")
    )

    def run(edit):
        editing = step(lambda ups: agent(edit), once=once)
        tests = [task("test"), step(lambda ups: agent("nested test"))]
        graph = dag([test.after(editing) for test in tests])
        return set(prompts_of(model, lambda: graph.run(run_id="r")))

    assert (run("x"), run("x")) == ({"x", "test", "nested test"}, set())
    assert run("y") == (set() if once else {"y", "test", "nested test"})
