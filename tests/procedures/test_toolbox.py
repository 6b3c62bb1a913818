import json
from typing import Annotated

import anyio
import jsonschema
import pytest
from pydantic import BaseModel, Field, WithJsonSchema

import cowo
from cowo import Toolbox, procedure
from cowo.testing import Fault
from tests.procedures.replies import answering

SMALL = {"allOf": [{"type": "integer", "minimum": 0}, {"allOf": [{"maximum": 9}]}]}


class Part(BaseModel):
    size: Annotated[int, WithJsonSchema(SMALL)]
    main: "Part | None" = Field(None, description="What it belongs to.")
    spares: "list[Part]" = []


def test_register_unregister_and_list():
    first, second = procedure("Refund request", ["a"]), procedure("triage", ["a"])
    box = Toolbox([first])
    box.register(second)
    assert box.list() == [first, second] and box.get("Refund_request") is first
    with pytest.raises(cowo.InvalidArgument, match="two procedures"):
        box.register(procedure("Refund/request", ["b"]))
    with pytest.raises(cowo.InvalidArgument, match="not a procedure"):
        box.register(print)
    box.unregister("Refund request")
    box.unregister(second)
    with pytest.raises(cowo.InvalidArgument, match="no procedure 'triage'"):
        box.unregister("triage")
    assert box.list() == []


def test_any_name_makes_a_tool_name():
    names = "退款", "分诊", "1st line", "?", "x" * 70 + "a", "x" * 70 + "b"
    box = Toolbox(procedure(name, ["a"]) for name in names)
    assert len(box) == len(names)
    cowo.task("accepted", tools=box)


def test_schemas_have_each_format_and_no_all_of():
    box = Toolbox([procedure("fit", ["Measure", "Cut"], input=Part)])
    [anthropic] = box.schemas("anthropic")
    schema = anthropic["input_schema"]
    about = {"name": "fit", "description": "fit: 1. Measure 2. Cut"}
    function = {**about, "parameters": schema}
    assert anthropic == {**about, "input_schema": schema}
    assert box.schemas() == [{"type": "function", "function": function}]
    assert box.schemas("openai-responses") == [{"type": "function", **function, "strict": False}]

    assert schema["type"] == "object" and "$ref" not in schema
    assert "allOf" not in json.dumps(schema)
    fits = jsonschema.Draft202012Validator(schema).is_valid
    assert fits({"size": 9, "main": {"size": 0, "spares": [{"size": 1}]}})
    assert not fits({"size": -1}) and not fits({"size": 1, "spares": [{"size": 10}]})
    with pytest.raises(cowo.InvalidArgument, match="anthropic"):
        box.schemas("claude")


def test_a_field_may_be_named_like_a_keyword():
    class Query(BaseModel):
        allOf: dict = {"allOf": [1]}

    field = procedure("p", ["a"], input=Query).input_schema["properties"]["allOf"]
    assert field["default"] == {"allOf": [1]}


async def test_handle_returns_every_outcome(model):
    box = Toolbox([procedure("fit", ["Cut"], input=Part, output=list[int])])
    for name, arguments, complaint in [
        ("fitt", {}, "no procedure 'fitt'; there are: fit"),
        (None, {}, "no procedure"),
        ("fit", '{"size": ', "Invalid JSON"),
        ("fit", "[" * 100_000, "Invalid JSON"),
        ("fit", "\ud800", "input"),
        ("fit", "", "size: Field required"),
        ("fit", None, "size: Field required"),
        ("fit", [1], "valid dictionary"),
        ("fit", {"size": "big"}, "size: Input should be"),
    ]:
        bad = await box.handle(name, arguments, "c0")
        assert (bad.success, bad.data, bad.call_id) == (False, None, "c0")
        assert complaint in bad.error and bad.content.encode()
    assert not model.requests

    model.reply = answering([1, 2])
    for arguments in {"size": 1}, '{"size": 1}':
        good = await box.handle("fit", arguments, "c1")
        assert (good.success, good.data, good.error, good.call_id) == (True, [1, 2], None, "c1")
    assert good.message() == {"role": "tool", "tool_call_id": "c1", "content": "[1, 2]"}
    assert good.message("openai-responses") == {
        "type": "function_call_output",
        "call_id": "c1",
        "output": "[1, 2]",
    }

    model.reply = lambda request: Fault(400, "refused upstream")
    failed = await box.handle("fit", {"size": 1}, "c2")
    assert not failed.success and "refused upstream" in json.loads(failed.content)["error"]
    block = {"type": "tool_result", "tool_use_id": "c2", "content": failed.content}
    assert failed.message("anthropic") == {"role": "user", "content": [{**block, "is_error": True}]}


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_blocking_call_to_the_built_in_procedure_gives_the_typed_output(model, in_a_loop):
    model.reply = answering({"analysis": "a", "decision": "go", "confidence": 1, "details": {}})
    box = Toolbox()
    assert box.register_builtin() is box.get("analyse")

    async def call():
        return box.handle_sync("analyse", {"data": "502s", "objective": "Roll back?"}, "c1")

    result = anyio.run(call) if in_a_loop else box.handle_sync("analyse", '{"data": "502s"}', "c1")
    assert isinstance(result.output, cowo.ProcedureResult), result.error
    assert (result.output.decision, result.data["decision"], result.call_id) == ("go", "go", "c1")
    failed = box.handle_sync("analyse", "{}")
    assert (failed.success, failed.output) == (False, None)
