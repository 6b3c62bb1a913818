"""Our messages against the binary's own schema, and what only a stand-in server can send."""

import json
import subprocess
import sys

import jsonschema
import pytest

import cowo
from cowo._codex.app_server import rpc
from cowo._codex.app_server.server import REFUSALS
from cowo._codex.config.binary import find_binary
from cowo._codex.protocol import faults
from cowo.testing import Call, scripted_model
from tests.support import NEVER, in_turn

# Passes everything on to the real server, but first refuses some requests and adds some noise.
MEDDLER = """#!{python}
import json, subprocess, sys, threading
import os
if sys.argv[1] != 'app-server':
    os.execv({codex!r}, [{codex!r}, *sys.argv[1:]])
server = subprocess.Popen([{codex!r}, *sys.argv[1:]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
lock, overloads = threading.Lock(), 7
def say(line):
    with lock:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
def tell(message):
    say(json.dumps(message).encode() + b"\\n")
threading.Thread(target=lambda: [say(line) for line in server.stdout], daemon=True).start()
for line in sys.stdin.buffer:
    message = json.loads(line)
    if "method" not in message:
        print(line.decode(), end="", file=open(sys.argv[0] + ".replies", "a"))
    elif message["method"] == "turn/start" and overloads:
        overloads -= 1
        tell({{"id": message["id"], "error": {{"code": -32001, "message": "Server overloaded"}}}})
    else:
        if message["method"] == "turn/start":
            thread = {{"threadId": message["params"]["threadId"]}}
            say(b"not JSON\\n")
            tell({{"method": "from/the/future", "params": thread}})
            tell({{"id": "a", "method": "item/commandExecution/requestApproval", "params": thread}})
            tell({{"id": "b", "method": "from/the/future", "params": thread}})
        server.stdin.write(line)
        server.stdin.flush()
server.stdin.close()
server.wait()
"""


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    command = [
        find_binary({}),
        "app-server",
        "generate-json-schema",
        "--experimental",
        "--out",
        folder,
    ]
    subprocess.run(command, check=True, capture_output=True, env={"CODEX_HOME": str(folder)})
    return lambda name: json.loads((folder / f"{name}.json").read_text())


async def test_all_that_we_send_is_in_the_schema(model, schema, monkeypatch):
    def tool() -> None: ...

    sent, send = [], rpc.Connection.send
    monkeypatch.setattr(rpc.Connection, "send", lambda c, m: sent.append(m) or send(c, m))
    model.reply = in_turn(Call("tool"), 1, "fine", "fine", NEVER)
    async with cowo.session(tools=[tool], instructions="x") as chat:
        await chat.send("a", schema=int, effort="low")
        await chat.send("b")
        await cowo.agent("c", context=chat, sandbox="full-access")
        with pytest.raises(cowo.AgentTimeout):
            await chat.send("d", timeout=0.5)

    requests = schema("ClientRequest")
    shapes = {shape["properties"]["method"]["enum"][0]: shape for shape in requests["oneOf"]}
    sent = json.loads(json.dumps(sent))
    for message in (message for message in sent if {"id", "method"} <= message.keys()):
        name = shapes[message["method"]]["properties"]["params"]["$ref"].rpartition("/")[2]
        params = {**requests["definitions"][name], "definitions": requests["definitions"]}
        jsonschema.Draft7Validator({**params, "additionalProperties": False}).validate(
            message["params"]
        )
    [reply] = [message["result"] for message in sent if "result" in message]
    jsonschema.validate(reply, schema("DynamicToolCallResponse"))
    assert len({message.get("method") for message in sent}) == 14


@pytest.mark.codex
def test_every_error_code_has_been_decided(schema):
    codes = set()
    for shape in schema("ServerNotification")["definitions"]["CodexErrorInfo"]["anyOf"]:
        codes.update(shape.get("enum", ()), shape.get("properties", ()))
    final = {
        *("activeTurnNotSteerable", "badRequest", "bioPolicy", "cyberPolicy", "other"),
        *("inferenceHookDenied", "misalignmentPolicyViolation", "sandboxError"),
        *("sessionBudgetExceeded", "threadRollbackFailed", "tooManyDenials"),
    }
    assert codes == faults._BY_CODE.keys() | final


def test_every_request_for_approval_has_a_valid_refusal(schema):
    asked = {
        shape["properties"]["method"]["enum"][0]: shape["properties"]["params"]["$ref"]
        for shape in schema("ServerRequest")["oneOf"]
    }
    assert {method for method in asked if "approval" in method.lower()} <= REFUSALS.keys()
    for method, refusal in REFUSALS.items():
        jsonschema.validate(
            refusal, schema(asked[method].rpartition("/")[2].replace("Params", "Response"))
        )


@pytest.mark.codex
def test_overload_noise_and_approvals(tmp_path):
    meddler = tmp_path / "meddler"
    meddler.write_text(MEDDLER.format(python=sys.executable, codex=find_binary({})))
    meddler.chmod(0o700)
    with scripted_model(lambda request: "fine", env={"COWO_CODEX_BIN": str(meddler)}):
        assert cowo.run(cowo.agent("q")) == "fine"
    approval, unknown = map(json.loads, (tmp_path / "meddler.replies").read_text().splitlines())
    assert (approval["result"], unknown["error"]["code"]) == ({"decision": "decline"}, -32601)
