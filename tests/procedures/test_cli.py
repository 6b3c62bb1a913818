import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

import cowo
from cowo._cli import main
from cowo.testing import Call, scripted_model
from tests.procedures.replies import answering
from tests.support import (
    MODELS,
    NEVER,
    ROOT,
    cowo_command,
    processes,
    servers,
    until,
    using_tool,
)

EXAMPLE = ROOT / "examples/procedures.py"
CLAIM = {"order": "A-17", "dollars": 42, "days_since_delivery": 9, "reason": "broken"}
RULING = {"outcome": "refund", "why": "it broke"}
VERDICT = {"analysis": "fine\x1b[2J", "decision": "go", "confidence": 0.5, "details": {"n": 1}}


def desk(request):
    """The example's outer agent calls `refund`, whose last step gives RULING."""
    if "standard operating procedure" not in request.instructions:
        return using_tool(Call("refund", CLAIM))(request)
    return answering(RULING)(request)


@pytest.fixture
def command(capsys, monkeypatch):
    """The CLI in this process. Returns the exit code, stdout and stderr."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def checklist():
    Path("check.md").write_text("1. Look\n2. Decide\n")
    return "check.md"


def test_the_example(model, monkeypatch, capsys):
    model.reply = desk
    monkeypatch.setattr(sys, "argv", ["procedures.py", "It came broken"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out == f"got: {json.dumps(RULING)}\n"


def test_list(command, checklist):
    assert command("procedure", "list", EXAMPLE, checklist)[1].splitlines() == [
        "refund  3 steps   Rule on a customer's claim for a refund.",
        "triage  2 steps   Choose the team for a message that is not about a refund.",
        "check   2 steps   Look",
    ]
    [listed] = json.loads(command("procedure", "list", checklist, "--json")[1])
    assert listed["steps"] == ["Look", "Decide"] and listed["input_schema"]["required"] == ["data"]


def test_run_markdown_with_an_argument_and_resume(model, command, checklist):
    model.reply = answering(VERDICT)
    arguments = "procedure", "run", checklist, "the data", "--objective", "ship", "--run-id", "r"
    code, out, _ = command(*arguments, "--mode", "verbose")
    assert code == 0 and "1. Look\n   report 1" in out and "\x1b" not in out
    assert out.endswith("Decision: go\nConfidence: 0.5\n")
    assert "the data" in model.prompts[0] and "Objective: ship" in model.prompts[0]
    assert "Be thorough" in model.requests[0].instructions

    result = json.loads(command(*arguments, "--mode", "verbose", "--json")[1])
    assert result.items() >= VERDICT.items() and len(result["executed_steps"]) == 2
    assert len(model.requests) == 2


@pytest.mark.codex
def test_run_python_with_a_file_and_with_stdin(command):
    saved = "\ufeff" + json.dumps(CLAIM, indent=1).replace("\n", "\r\n")
    Path("claim.json").write_text(saved)
    Path("noisy.py").write_text(
        f"import os\nprint('loading')\nos.system('echo so')\n{EXAMPLE.read_text()}"
    )
    run = "procedure", "run", "noisy.py", "--name", "refund", "--json", "--single-turn"
    with scripted_model(desk) as other, scripted_model(desk, env={"GATEWAY": "made-up"}) as usual:
        assert json.loads(command(*run, "--data-file", "claim.json")[1]) == RULING
        choice = "--model", "small", "--provider", f"{other.url}#GATEWAY"
        piped = cowo_command(*run, *choice, model=usual, input=saved)
    assert json.loads(piped.stdout) == RULING
    assert other.prompts == usual.prompts and "A-17" in usual.prompts[0]
    [request] = other.requests
    assert (request.model, request.headers["authorization"]) == ("small", "Bearer made-up")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([EXAMPLE, "{}"], "--name: refund, triage"),
        ([EXAMPLE, "{}", "--name", "refnud"], "no procedure 'refnud'"),
        ([EXAMPLE, "{}", "--name", "refund"], "order: Field required"),
        ([EXAMPLE, "{}", "--name", "refund", "--objective", "x"], "no --objective"),
        (["missing.py", "x"], "'missing.py' is not a file"),
        (["check.md", "--data-file", "missing.txt"], "cannot read missing.txt"),
        (["check.md", "x", "--data-file", "check.md"], "not both"),
        (["check.md", " "], "empty"),
    ],
)
def test_run_refuses(model, command, checklist, arguments, complaint):
    code, out, err = command("procedure", "run", *arguments)
    assert (code, out, model.requests) == (1, "", []) and complaint in err


@pytest.mark.parametrize("key", ["gsk_MadeUp0123", "hunter2", "ABCDEF0123456789ABCDEF0123456789"])
def test_a_key_in_place_of_its_variable_is_not_shown_or_kept(
    model, command, checklist, monkeypatch, key
):
    Path("flow.py").touch()
    for run in ("run", "flow.py", "--json"), ("solve", "x"), ("procedure", "run", checklist, "x"):
        for url in model.url, model.url.removeprefix("http://"):
            code, out, err = command(*run, "--provider", f"{url}#{key}")
            assert code == 1 and "provider: " in err and key not in out + err
    assert not cowo.runs.recent()

    monkeypatch.setenv("my_key", key)
    assert command("run", "flow.py", "--provider", f"{model.url}#my_key")[0] == 0


def server_settings(model):
    env = {**os.environ, **model.env}
    return {"command": sys.executable, "args": ["-m", "cowo", "mcp", str(EXAMPLE)], "env": env}


@pytest.mark.own_server
async def test_mcp_with_the_official_client(model):
    model.reply = desk
    async with Client(StdioServerParameters(**server_settings(model))) as client:
        refund, triage = (await client.list_tools()).tools
        assert (refund.name, triage.name) == ("refund", "triage")
        assert refund.input_schema["required"] == list(CLAIM)

        for name, arguments, complaint in ("refund", {}, "order"), ("other", {}, "no procedure"):
            bad = await client.call_tool(name, arguments)
            assert bad.is_error and complaint in bad.content[0].text and not model.requests

        model.reply = lambda request: NEVER
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "refund", CLAIM)
            await until(lambda: model.in_flight)
            calls.cancel_scope.cancel()
        await until(lambda: not model.in_flight)

        model.reply = desk
        good = await client.call_tool("refund", CLAIM)
        assert not good.is_error
        assert good.structured_content == json.loads(good.content[0].text) == RULING
    await until(lambda: not servers(model))


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.own_server
async def test_one_ctrl_c_ends_mcp(model, busy):
    model.reply = lambda request: NEVER
    settings = server_settings(model)
    hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

    async def send(**message):
        await server.stdin.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    command = [settings["command"], "-W", "error", *settings["args"]]
    async with await anyio.open_process(
        command, env=settings["env"], stderr=subprocess.STDOUT
    ) as server:
        await send(id=1, method="initialize", params={"protocolVersion": "2025-06-18", **hello})
        await server.stdout.receive()
        if busy:
            await send(method="notifications/initialized")
            await send(id=2, method="tools/call", params={"name": "refund", "arguments": CLAIM})
            await until(lambda: model.in_flight)
        server.send_signal(signal.SIGINT)
        await until(lambda: server.returncode is not None)
        assert server.returncode == 130
        assert b"Traceback" not in b"".join([said async for said in server.stdout])
    await until(lambda: not model.in_flight and not servers(model))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_mcp_with_codex_as_the_client(name):
    outer = using_tool(Call("refund", CLAIM, namespace="mcp__desk"))
    with scripted_model(desk) as inner, scripted_model(outer, model=name):
        settings = {**server_settings(inner), "startup_timeout_sec": 60}
        assert "it broke" in await cowo.agent("settle it", mcp={"desk": settings})
        assert len(inner.requests) == 3
        await until(lambda: not processes("cowo mcp", inner) and not servers(inner))


def test_with_no_file_the_data_is_analysed_against_the_objective(model, command):
    model.reply = answering(VERDICT)
    code, out, _ = command("procedure", "run", "--data", "502s", "--objective", "Roll back?")
    assert code == 0 and "Decision: go" in out
    assert model.prompts[0].startswith("Objective: Roll back?\n\n<input>\n502s\n</input>")
    code, _, err = command("procedure", "run", "502s", "--objective", "Roll back?")
    assert code == 1 and "put --data before it" in err
