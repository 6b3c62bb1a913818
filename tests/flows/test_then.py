import pytest
from pydantic import BaseModel

import cowo
from cowo import SKIPPED, dag, step, task


class Review(BaseModel):
    worst: str


def test_the_function_gets_the_one_value_and_the_task_takes_options(model):
    async def later(count):
        return f"Report {count + 1}"

    answers = {"Review": Review(worst="the leak"), "Fix the leak": 2, "Report 3": "done"}
    model.reply = lambda request: answers[request.prompt]
    fix = task("Review", schema=Review).then(lambda it: f"Fix {it.worst}", schema=int, label="fix")
    graph = dag(fix.then(later).after(step(lambda ups: "not passed")))
    assert graph.run() == "done"
    assert (graph["fix"].result, graph["later"].result) == (2, "done")


def test_text_gets_the_value_appended(model):
    assert dag(step(lambda ups: 7, label="n").then("Double")).run() == "re: Double\n\n## n\n7"


def test_the_function_is_never_given_a_skipped_result():
    skipped = step(len, when=lambda ups: False)
    assert dag(skipped.then(pytest.fail).after(step(len))).run() is SKIPPED


def test_mistakes_are_refused_before_anything_runs():
    first = task("a")
    with pytest.raises(cowo.InvalidArgument, match=r"then\(\) needs exactly one upstream"):
        dag(task("b") >> first.then(str))
    with pytest.raises(cowo.InvalidArgument, match="one argument"):
        first.then(lambda: "x")
    with pytest.raises(cowo.InvalidArgument, match="sandbox"):
        first.then(str, sandbox="readonly")
