"""What the LiteLLM process makes of LiteLLM's own chunks, with no server."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from cowo._gateway.litellm_child import _OFFLINE

# This runs in a child process, because importing LiteLLM changes global settings.
STRUCTURED_ANSWER_FROM_BEDROCK = """
import asyncio

import litellm
from litellm.llms.bedrock.chat.invoke_handler import AWSEventStreamDecoder

from cowo._gateway.chat_stream import response_events
from cowo._gateway.litellm_program import _chat_chunks

EVENTS = [
    {"contentBlockIndex": 0, "start": {"toolUse": {"toolUseId": "1", "name": "json_tool_call"}}},
    {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}},
    {"contentBlockIndex": 0},
    {"stopReason": "tool_use"},
]

async def decoded():
    decoder = AWSEventStreamDecoder("nova", json_mode=True)
    for event in EVENTS:
        yield decoder.converse_chunk_parser(event)

async def completion(**_):
    return decoded()

async def main():
    chunks = _chat_chunks({"model": "bedrock/nova", "response_format": {}})
    response = [event async for event in response_events(chunks)][-1]["response"]
    print(response["status"], response["output"][0]["content"][0]["text"])

litellm.acompletion = completion
asyncio.run(main())
"""


@pytest.mark.extended
@pytest.mark.skipif(not find_spec("litellm"), reason="needs the providers extra")
def test_an_answer_that_litellm_got_as_a_tool_call_is_complete():
    command = [sys.executable, "-c", STRUCTURED_ANSWER_FROM_BEDROCK]
    assert subprocess.check_output(command, env=_OFFLINE, text=True) == "completed {}\n"
