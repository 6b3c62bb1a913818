"""Plans as data: their wiring, their file, and their view."""

import json

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import cowo
from cowo import InvalidPlan, Need, Plan
from tests.planner.team import FIXTURE, node


def faults(*nodes, results):
    with pytest.raises(InvalidPlan) as caught:
        Plan("A goal.", list(nodes), results.split()).checked()
    return "\n".join(caught.value.faults)


def test_a_version_1_file_opens(tmp_path):
    plan = Plan.load(FIXTURE)
    assert plan.goal == "Should we stock more teapots?"
    assert plan.edges == [("sales", "demand", "advise"), ("survey", "demand", "advise")]
    assert [node.tools for node in plan.nodes] == [["orders"], ["shell"], []]
    assert plan.unmet == {"survey": ["telephone customers"]}
    assert plan.results == ["advice", "quotes"]

    plan.save("copy.json")
    assert Plan.load("copy.json") == plan == Plan.from_json(plan.to_json())
    assert "café" in (tmp_path / "copy.json").read_text(encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same_plan(tmp_path, encoding):
    text = f"\n{FIXTURE.read_text(encoding='utf-8')}\n\n".replace("\n", "\r\n")
    (tmp_path / "plan.json").write_bytes(text.encode(encoding))
    assert Plan.load("plan.json") == Plan.load(FIXTURE)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 1', '"version": 2', "version 2.*upgrade cowo"),
        ('"version": 1,', "", "is not a plan"),
        ('"version": 1', '"version": 1, "sandbox": "full-access"', "sandbox: .* no such field"),
        ('"name": "sales"', '"name": "sales", "mcp": {}', r"nodes\[0\].mcp: .* no such field"),
        ('"tools": []', '"tools": [{"command": "sh"}]', r"nodes\[1\].needs\[1\].tools\[0\]"),
        ('"reads": [],', '"reads": [], "reads": [],', "'reads' appears twice"),
        ('"reads": [],', '"reads": [,', "not valid JSON.*line 8"),
        ('"reads": ["demand"]', '"reads": "demand"', r"nodes\[2\].reads: .*list"),
        ('"name": "sales"', '"name": "my sales"', "'my sales' is not a name"),
        ("Say how many to order.", " ", r"nodes\[2\].instructions: it is empty"),
        ("Say how", "x" * 100_000, "at most 100000 characters"),
        ("Say how", "x" * 4_000_000, "limit of 4,000,000 bytes"),
        ('"reads": []', '"reads": ' + "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_cause(tmp_path, old, new, complaint):
    text = FIXTURE.read_text(encoding="utf-8").replace(old, new)
    (tmp_path / "plan.json").write_text(text, encoding="utf-8")
    with pytest.raises(InvalidPlan, match=complaint):
        Plan.load("plan.json")


def test_a_missing_file_or_folder_is_refused():
    with pytest.raises(InvalidPlan, match=r"cannot read the plan none\.json"):
        Plan.load("none.json")
    with pytest.raises(cowo.InvalidArgument, match="cannot save the plan"):
        Plan.load(FIXTURE).save("none/plan.json")


def test_every_kind_of_bad_wiring_is_named():
    loop = faults(node("a", "y", "x"), node("b", "x", "y"), results="y")
    assert "cycle" in loop and "[x] → b → [y] → a" in loop
    assert "cycle" in faults(node("a", "", "x"), node("b", "x", "x"), results="x")
    assert faults(node("a", "", "facts"), node("b", "fact", "y"), results="y z").split("\n") == [
        "the results list 'z', which no node writes",
        "the node 'b' reads 'fact', which no node writes; did you mean 'facts'?",
        "the artifact 'facts' is a dead end: no node reads it, and it is not a result",
    ]
    assert faults(node("a", "", "x x"), node("a", "x", "y"), results="y y").split("\n") == [
        "more than one node is named 'a'",
        "the results list 'y' more than once",
        "the node 'a' writes 'x' more than once",
    ]
    assert "'b' is a dead end" in faults(node("a", "", "x"), node("b", "x"), results="x")
    assert "results list no artifact" in faults(node("a", "", "x"), results="")
    assert faults(results="x") == "there are no nodes"
    many = [f"n{number}" for number in range(201)]
    assert "201 nodes" in faults(*(node(name, "", "x") for name in many), results="x")
    assert "201 artifacts" in faults(node("a", "", " ".join(many)), results="n0")


artifacts = st.lists(st.sampled_from("wxyz"), unique=True, max_size=2).map(" ".join)


@settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(artifacts, artifacts), min_size=1, max_size=4))
def test_a_plan_that_passes_is_a_graph_of_all_its_nodes(wires):
    nodes = [node(f"n{at}", reads, writes) for at, (reads, writes) in enumerate(wires)]
    written, read = ({a for n in nodes for a in getattr(n, side)} for side in ("writes", "reads"))
    try:
        plan = Plan("A goal.", nodes, sorted(written - read)).checked()
    except InvalidPlan:
        return
    assert {node.name for node in nodes} <= {task.label for task in plan.dag().tasks}


def test_the_graph_has_a_synthesizer_and_needs_no_tools_to_be_drawn():
    graph = Plan.load(FIXTURE).dag()
    assert isinstance(graph, cowo.Dag)
    assert {(tail.label, head.label) for tail, head in graph.edges} == {
        ("check tools", "sales"),
        ("check tools", "survey"),
        ("sales", "synthesize demand"),
        ("survey", "synthesize demand"),
        ("synthesize demand", "advise"),
        ("advise", "compile report"),
        ("survey", "compile report"),
        ("compile report", "assemble solution"),
    }


def test_an_edit_in_python_is_checked_before_it_replaces_a_file(tmp_path):
    plan = Plan.load(FIXTURE)
    plan.save("plan.json")
    plan.nodes[2].reads = ["supply"]
    for use in (plan.dag, plan.run, lambda: plan.save("plan.json")):
        with pytest.raises(InvalidPlan, match="'supply', which no node writes"):
            use()
    assert Plan.load("plan.json") == Plan.load(FIXTURE)


def test_the_view_and_the_file_hold_nothing_that_a_terminal_obeys():
    plan = Plan.load(FIXTURE)
    plan.nodes[2].needs = [Need("clear\x1b[2J\x9b\u202e")]
    assert "telephone customers → UNMET" in str(plan) and "synthesize demand" in str(plan)
    assert not set("\x1b\x9b\u202e") & set(str(plan) + plan.to_json())
    assert json.loads(plan.to_json())["nodes"][2]["needs"][0]["need"] == "clear\x1b[2J\x9b\u202e"
