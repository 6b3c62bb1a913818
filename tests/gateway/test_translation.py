"""Requests and responses between the APIs, with no server."""

import json

import pytest

from cowo import ProviderError
from cowo._codex.protocol import faults
from cowo._gateway import ollama
from cowo._gateway.chat_request import chat_request
from cowo._gateway.chat_stream import response_events
from cowo._gateway.flat_tools import FlatTools
from cowo._gateway.plain_form import plain_request, with_schema

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


def said(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def call(call_id, arguments="{}"):
    return {"type": "function_call", "call_id": call_id, "name": "look", "arguments": arguments}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def as_chat(*items):
    body = {"model": "m", "input": list(items)}
    return chat_request(plain_request(body, FlatTools(body)))


async def streamed(objects):
    for each in objects:
        yield each


async def response_to(chunks):
    return [event async for event in response_events(chunks)][-1]["response"]


def chunks(*deltas, ending="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": ending}]
    return streamed({"choices": [choice]} for choice in choices)


def test_roles_alternate_and_an_image_follows_all_the_results():
    opening = said("developer", "A"), said("developer", "B"), said("user", "C"), said("user", "D")
    work = call("1"), call("2", '{"cut'), result("1", [IMAGE]), result("2", "text")
    messages = as_chat(*opening, *work, said("developer", "E"))["messages"]
    assert [each["role"] for each in messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
    ]
    assert [each["content"] for each in messages[:2]] == ["A\n\nB", "C\n\nD"]
    assert [each["function"]["arguments"] for each in messages[2]["tool_calls"]] == ["{}", "{}"]
    assert [part["type"] for part in messages[-1]["content"]] == ["image_url", "text"]


async def test_reasoning_and_signatures_go_back_as_they_came():
    signed = {"google": {"thought_signature": "c2ln"}}
    piece = {"id": "1", "function": {"name": "look"}, "extra_content": signed}
    response = await response_to(
        chunks({"reasoning": "H"}, {"reasoning": "m"}, {"tool_calls": [piece]})
    )
    (message,) = as_chat(*response["output"])["messages"]
    assert message["reasoning"] == "Hm" and message["tool_calls"][0]["extra_content"] == signed


def test_claudes_blocks_in_a_released_history_go_back_and_openais_reasoning_does_not():
    blocks = [{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}]
    old, opaque = (
        {"type": "reasoning", "encrypted_content": c} for c in (json.dumps(blocks), "gAAA")
    )
    assert as_chat(old, call("1"))["messages"][0]["thinking_blocks"] == blocks
    assert as_chat(opaque)["messages"] == []


@pytest.mark.parametrize("ending", ["length", "aborted", "error", "content_filter", "brand_new"])
async def test_an_ending_that_is_not_known_to_be_good_is_incomplete(ending):
    response = await response_to(chunks({"content": "First,"}, ending=ending))
    assert response["status"] == "incomplete"


@pytest.mark.parametrize("ending", ["tool_calls", "function_call"])
async def test_an_ending_that_announces_a_call_is_good_only_with_one(ending):
    text = {"content": "Let me look."}
    lost = await response_to(chunks(text, ending=ending))
    assert lost["status"] == "incomplete"
    message = f"Incomplete response returned, reason: {lost['incomplete_details']['reason']}"
    assert type(faults.from_turn({"message": message})) is ProviderError

    made = {"tool_calls": [{"id": "1", "function": {"name": "look"}}]}
    assert (await response_to(chunks(text, made, ending=ending)))["status"] == "completed"


async def test_ollamas_calls_make_the_round_trip():
    calls = [{"function": {"name": "look", "arguments": {"n": n}}} for n in (1, 2)]
    lines = [
        {"message": {"thinking": "Hm", "tool_calls": calls}},
        {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3},
    ]
    response = await response_to(ollama.chat_chunks(streamed(lines)))
    assert response["usage"]["total_tokens"] == 10
    results = [result(item["call_id"], [IMAGE]) for item in response["output"][1:]]
    asked, first, _, images = ollama.ollama_request(as_chat(*response["output"], *results))[
        "messages"
    ]
    assert [each["function"] for each in asked["tool_calls"]] == [
        each["function"] for each in calls
    ]
    assert (asked["thinking"], first["tool_name"], images["images"]) == ("Hm", "look", ["AAAA"] * 2)


def rows(count):
    row = {"properties": {"note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}
    keys = {str(number): {"$ref": "#/$defs/Row"} for number in range(count)}
    return {"properties": keys, "$defs": {"Row": row}}


@pytest.mark.parametrize(
    ("schema", "is_enforced"),
    [
        (rows(16), True),
        (rows(17), False),
        ({"properties": {"kids": {"items": {"$ref": "#"}}}}, False),
    ],
)
def test_a_schema_past_claudes_limits_is_described_instead(schema, is_enforced):
    body = {"model": "claude-haiku-4-5", "instructions": "", "text": {"format": {"schema": schema}}}
    sent = with_schema(body, is_refused=False, excludes_tools=True)
    assert ("text" in sent) == is_enforced != (json.dumps(schema) in sent["instructions"])
