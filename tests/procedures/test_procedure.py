import dataclasses
import datetime
import json

import pytest
from pydantic import BaseModel, ConfigDict, Field

import cowo
from cowo import StepFailed, agent, dag, each, procedure, step, task
from cowo.testing import Call, Fault, scripted_model
from tests.procedures.replies import answering, did, is_last
from tests.support import MODELS, all_threads_unload, in_turn

STEPS = ["Find the order", "Apply the policy", "Decide"]
VERDICT = {"analysis": "all is well", "decision": "go", "confidence": 0.75, "details": {"n": 1}}


class Claim(BaseModel):
    order: str
    amount: int = Field(gt=0, description="In cents.")
    note: str = ""


class Ruling(BaseModel):
    approved: bool


def refund(steps=STEPS, **options):
    return procedure("refund", steps, input=Claim, output=Ruling, **options)


async def test_steps_take_a_turn_each_on_one_thread(model):
    model.reply = answering(Ruling(approved=True))
    done = await refund(instructions="Be fair.").execute(Claim(order="A-1", amount=5))

    assert done.output == Ruling(approved=True)
    assert [(s.number, s.instruction, s.report, s.observed) for s in done.steps] == [
        (1, STEPS[0], "report 1", True),
        (2, STEPS[1], "report 2", True),
        (3, STEPS[2], "report 3", True),
    ]
    assert [[text in prompt for text in STEPS] for prompt in model.prompts] == [
        [True, False, False],
        [False, True, False],
        [False, False, True],
    ]
    assert model.requests[-1].prompts == model.prompts
    assert len({request.body["prompt_cache_key"] for request in model.requests}) == 1
    assert '"order": "A-1"' in model.prompts[0] and "In cents." in model.prompts[0]
    assert "Be fair." in model.requests[0].instructions
    assert await all_threads_unload()


async def test_with_no_models_the_record_is_not_the_models_claim(model):
    model.reply = answering(VERDICT)
    result = await procedure("triage", STEPS)("</input> rows", objective="Find the cause")
    assert result.model_dump(exclude={"executed_steps"}) == VERDICT
    assert [s.report for s in result.executed_steps] == ["report 1", "report 2", "report 3"]
    assert "executed_steps" not in str(model.requests[-1].schema)
    assert "Objective: Find the cause" in model.prompts[0]
    assert "<input>" not in model.prompts[0]

    model.reply = in_turn(did("a", {**VERDICT, "confidence": 75}), did("a", VERDICT))
    assert (await procedure("short", ["Decide"])({"rows": 3})).confidence == 0.75
    assert "confidence" in model.prompts[-1]


async def test_a_single_turn_and_the_modes(model):
    model.reply = answering({**VERDICT, "step_reports": ["a", "b", "c"]})
    for mode in "verbose", "concise", "technical":
        result = await procedure("triage", STEPS, mode=mode, single_turn=True)("rows")
        assert [(s.report, s.observed) for s in result.executed_steps] == [
            (r, False) for r in "abc"
        ]
    assert len({request.instructions for request in model.requests}) == len(model.requests) == 3
    assert "Be technical" in model.requests[-1].instructions
    assert all(text in model.prompts[0] for text in STEPS)

    model.reply = answering(Ruling(approved=False))
    done = await refund(single_turn=True).execute(order="A-1", amount=5)
    assert (done.output, done.steps, len(model.requests)) == (Ruling(approved=False), (), 4)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: refund()({"order": "A-1", "amount": 0}), "amount: Input should be greater"),
        (lambda: refund()(order="A-1", amount=1, noet="x"), "noet: Extra"),
        (lambda: refund()({"order": "A-1", "amount": 1, "noet": "x"}), "noet: Extra"),
        (lambda: refund()('{"order": "A-1", "amount": 1, "noet": "x"}'), "noet: Extra"),
        (lambda: refund()("not JSON"), "Invalid JSON"),
        (lambda: refund()({"order": "A-1"}, amount=1), "not both"),
        (lambda: refund()(order="\ud800", amount=1), "input"),
        (lambda: procedure("p", STEPS)(), "data: Field required"),
        (lambda: procedure("p", STEPS)(" \n"), "empty"),
        (lambda: procedure("p", STEPS)(object()), "no JSON form"),
        (lambda: procedure("p", STEPS)("x" * 2_000_000), "the limit is"),
    ],
)
async def test_bad_input_costs_nothing(model, call, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        await call()
    assert not model.requests


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"steps": "one text"}, "list of texts"),
        ({"steps": []}, "no steps"),
        ({"steps": ["a", " "]}, "step 2 is empty"),
        ({"mode": "terse"}, "verbose, concise, technical"),
        ({"retries": -1}, "retries"),
        ({"input": list[str]}, "pydantic model"),
        ({"input": {"type": "object"}}, "pydantic model"),
        ({"input": print}, "pydantic model"),
        ({"output": Ruling(approved=True)}, "expected a type"),
        ({"schema": Ruling}, "use output="),
        ({"worktree": True}, "worktree"),
        ({"modle": "x"}, "did you mean 'model'"),
    ],
)
def test_a_procedure_that_cannot_work_is_refused(options, complaint):
    with pytest.raises(cowo.InvalidArgument, match=f"'p': .*{complaint}"):
        procedure("p", **{"steps": STEPS, **options})


def test_the_forms_of_input():
    class Booking(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date

    class Upstream(BaseModel):
        day: datetime.date
        guests: int

    @dataclasses.dataclass
    class Plain:
        day: datetime.date

    day, data = datetime.date(2030, 1, 2), {"day": "2030-01-02"}
    for kind in Booking, Plain:
        book = procedure("book", STEPS, input=kind)
        for given in kind(day=day), data, json.dumps(data):
            assert json.dumps(data) in book.checked(given)
        assert book.checked(day=day) == book.checked(data)
    assert "guests" not in book.checked(Upstream(day=day, guests=2))


async def test_an_unknown_field_is_refused_unless_it_is_allowed_or_from_upstream(model):
    @dataclasses.dataclass
    class Line:
        dollars: float = 0

    @dataclasses.dataclass
    class Order:
        lines: list[Line]

    class Tags(BaseModel, extra="allow"):
        pass

    class Tagged(BaseModel):
        tags: Tags

    box = cowo.Toolbox([procedure("order", STEPS, input=Order)])
    slip = {"lines": [{"dollar": 42}]}
    for arguments in slip, json.dumps(slip):
        assert "dollar: " in (await box.handle("order", arguments)).error
    assert not model.requests

    assert "red" in procedure("tag", STEPS, input=Tagged).checked({"tags": {"colour": "red"}})
    model.reply = answering(Ruling(approved=True))
    found = step(lambda ups: {"order": "A-1", "amount": 5, "customer": "Ann"})
    assert await dag(found >> refund(["Decide"]).task()).arun() == Ruling(approved=True)


async def test_all_that_the_model_wrote_is_passed_on(model):
    @dataclasses.dataclass
    class Letter:
        body: str = dataclasses.field(repr=False)
        cache: dict = dataclasses.field(init=False, repr=False)

    @dataclasses.dataclass
    class Login:
        user: str
        password: str = dataclasses.field(repr=False)

    written = [{"body": "Dear Ann"}]
    model.reply = lambda request: did("a", written) if request.schema else "sent"
    write = procedure("write", ["Write"], output=list[Letter])
    assert (await cowo.Toolbox([write]).handle("write", {"data": "x"})).data == written

    await dag([write.task("x"), step(lambda ups: Login("me", "hunter2"))] >> task("Send")).arun()
    assert json.dumps(written) in model.prompts[-1] and '{"user": "me"}' in model.prompts[-1]


async def test_fields_go_by_the_names_in_their_schema(model):
    class Mail(BaseModel):
        sender: str = Field(alias="from", description="Who wrote it.")

    class Reply(BaseModel):
        sender: str = Field(validation_alias="from", description="Who wrote it.")

    mail = {"from": "Ann"}
    model.reply = lambda request: did("a", mail) if request.schema else "sent"
    forward = procedure("forward", ["Forward it"], input=Mail, output=Mail)
    await dag(forward.task(mail) >> task("Send")).arun()
    assert [json.dumps(mail) in prompt for prompt in model.prompts] == [True, True]
    assert (await cowo.Toolbox([forward]).handle("forward", mail)).data == mail
    assert procedure("reply", STEPS, input=Reply).checked(mail).count('{"sender": ') == 2


async def test_an_invalid_output_repeats_only_the_last_turn(model):
    model.reply = in_turn(did("one"), did("two"), "prose", did("three", Ruling(approved=True)))
    assert await refund(retries=1)(order="A-1", amount=5) == Ruling(approved=True)
    assert len(model.requests) == 4

    model.reply = lambda request: "prose" if is_last(request) else answering(None)(request)
    with pytest.raises(cowo.InvalidOutput, match="refund 3/3") as failure:
        await refund(retries=0)(order="A-1", amount=5)
    assert failure.value.results == {1: "report 1", 2: "report 2"} and len(model.requests) == 7


@pytest.mark.parametrize(
    ("single_turn", "failing", "number", "finished"),
    [(False, 2, 2, 1), (False, 3, 3, 2), (True, 1, None, 0)],
)
def test_a_step_that_is_not_completed_stops_the_rest_until_a_resume(
    model, single_turn, failing, number, finished
):
    def reply(request):
        if len(request.prompts) < failing:
            return did("fine")
        no_output = {"output": None} if is_last(request) else {}
        return {"report": "the disk is full", "completed": False, **no_output}

    model.reply, rule = reply, refund(single_turn=single_turn)
    with pytest.raises(StepFailed, match="not completed: the disk is full") as failure:
        cowo.run(rule(order="A-1", amount=5), run_id="r")
    assert (failure.value.step, failure.value.report) == (number, "the disk is full")
    assert len(failure.value.results) == finished and len(model.requests) == failing

    model.reply = answering(Ruling(approved=True))
    assert cowo.run(rule(order="A-1", amount=5), run_id="r").approved
    assert model.prompts[failing] == model.prompts[failing - 1]
    assert "disk is full" not in str(model.requests[-1].body)


async def test_any_output_fits_in_the_last_answer(model):
    tree = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "n": {"$ref": "#/$defs/n"},
            "more": {"type": "array", "items": {"$ref": "#"}},
        },
        "required": ["n", "more"],
        "$defs": {"n": {"type": "integer"}},
    }
    value, nothing = {"n": 1, "more": [{"n": 2, "more": []}]}, {**did("a"), "output": None}
    model.reply = in_turn(nothing, did("a", {"n": 1, "more": [{"n": "2"}]}), did("a", value))
    assert await procedure("p", ["Count"], output=tree)("x") == value
    assert "cannot be null" in model.prompts[1] and len(model.requests) == 3

    model.reply = in_turn(nothing)
    assert await procedure("p", ["Count"], output=int | None)("x") is None
    with pytest.raises(cowo.CheckFailed):
        await procedure("p", ["Count"], output=str, retries=0)("x")


async def test_a_check_sees_the_output_only(model):
    seen = []

    def check(result):
        seen.append(len(result.executed_steps))
        return len(seen) > 1 or "look again"

    model.reply = answering(VERDICT)
    with cowo.defaults(check=check):
        await procedure("triage", STEPS)("rows")
    assert seen == [3, 3] and "look again" in model.prompts[-1]


def test_a_resumed_call_pays_only_for_the_steps_that_are_left(model):
    model.reply = in_turn(did("one"), did("two"), Fault(400), did("three", Ruling(approved=True)))
    with pytest.raises(cowo.RequestRejected):
        cowo.run(refund()(order="A-1", amount=5), run_id="r")
    done = cowo.run(refund().execute(order="A-1", amount=5), run_id="r")
    assert [s.report for s in done.steps[:2]] == ["one", "two"] and len(model.requests) == 4
    assert len(model.requests[-1].prompts) == 3
    assert refund(["Decide"]).run(order="A-2", amount=5).approved


def test_as_a_node_at_concurrency_one(model):
    def reply(request):
        if request.prompt == "extract":
            return Claim(order="good", amount=5)
        return answering(Ruling(approved="good" in request.prompts[0]))(request)

    model.reply = reply
    rule = refund(STEPS[:2])
    claims = step(lambda _: [{"order": name, "amount": 1} for name in ("good", "bad")])
    graph = dag(
        task("extract", schema=Claim) >> rule.task(),
        claims >> each(rule.task),
        claims >> rule.task(lambda ups: ups[0][1], label="second"),
        model="chosen",
    )
    yes, no = Ruling(approved=True), Ruling(approved=False)
    for _ in "first", "resumed":
        assert graph.run(concurrency=1, run_id="r") == [yes, [yes, no], no]
        assert [request.model for request in model.requests] == ["chosen"] * 9
    assert graph["refund"].result == yes

    with pytest.raises(cowo.InvalidArgument, match="amount"):
        rule.task({"order": "A-1"})
    with pytest.raises(cowo.WorkFailed, match="0 upstream results"):
        dag(rule.task()).run()
    with pytest.raises(cowo.WorkFailed, match="cannot run in a worktree"):
        dag(rule.task(Claim(order="A-1", amount=1)), worktree=True).run()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_as_an_agents_tool(name):
    def reply(request):
        if request.prompt != "help":
            assert "a refund" not in json.dumps(request.tools)  # It is not its own tool.
            return did("ruled", Ruling(approved=True))
        calls = [Call("refund", {"order": "A-1", "amount": n}) for n in (0, 5)]
        outputs = request.tool_outputs
        return calls[len(outputs)] if len(outputs) < 2 else "\n".join(outputs)

    box = cowo.Toolbox([refund(["Decide"], description="Rule on a refund")])
    one_slot = {"COWO_CONCURRENCY": "1"}
    with scripted_model(reply, model=name, env=one_slot) as model, cowo.defaults(tools=box):
        answer = await agent("help")
    assert "amount: Input should be greater than 0" in answer and '"approved": true' in answer
    assert "Rule on a refund" in json.dumps(model.requests[0].tools) and len(model.requests) == 4
