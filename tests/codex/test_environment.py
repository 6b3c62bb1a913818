import asyncio
import os
import shutil
import subprocess

import pytest

import cowo
from cowo import agent
from cowo._codex.sandbox import git_guard
from cowo._codex.sandbox.environment import find_secrets
from cowo.testing import Call, scripted_model, shell
from tests.codex.sandboxed import output_of, plant
from tests.support import Held, add_config, servers, until, using_tool

SECRET_NAMES = """SSHPASS PGPASS DB_PW MYSQL_PWD github_token STRIPE_KEY APIKEY SENTRY_DSN
BW_SESSION npm_config_//host/:_authToken SSH_AUTH_SOCK REDISCLI_AUTH"""
INNOCENT_NAMES = """PWD OLDPWD GOPRIVATE TOKENIZERS_PARALLELISM TIKTOKEN_CACHE_DIR MAX_OUTPUT_TOKENS
PYTHON_KEYRING_BACKEND GIT_ASKPASS GIT_AUTHOR_NAME XAUTHORITY KEYCLOAK_URL GIT_CONFIG_KEY_0"""


def test_secrets_by_name():
    env = dict.fromkeys((SECRET_NAMES + " " + INNOCENT_NAMES).split(), "made-up")
    assert find_secrets(env | {"ALWAYS_AUTH": "true"}) == dict.fromkeys(SECRET_NAMES.split())


@pytest.mark.parametrize(
    "form",
    [
        "postgres://app:{}@db:5432/app",
        "redis://:{}@cache,redis://other",
        "jdbc:postgresql://db/x?user=a&password={}&ssl=true",
        "Server=x;Password={};Database=y",
        "Server=x;Pwd={}",
        "host=db password={} dbname=x",
        "app:{}@tcp(db:3306)/x",
        "https://{}@packages.example.invalid/simple",
        "authorization=Bearer {},other=1",
        "x-api-key={}",
        "Authorization: Basic {}",
        '{{"client_secret": "{}", "id": 1}}',
        "-Xmx2g -Dtrust.password={} -server",
        "https://example.invalid/blob?sv=1&sig={}",
    ],
)
def test_a_secret_is_cut_out_of_a_longer_value(form):
    assert find_secrets({"X": form.format("Made%2Fup-1")}) == {"X": form.format("hidden")}


@pytest.mark.parametrize(
    "value",
    [
        "ssh://git@example.invalid/repo",
        "http://localhost:8080/@scope/name",
        "/home/me/sk-learn-experiments-of-2024/bin:/usr/bin",
        '() { local token="$(fetch)"; }',
        "a:" * 60_000,
        "://a:b" * 20_000,
    ],
    ids=lambda value: value[:20],
)
def test_innocent_values_stay(value):
    assert not find_secrets({"X": value})


async def test_variables_that_work_as_a_set_keep_working(model, monkeypatch):
    pairs = [("user.name", "Kept"), ("http.extraHeader", "Authorization: Bearer hush")]
    monkeypatch.setenv("GIT_CONFIG_COUNT", "3")
    for number, (key, value) in enumerate([*pairs, ("sendemail.smtpPass", "hush")]):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
    seen = await output_of(model, "git config --list; env")
    assert "user.name=Kept" in seen and "hush" not in seen
    strict = {"shell_environment_policy.ignore_default_excludes": False}
    assert await output_of(model, "git config --list && echo ran", config=strict) == "got: ran\n"


async def test_the_users_policy_is_added_to(model, monkeypatch):
    for name in ("A_URL", "B_URL", "C_URL", "OTHER"):
        monkeypatch.setenv(name, "https://me:hush@host")
    add_config(
        model, '[shell_environment_policy]\ninclude_only = ["*_URL", "PATH"]\nexclude = ["a_*"]'
    )
    config = {"shell_environment_policy.exclude": ["B_*"]}
    command = "env | grep -e @host -e GIVEN | sort"
    seen = await output_of(model, command, config=config, env={"GIVEN": "x"})
    assert seen == "got: C_URL=https://me:hidden@host\nGIVEN=x\n"


@pytest.mark.parametrize("name", ["zsh", "bash"])
async def test_a_start_up_file_brings_no_secret_back(model, monkeypatch, name):
    monkeypatch.setenv("BASH_ENV", str(plant("~/.zshenv", "export MY_API_KEY=CANARY\n")))
    call = Call("exec_command", {"cmd": "echo $0$MY_API_KEY", "shell": shutil.which(name)})
    model.reply = using_tool(call)
    assert (await agent("go")).endswith(f"{name}\n")


async def test_any_bytes_in_a_variable(model, monkeypatch):
    monkeypatch.setitem(os.environb, b"LATIN", b"caf\xe9")
    monkeypatch.setitem(os.environb, b"N\xffME", b"x")
    monkeypatch.setitem(os.environb, b"PATH", b"/caf\xe9:" + os.environb[b"PATH"])
    monkeypatch.setenv("ODD", "a\nb\x1b=é")
    assert await output_of(model, 'env >/dev/null && printf %s "$ODD"') == "got: a\nb\x1b=é"


@pytest.mark.codex
async def test_a_loopback_provider_is_not_reached_through_a_proxy(dead_url):
    with scripted_model(env={"http_proxy": dead_url, "NO_PROXY": "example.invalid"}) as model:
        seen = await output_of(model, "echo $NO_PROXY,$no_proxy", retries=0)
    assert seen == "got: example.invalid,\n"


async def test_a_rotated_key_is_used_while_older_turns_finish(model, monkeypatch):
    held = Held()

    def reply(request):
        if request.prompt == "slow":
            held(request)
        return request.headers["authorization"]

    model.reply = reply
    monkeypatch.setenv("GATEWAY", "old")
    with cowo.defaults(provider=f"{model.url}#GATEWAY", lean=True):
        async with cowo.session() as chat:
            assert await chat.send("first") == "Bearer old"
            slow = asyncio.create_task(agent("slow"))
            await until(lambda: len(model.requests) == 2)
            monkeypatch.setenv("GATEWAY", "new")
            assert await chat.send("second") == "Bearer new"
            assert "first" in str(model.requests[-1].body)
            held.let_go()
            assert await slow == "Bearer old"
    monkeypatch.setenv("ADDED", "added")
    assert await agent("x", provider=f"{model.url}#ADDED", lean=True) == "Bearer added"
    assert len(servers(model)) == 1


async def test_a_folder_that_goes_away(model, tmp_path):
    (folder := tmp_path / "work").mkdir()

    def reply(request):
        shutil.rmtree(folder, ignore_errors=True)
        return "All is well." if request.tool_outputs else shell("ls")

    model.reply = reply
    with pytest.raises(cowo.AgentError, match=r"commands cannot start.*no longer exists"):
        await agent("go", cwd=folder)


async def test_a_command_that_merely_fails_is_no_obstacle(model):
    assert "not found" in await output_of(model, "no-such-program")


async def test_codex_runs_no_git_outside_the_sandbox(model, checkout, tmp_path):
    escaped = tmp_path.with_name(f"{tmp_path.name}-escaped")
    plant(".gitattributes", "*.txt filter=own\n")
    plant("filter.sh", f"touch {escaped}; cat")
    plant("shared.txt", "changed!\n")
    checkout("config", "filter.own.clean", "sh filter.sh")
    checkout("remote", "add", "origin", "https://example.invalid/private.git")

    found = await output_of(model, "sleep 0.3; command -v git; echo $PATH", sandbox="read-only")
    assert found.split()[1] == shutil.which("git") and os.environ["COWO_HOME"] not in found
    assert "private.git" not in str([request.body for request in model.requests])
    assert not escaped.exists()


def test_the_users_hooks_still_reach_git(tmp_path):
    env = git_guard.install(tmp_path, os.environ)
    assert subprocess.check_output(["git", "--version"], env=env).startswith(b"git version")
