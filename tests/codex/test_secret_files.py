"""The files with secrets that lie in a project, or that npm needs."""

import os
import shutil
from pathlib import Path

import pytest

import cowo
from cowo._codex.sandbox import env_files, npmrc, private_paths
from cowo.testing import shell
from tests.codex.sandboxed import output_of, plant
from tests.support import cowo_command, using_tool

KEY = "OPENAI_API_KEY=CANARY-0123456789\n"


def found(folder="."):
    return [
        str(path.relative_to(Path.cwd()))
        for path in env_files.find([Path(folder).absolute()], os.environ)
    ]


def test_ignored_env_files_that_hold_a_secret_are_found(checkout):
    plant(".gitignore", ".env*\n*.env\nlocal/\n")
    with_secrets = [".env", ".env.production", "api/deep/.env", "local/.envrc", "prod.env"]
    for name in (*with_secrets, ".env.example", "tracked/.env"):
        plant(name, KEY)
    checkout("add", "--force", "tracked/.env")
    plant(".env.plain", "DEBUG=true\nAPI_KEY=\nURL=https://example.invalid\n")
    plant("tool/.env/pyvenv.cfg", KEY)
    assert found() == found("api") == with_secrets

    plant(".gitignore", ".env.late\n")
    plant(".env.late", KEY)
    plant("api/.env.late", KEY)
    assert set(found()) == {*with_secrets, ".env.late", "api/.env.late"}


def test_submodules_and_the_depths_of_ignored_folders_are_searched(checkout):
    checkout("init", "lib")
    checkout(
        "-C", "lib", "-c", "user.name=A", "-c", "user.email=a@b", "commit", "--allow-empty", "-m."
    )
    checkout("submodule", "add", "./lib", "lib")
    plant(".gitignore", "deploy/\n")
    plant("lib/.gitignore", ".env\n")
    for name in ("deploy/eu/prod/.env", "deploy/node_modules/a/.env", "lib/api/.env"):
        plant(name, KEY)
    assert found() == ["deploy/eu/prod/.env", "lib/api/.env"]


def test_a_project_inside_an_ignored_folder_decides_about_its_own_files(checkout):
    plant(".gitignore", "clones/\n")
    checkout("init", "clones/one")
    plant("clones/one/.env", KEY)
    assert found() == ["clones/one/.env"]
    assert not env_files.find([Path.cwd(), Path("clones/one").absolute()], os.environ)


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfexport DB_PASSWORD = "hush hush"\r\n',
        b"A=1\r# OLD_TOKEN=abc123\r",
        b"DATABASE_URL=postgres://app:hush@db/app",
        b"API_TOKEN: abc123==",
        KEY.encode("utf-16"),
    ],
)
def test_a_secret_is_seen_however_the_file_is_saved(content):
    Path(".env").write_bytes(content)
    assert found() == [".env"]


async def test_an_env_file_is_hidden_unless_it_is_named(model, checkout, caplog, tmp_path):
    plant(".gitignore", ".env\n")
    checkout("add", "--all")
    checkout("commit", "-m", "Ignore")
    plant(".env", KEY)
    copied = await output_of(model, "cat .env", worktree=cowo.Worktree(copy=".env"))
    assert "CANARY" in copied.value
    assert "CANARY" in await output_of(model, "cat .env", readable=[".env"])
    assert "Hidden" not in caplog.text

    assert "CANARY" not in await output_of(model, "grep -r API_KEY .; mv .env x; cat x")
    assert "CANARY" not in (await output_of(model, f"cat {tmp_path}/.env", worktree=True)).value
    assert caplog.text.count(f"{tmp_path}/.env. To allow one, name it in readable=") == 1


async def test_a_copy_is_readable_where_gits_folder_lies_apart(model, checkout, tmp_path_factory):
    # A submodule's checkout is laid out like this.
    checkout("init", "--separate-git-dir", str(tmp_path_factory.mktemp("modules") / "lib"))
    plant(".gitignore", ".env\n")
    checkout("add", "--all")
    checkout("commit", "-m", "Ignore")
    original = plant(".env", KEY).absolute()
    seen = await output_of(model, f"cat .env {original}", worktree=cowo.Worktree(copy=".env"))
    assert seen.value.count("CANARY") == 1 and f"{original}: Permission denied" in seen.value


def test_the_file_of_the_env_file_flag_is_hidden_wherever_it_is(model):
    plant("keys/prod:1.txt", "OTHER_KEY=CANARY-0123456789\n")
    plant("flow.py", "import cowo\ncowo.run(cowo.agent('go'))")
    model.reply = using_tool(shell("grep -r OTHER_KEY ."))
    cowo_command("run", "flow.py", "--env-file", "keys/prod:1.txt", model=model)
    [output] = model.requests[-1].tool_outputs
    assert "Permission denied" in output and "CANARY" not in output


def test_only_the_tokens_are_left_out_of_an_npmrc():
    kept = "@secret:registry=https://npm.invalid/\n//npm.invalid/:_authToken=${NPM_TOKEN}\n"
    plant("~/.npmrc", kept)
    assert npmrc.with_tokens(os.environ) is None
    tokens = "_auth=CANARY\n; //a/:_authToken = CANARY\n//b/:_password=CANARY\r\n"
    plant("~/.npmrc", f"{kept}{tokens}proxy=http://me:CANARY@proxy.invalid")
    assert npmrc.with_tokens(os.environ).harmless == f"{kept}proxy=http://me:hidden@proxy.invalid\n"


async def test_npm_has_the_users_settings_without_the_tokens(model, monkeypatch):
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        monkeypatch.delenv(name)
    plant("~/.npmrc", "init-author-name=Ada\n//npm.invalid/:_authToken=CANARY\n")
    command = 'cat ~/.npmrc "$NPM_CONFIG_USERCONFIG"'
    if shutil.which("npm"):
        command += "; echo author $(npm --no-update-notifier config get init-author-name)"
    seen = await output_of(model, command)
    assert "init-author-name=Ada" in seen and "CANARY" not in seen
    assert "author Ada" in seen or not shutil.which("npm")
    assert "CANARY" in await output_of(model, "cat ~/.npmrc", readable=["~/.npmrc"])


def test_the_usual_npmrc_is_hidden_while_npm_uses_another():
    usual = plant("~/.npmrc", "_auth=CANARY").resolve()
    env = {**os.environ, "npm_config_userconfig": str(plant("other").absolute())}
    assert usual in private_paths.find(env, []).hidden


@pytest.mark.skipif(not shutil.which("node"), reason="It needs Node.")
async def test_yarn_reads_the_copy_where_it_opens_the_hidden_npmrc(model, monkeypatch):
    for name in ("npm_config_userconfig", "NPM_CONFIG_USERCONFIG"):
        monkeypatch.delenv(name, raising=False)
    plant("~/.npmrc", "init-author-name=Ada\n//npm.invalid/:_authToken=CANARY\n")
    plant("yarn.lock")
    # Yarn 1 reads each .npmrc with this call.
    plant("yarn.js", 'require("fs").readFile(`${process.env.HOME}/.npmrc`, "utf8", console.log)')
    seen = await output_of(model, "node yarn.js")
    assert "init-author-name=Ada" in seen and "CANARY" not in seen
