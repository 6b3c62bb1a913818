import http.server
import json
import re
import threading

import pytest

import cowo
from cowo import agent
from cowo._codex.app_server import server
from cowo._codex.config import settings
from cowo.testing import scripted_model
from tests.codex.sandboxed import plant
from tests.support import ROOT, add_config, ask_server, cowo_command


def decisions():
    page = (ROOT / "docs/codex-settings.md").read_text()
    rows = [line.split("|") for line in page.splitlines() if line.startswith("| ")]
    return {name: row[1].strip() for row in rows for name in re.findall("`(.+?)`", row[2])}


async def test_every_setting_of_codex_has_a_decision(model):
    add_config(model, 'default_permissions = "p"')
    add_config(model, '[permissions.p]\nextends = ":workspace"\n[sandbox_workspace_write]')
    config = (await ask_server("config/read"))["config"]
    flags = (await ask_server("experimentalFeature/list", limit=1000))["data"]
    released = [
        flag
        for flag in flags
        if flag["stage"] != "removed"
        and (flag["defaultEnabled"] or flag["stage"] != "underDevelopment")
    ]
    wanted = {*config, *(f"features.{flag['name']}" for flag in released)} - {"features"}
    assert wanted - decisions().keys() == set()
    assert decisions().keys() - wanted <= {f"features.{flag['name']}" for flag in flags}

    # cowo reads these tables itself, so a new key may be a restriction that it would drop.
    assert [
        " ".join(sorted(table))
        for table in (
            config["permissions"]["p"],
            config["sandbox_workspace_write"],
            config["shell_environment_policy"],
        )
    ] == [
        "credentials description extends filesystem network workspace_roots",
        "exclude_slash_tmp exclude_tmpdir_env_var network_access writable_roots",
        "exclude experimental_use_profile filters ignore_default_excludes include_only inherit set",
    ]


def test_the_table_says_what_the_code_does():
    table = decisions()
    assert {name for name, said in table.items() if "refuses" in said} == {*settings.REFUSED}
    changed = {name if name in table else name.partition(".")[0] for name in settings.UNATTENDED}
    assert {name for name, said in table.items() if said == "Off"} <= changed
    assert all(table[name].startswith(("Off", "Set", "Narrowed")) for name in changed)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"config": {"approval_policy": "on-request"}}, "nobody is there"),
        ({"config": {"sandbox_mode": "danger-full-access"}}, "use sandbox="),
        ({"config": {"otel.exporter": "none"}}, "config.toml"),
        ({"config": {"web_serch": "disabled"}}, "did you mean 'web_search'"),
        ({"config": {"features.shel_tool": False}}, "did you mean 'features.shell_tool'"),
        ({"config": {"hooks.Stop": []}}, "trust"),
        ({"config": {"model": "a"}, "model": "b"}, "give it once"),
        ({"config": {"model_reasoning_effort": "low"}, "effort": "high"}, "give it once"),
        ({"config": {"default_permissions": "missing"}}, "no usable permission profile"),
    ],
)
async def test_a_setting_that_would_be_ignored_is_refused(model, options, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        await agent("q", **options)
    assert not model.requests


async def test_the_users_instructions_are_added_to_and_notify_stays_quiet(model, tmp_path):
    add_config(model, f'developer_instructions = "HOUSE"\nnotify = ["touch", "{tmp_path}/ping"]')
    add_config(model, "[features.multi_agent_v2]\nenabled = true")
    plant(model.codex_home / "AGENTS.md", "GLOBAL")
    await agent("a", instructions="OWN")
    await agent("b", instructions="OWN", config={"developer_instructions": "OTHER"})
    await agent("c", lean=True)
    own, other, lean = (json.dumps(request.body) for request in model.requests)
    assert r"HOUSE\n\nOWN" in own and "GLOBAL" in own and "spawn_agent" not in own
    assert r"OTHER\n\nOWN" in other and "HOUSE" not in other
    assert "HOUSE" in lean and "GLOBAL" not in lean
    assert not (tmp_path / "ping").exists()


@pytest.mark.codex
def test_lean_agents_use_the_login_though_they_have_another_home():
    with scripted_model(lambda request: request.headers["authorization"], login="chatgpt") as model:
        plant(model.codex_home / "AGENTS.md", "GLOBAL")
        usual, lean = cowo.dag(cowo.task("a"), cowo.task("b", lean=True)).run()
        assert usual == lean and sum("GLOBAL" in str(each.body) for each in model.requests) == 1


@pytest.mark.parametrize("lean", [False, True])
async def test_a_stop_hook_is_off_and_a_blocking_hook_gives_its_reason(model, monkeypatch, lean):
    monkeypatch.setattr(server, "_CONFIG_KEPT_SECONDS", 0)
    plant(model.codex_home / "AGENTS.md", "GLOBAL")
    commands = {
        "Stop": "grep -q 'active\": *true' || { echo save your notes >&2; exit 2; }",
        "UserPromptSubmit": "! grep -q forbidden || { echo house rule 7 >&2; exit 2; }",
    }
    hooks = {name: [{"hooks": [{"type": "command", "command": c}]}] for name, c in commands.items()}
    plant(model.codex_home / "hooks.json", json.dumps({"hooks": hooks}))
    for hook in (await ask_server("hooks/list"))["data"][0]["hooks"]:
        if hook["source"] == "user":
            add_config(
                model, f'[hooks.state."{hook["key"]}"]\ntrusted_hash="{hook["currentHash"]}"'
            )
    assert await agent("review", lean=lean) == "re: review"
    with pytest.raises(cowo.RequestRejected, match="house rule 7"):
        await agent("forbidden", lean=lean)
    assert len(model.requests) == 1


async def test_a_slip_in_the_config_is_named_and_no_login_is_advised(model):
    add_config(model, "web_search = 3")
    with pytest.raises(cowo.CodexUnavailable, match=r"config\.toml:1") as raised:
        await agent("q")
    assert "login" not in str(raised.value)


async def test_an_mcp_server_that_needs_a_login_says_so(model):
    class NeedsLogin(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Bearer realm="x"')
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), NeedsLogin) as mcp:
        threading.Thread(target=mcp.serve_forever, args=[0.01], daemon=True).start()
        add_config(model, f'[mcp_servers.tickets]\nurl = "http://127.0.0.1:{mcp.server_port}/"')
        try:
            with pytest.raises(cowo.RequestRejected, match="cowo login --mcp tickets"):
                await agent("q", mcp=["tickets"])
        finally:
            mcp.shutdown()
    assert "No MCP server named 'x'" in cowo_command("login", "--mcp", "x", model=model).stderr
