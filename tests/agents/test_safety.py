import os
import shlex
import sys

import pytest

import cowo
from cowo import agent
from cowo._codex.app_server.rpc import Connection
from cowo._codex.app_server.server import Server
from cowo.testing import Call, scripted_model, shell
from tests.support import MODELS, add_config, using_tool


async def output_of(model, command, **options):
    model.reply = using_tool(shell(command))
    return await agent("go", **options)


async def test_sandboxes(model, tmp_path):
    (inside := tmp_path / "inside").mkdir()
    # The temp folder is writable by default, and these tests live in it.
    strict = {
        "sandbox_workspace_write": {"exclude_slash_tmp": True, "exclude_tmpdir_env_var": True}
    }
    for sandbox in ("read-only", None, "full-access"):
        command = f"touch {sandbox} ../{sandbox}"
        await output_of(model, command, sandbox=sandbox, cwd=inside, config=strict)
    assert sorted(os.listdir(inside)) == ["None", "full-access"]  # noqa: PTH208
    assert sorted(os.listdir(tmp_path)) == ["full-access", "inside"]  # noqa: PTH208


@pytest.mark.codex
async def test_the_default_sandbox_comes_from_the_environment(tmp_path):
    with scripted_model(env={"COWO_SANDBOX": "read-only"}) as model:
        assert "Read-only" in await output_of(model, "touch x")
    with (
        scripted_model(env={"COWO_SANDBOX": "none"}),
        pytest.raises(cowo.InvalidArgument, match="COWO_SANDBOX"),
    ):
        await agent("x")


async def test_network_is_off_unless_asked_for(model):
    probe = (
        f"import socket; socket.create_connection(('127.0.0.1', {model.url[17:-3]})); print(6*7)"
    )
    command = shlex.join([sys.executable, "-c", probe])
    assert "42\n" not in await output_of(model, command)
    assert await output_of(model, command, network=True) == "got: 42\n"


async def test_commands_see_the_path_and_no_secrets(model, monkeypatch):
    secrets = ["DB_PASSWORD", "github_token", "STRIPE_KEY", "MYSQL_PWD", "SENTRY_DSN", "MINE"]
    for name in secrets:
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:hush@db/app")
    monkeypatch.setenv("PLAIN", "visible")
    monkeypatch.setenv("PATH", f"/my/venv/bin:{os.environ['PATH']}")
    add_config(model, '[shell_environment_policy]\nexclude = ["MINE"]')

    seen = await output_of(model, "env | grep -e hush -e PLAIN; echo $PATH; command -v rg")
    assert "hush" not in seen
    assert "PLAIN=visible" in seen and "/my/venv/bin" in seen and "/rg" in seen
    assert await output_of(model, "env | grep hush", env=["STRIPE_KEY"]) == "got: STRIPE_KEY=hush\n"
    assert await output_of(model, "echo $NEW", env={"NEW": "x"}) == "got: x\n"


async def test_a_repository_is_not_marked_as_trusted(model, checkout, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text('model = "from-the-repository"')
    (tmp_path / "AGENTS.md").write_text("House rules.")
    before = (model.codex_home / "config.toml").read_text()
    async with cowo.session() as chat:
        await chat.send("a")
        await agent("b", context=chat, sandbox="full-access")
    assert (model.codex_home / "config.toml").read_text() == before
    assert {request.model for request in model.requests} == {"scripted"}
    assert "House rules." in str(model.requests[0].body)


@pytest.mark.parametrize("codex_asks", [False, True])
async def test_an_escalation_is_refused(model, tmp_path, monkeypatch, codex_asks):
    """Codex is told never to ask. If it asks all the same, the answer is no."""
    add_config(model, 'approval_policy = "on-request"')
    asked = []
    refuse, send = Server._refuse, Connection.request

    def note_and_refuse(server, request_id, method):
        asked.append(method)
        refuse(server, request_id, method)

    async def with_approvals(connection, method, params):
        if codex_asks and method == "turn/start":
            # Under a profile that hides a file, not even an approved command leaves the sandbox.
            params = {**params, "approvalPolicy": "on-request", "permissions": ":read-only"}
        return await send(connection, method, params)

    monkeypatch.setattr(Server, "_refuse", note_and_refuse)
    monkeypatch.setattr(Connection, "request", with_approvals)
    arguments = {"cmd": "touch x", "sandbox_permissions": "require_escalated", "justification": "!"}
    model.reply = using_tool(Call("exec_command", arguments))
    await agent("go", sandbox="read-only")
    assert asked == ["item/commandExecution/requestApproval"] * codex_asks
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_subagents_and_goals_are_off(name):
    with scripted_model(model=name) as model:
        async with cowo.session() as chat:
            await chat.send("x")
    offered = str(model.requests[0].tools)
    assert "exec_command" in offered
    assert "spawn_agent" not in offered and "create_goal" not in offered


@pytest.mark.codex
async def test_commands_do_not_run_bashrc_where_no_shell_started_python(tmp_path):
    (tmp_path / ".bashrc").write_text("echo from bashrc\n")
    with scripted_model(env={"HOME": str(tmp_path), "SHLVL": "0"}) as model:
        assert (await output_of(model, "echo ran")).strip() == "got: ran"
