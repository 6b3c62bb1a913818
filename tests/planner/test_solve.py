"""From a goal to a solution, on the real codex binary."""

import json

import pytest
from markdown_it import MarkdownIt

import cowo
from cowo import NodeGaveUp, Plan
from cowo.testing import Call, Fault
from tests.planner.team import (
    FIXTURE,
    asked,
    draft,
    orders,
    plan_using,
    report,
    role,
    team,
    wrote,
)
from tests.support import in_turn

TEAPOTS = draft(
    ("sales", "", "demand", "see what sold before"),
    ("survey", "", "demand quotes", "telephone customers"),
    ("advise", "demand", "advice"),
    results="advice quotes",
)
MERGED = {
    "conflicts": [{"conflict": "6 or 90.", "resolution": "In between."}],
    "body": {"json": '{"units": 40}'},
    "notes": ["A small survey."],
}


def sales(request):
    if not request.tool_outputs:
        return Call("orders", {"product": "teapot"})
    return wrote(demand={"units": int(request.tool_outputs[0])})


def teapot_team(**changes):
    parts = {
        "plan": TEAPOTS,
        "match": {"sales 1": ["orders"], "survey 1": []},
        "sales": sales,
        "survey": wrote(["From memory."], demand={"units": 90}, quotes=["More pots!"]),
        "merge": MERGED,
        "advise": wrote(advice={"order": 40}),
        "report": report("advice", "quotes", title="Teapots", recommendations=["Order soon."]),
    }
    return team(**parts | changes)


async def test_a_goal_is_planned_run_and_compiled(model, caplog):
    model.reply = teapot_team()
    solution = await cowo.solve("Stock more teapots?", tools=[orders], concurrency=1, run_id="r")

    assert "Count past orders." in asked(model, "match")[0].prompt
    merging, advising = asked(model, "merge")[0].prompt, asked(model, "advise")[0].prompt
    assert '{"units": 6}' in merging and '{"units": 90}\nNote: "From memory."' in merging
    assert '{"units": 40}' in advising and "A small survey." in advising
    assert '"units": 90' not in advising and "More pots!" not in advising

    assert (solution.title, solution.recommendations) == ("Teapots", ["Order soon."])
    assert solution.sections[0].cites == ["advice", "quotes"]
    assert {name: artifact.body for name, artifact in solution.artifacts.items()} == {
        "demand": {"units": 40},
        "quotes": ["More pots!"],
        "advice": {"order": 40},
    }
    demand = solution.artifacts["demand"]
    assert demand.versions == {"sales": {"units": 6}, "survey": {"units": 90}}
    assert (demand.notes, demand.conflicts[0].resolution) == (["A small survey."], "In between.")
    assert {name: node.state for name, node in solution.nodes.items()} == dict.fromkeys(
        ["sales", "survey", "advise", "synthesize demand"], "done"
    )
    about = solution.metadata
    assert (about.complete, about.run_id, about.models) == (True, "r", ["scripted"])
    assert about.usage == model.billed and model.peak == 1

    assert about.unmet_needs == {"survey": ["telephone customers"]}
    assert "survey: telephone customers" in caplog.text
    assert "no tool\ntelephone customers" in asked(model, "survey")[0].prompt
    for text in (str(solution), solution.to_markdown(), solution.to_json()):
        for part in ("Order 40.", "Order soon.", "More pots!", "In between.", "telephone", "done"):
            assert part in text
    assert Plan.from_json(json.dumps(json.loads(solution.to_json())["plan"])) == solution.plan


async def test_wiring_faults_go_back_for_a_bounded_repair(model):
    loop = draft(("a", "y", "x"), ("b", "x", "y"), results="y")
    large = draft(("a", "", "x"), ("b", "", "x"), ("c", "", "x"), results="x")
    model.reply = in_turn(loop, large, draft(("a", "", "x"), results="x"))
    plan = await cowo.plan("A goal.", max_nodes=2)
    assert [node.name for node in plan.nodes] == ["a"] and len(model.requests) == 3
    assert "cycle" in model.prompts[1] and "3 nodes, and the limit is 2" in model.prompts[2]

    model.reply = in_turn(loop)
    with pytest.raises(cowo.CheckFailed, match="cycle"):
        await cowo.solve("A goal.", repairs=1)
    assert len(model.requests) == 5


async def test_a_resumed_run_neither_plans_nor_pays_again(model):
    cowo.spent.total = 0
    with pytest.raises(cowo.BudgetExceeded):
        await cowo.solve("Teapots?", tools=[orders], run_id="r")
    assert not model.requests

    def spend_the_rest(request):
        cowo.spent.total = cowo.spent.spent() + 1_000
        return MERGED

    cowo.spent.total = None
    model.reply = teapot_team(merge=spend_the_rest, survey=in_turn(Fault(500), None))
    with pytest.raises(cowo.BudgetExceeded) as caught:
        await cowo.solve("Teapots?", tools=[orders], run_id="r", partial=True)
    assert {"sales", "survey", "synthesize demand"} <= caught.value.results.keys()

    cowo.spent.total = None
    model.requests.clear()
    solution = await cowo.solve("Teapots?", tools=[orders], run_id="r")
    assert list(map(role, model.requests)) == ["advise", "report"]
    assert solution.nodes["sales"].reused and solution.metadata.usage == model.billed

    model.requests.clear()
    solution.plan.nodes[2].instructions = "Say how few."
    await solution.plan.arun(tools=[orders], run_id="r")
    assert list(map(role, model.requests)) == ["advise"]


async def test_a_node_that_gives_up_is_a_failure_and_no_answer(model):
    plan = Plan.load(FIXTURE)
    gave_up = wrote(["Nobody answered."], completed=False, demand=0, quotes=[])
    citing = in_turn(report("quotes"), report("advice", "demand"))
    model.reply = teapot_team(survey=gave_up, report=citing)
    with pytest.raises(cowo.WorkFailed, match="Nobody answered") as caught:
        await plan.arun(tools=[orders], run_id="r")
    assert isinstance(caught.value.failures["survey"], NodeGaveUp)
    assert "partial=True" in str(caught.value.__notes__)
    assert not asked(model, "report")

    solution = await plan.arun(tools=[orders], run_id="r", partial=True)
    assert not solution.metadata.complete and "INCOMPLETE" in str(solution)
    assert solution.nodes["survey"].state == "failed"
    assert "Nobody answered." in solution.nodes["survey"].error
    assert solution.artifacts.keys() == {"demand", "advice"}
    assert solution.artifacts["demand"].writers == ["sales"]
    assert "did not finish\nsurvey" in asked(model, "merge")[0].prompt
    assert "given no artifact 'quotes'" in asked(model, "report")[1].prompt

    model.reply = teapot_team()
    assert (await plan.arun(tools=[orders], run_id="r")).metadata.complete
    assert len(asked(model, "sales")) == 2  # Its tool call, and its answer.


async def test_a_partial_solution_needs_no_report(model):
    model.reply = team(only=wrote(out="paid for"), report=Fault.context_too_long())
    with pytest.raises(cowo.WorkFailed) as caught:
        await plan_using().arun(run_id="r")
    assert "partial=True" in str(caught.value.__notes__)

    solution = await plan_using().arun(run_id="r", partial=True)
    assert not solution.metadata.complete and solution.artifacts["out"].body == "paid for"
    assert solution.nodes["compile report"].state == "failed" and not solution.sections
    assert "These did not finish: compile report" in str(solution) and "paid for" in str(solution)
    assert len(asked(model, "only")) == 1

    model.reply = team(only=Fault(400))
    with pytest.raises(cowo.WorkFailed):
        await plan_using().arun(partial=True)


def test_citations_must_exist_and_a_models_text_stays_text(model):
    hostile = "<img src=x> ![a](http://x.invalid) `b` _c_ d_e\x1b[2J\n===\n\n    # f\n```"
    section = {"heading": hostile, "text": hostile, "cites": ["out"]}
    fields = {"title": hostile, "summary": hostile, "recommendations": [hostile]}
    model.reply = team(
        only=wrote([hostile], out=[hostile]),
        report=in_turn(report("rumour"), report(sections=[section], **fields)),
    )
    solution = plan_using().dag().run()
    assert "rumour" in asked(model, "report")[1].prompt

    assert "\x1b" not in solution.to_text() + solution.to_markdown() + solution.to_json()
    assert json.loads(solution.to_json())["artifacts"]["out"]["body"] == [hostile]
    blocks = MarkdownIt().parse(solution.to_markdown())
    parts = [part for block in blocks for part in block.children or ()]
    assert {part.type for part in parts} == {"text", "softbreak", "code_inline"}
    assert {part.content for part in parts if part.type == "code_inline"} == {
        "http://x.invalid",
        "b",
    }
    assert [block.type for block in blocks].count("heading_open") == 7
    assert [json.loads(block.content) for block in blocks if block.tag == "code"] == [[hostile]]


@pytest.mark.parametrize(
    ("goal", "options", "complaint"),
    [
        (" ", {}, "the goal is empty"),
        (None, {}, "the goal must be text"),
        ("x" * 100_001, {}, "the limit is 100,000"),
        ("A goal.", {"max_nodes": 0}, "max_nodes must be"),
        ("A goal.", {"concurrency": -1}, "concurrency"),
        ("A goal.", {"sandbx": "read-only"}, "did you mean 'sandbox'"),
        ("A goal.", {"schema": int}, "takes no schema"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_bad_input_is_refused_before_any_turn(goal, options, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        await cowo.solve(goal, **options)
