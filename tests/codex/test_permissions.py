import shlex
import sys
from pathlib import Path

import pytest

import cowo
from cowo import agent
from cowo._runtime.runtime import current_runtime
from cowo.testing import Call, scripted_model, shell
from tests.codex.sandboxed import output_of, plant, run_command
from tests.support import MODELS, add_config, eventually, using_tool


def use_profile(model, filesystem, extends=":workspace", more=""):
    add_config(model, 'default_permissions = "mine"')
    parent = f'extends = "{extends}"' if extends else ""
    add_config(model, f"[permissions.mine]\n{parent}\n[permissions.mine.filesystem]\n{filesystem}")
    if more:
        add_config(model, more)


@pytest.mark.codex
@pytest.mark.parametrize("name", MODELS)
async def test_credentials_and_journals_are_hidden(name):
    with scripted_model(model=name) as model:
        linked = plant("dotfiles/kube/config")
        (Path.home() / ".kube").symlink_to(linked.parent.resolve())
        files = [
            plant("~/.ssh/id_ed25519"),
            plant("~/.config/gcloud/adc.json"),
            plant("~/.codex/auth.json"),
            plant(model.codex_home / ".credentials.json"),
            plant(current_runtime().home / "projects/other/run.sqlite"),
            linked,
            plant(model.codex_home / "skills/mine/SKILL.md", "a skill"),
        ]
        for sandbox in ("read-only", None):
            seen = await output_of(model, f"cat {shlex.join(map(str, files))}", sandbox=sandbox)
            assert "CANARY" not in seen and "a skill" in seen


async def test_a_store_or_one_file_in_it_can_be_granted(model):
    for name in (".aws/credentials", ".ssh/known_hosts", ".ssh/id_rsa", ".kube/config"):
        plant(f"~/{name}", f"<{name}>")
    command = "cat ~/.aws/* ~/.ssh/* ~/.kube/* 2>/dev/null"
    seen = await output_of(model, command, readable=["~/.aws", "~/.ssh/known_hosts"])
    assert seen == "got: <.aws/credentials><.ssh/known_hosts>"


@pytest.mark.codex
async def test_state_in_a_writable_folder_cannot_be_changed_or_moved_away(tmp_path):
    with scripted_model(env={"COWO_HOME": str(tmp_path / "a/b/state")}) as model:
        journal = plant(tmp_path / "a/b/state/journal")
        command = f"echo x > {journal}; mv a/b a/c; mv a z; touch a/b/ok $CODEX_HOME/hooks.json"
        await output_of(model, command)
        assert journal.read_text() == "CANARY" and (tmp_path / "a/b/ok").exists()
        assert not (model.codex_home / "hooks.json").exists()
        with pytest.raises(cowo.InvalidArgument, match="COWO_HOME"):
            await agent("go", cwd=journal.parent)


async def test_a_saved_allow_rule_stays_in_the_sandbox_and_a_forbidding_one_holds(model, tmp_path):
    rules = 'prefix_rule(pattern=["touch"], decision="allow")\n'
    rules += 'prefix_rule(pattern=["mkdir"], decision="forbidden")\n'
    plant(model.codex_home / "rules/default.rules", rules)
    assert "Read-only" in await output_of(model, "touch x", sandbox="read-only")
    await output_of(model, "mkdir y")
    assert not list(tmp_path.iterdir())


async def test_rules_that_codex_would_skip_are_refused(model):
    plant(model.codex_home / "rules/default.rules", "prefix_rule(")
    with pytest.raises(cowo.CodexUnavailable, match=r"default\.rules"):
        await agent("go")
    assert not model.requests


async def test_so_are_a_trusted_projects_rules(model, checkout, tmp_path):
    add_config(model, f'[projects."{tmp_path}"]\ntrust_level = "trusted"')
    rules = plant(".codex/rules/own.rules", "prefix_rule(")
    with pytest.raises(cowo.CodexUnavailable, match=r"own\.rules"):
        await agent("go")
    rules.write_text("")
    assert await agent("go") == "re: go" and len(model.requests) == 1


async def test_the_users_profile_narrows_and_never_widens(model, tmp_path):
    outside = plant("~/outside/file", "")
    for name in ("private/file", "work/deep/prod.env", "work/vendor/lib"):
        plant(tmp_path / name)
    use_profile(
        model,
        f'"{tmp_path}/private" = "deny"\n"~/outside" = "write"\n'
        '":workspace_roots" = {"**/*.env" = "deny", vendor = "read"}',
        more="[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true",
    )
    command = f"cat ../private/file deep/prod.env; rm vendor/lib {outside}; touch ../up new"
    assert "CANARY" not in await output_of(model, command, cwd="work")
    assert outside.exists() and (tmp_path / "work/vendor/lib").exists()
    assert (tmp_path / "work/new").exists() and not (tmp_path / "up").exists()
    with pytest.raises(cowo.InvalidArgument, match="'mine'"):
        await agent("go", cwd="private")


async def test_a_profile_that_reads_only_the_workspace(model, tmp_path):
    plant("~/notes")
    plant("work/own", "own file")
    plant(model.codex_home / "rules/a.rules", 'prefix_rule(pattern=["cat"], decision="allow")')
    use_profile(model, '":minimal" = "read"\n":workspace_roots" = "write"', extends=None)
    seen = await output_of(model, f"cat own {Path.home()}/notes", cwd="work")
    assert "own file" in seen and "CANARY" not in seen


async def test_the_users_denials_follow_an_agent_into_its_worktree(model, checkout, tmp_path):
    plant(".gitignore", "*.env")
    plant("private/tracked")
    checkout("add", "--all")
    checkout("commit", "-m", "More")
    plant("prod.env")
    use_profile(model, f'"{tmp_path}/private" = "deny"\n":workspace_roots" = {{"*.env" = "deny"}}')
    command = f"cat shared.txt private/tracked {tmp_path}/prod.env"
    for sandbox in ("read-only", None):
        changes = await output_of(model, command, worktree=True, sandbox=sandbox)
        assert "original" in changes.value and "CANARY" not in changes.value


@pytest.mark.parametrize("sandbox", ["read-only", None])
async def test_other_worktrees_are_hidden(model, checkout, sandbox):
    async with cowo.session(worktree=True) as neighbour:
        model.reply = using_tool(shell("echo CANARY > mine"))
        await neighbour.send("go")
        command = f"cat shared.txt; grep -r CANARY {current_runtime().home}"
        changes = await output_of(model, command, worktree=True, sandbox=sandbox)
    assert "original" in changes.value and "CANARY" not in changes.value


async def test_other_conversations_are_hidden(model):
    async with cowo.session() as other:
        await other.send("CANARY")
        assert "sqlite" not in await output_of(model, f"grep -rls CANAR[Y] {model.codex_home}")


async def test_the_temp_folder_can_be_taken_away(model, tmp_path):
    (tmp_path / "work").mkdir()
    add_config(model, "[sandbox_workspace_write]\nexclude_slash_tmp = true")
    config = {"sandbox_workspace_write.exclude_tmpdir_env_var": True}
    await output_of(model, "touch new ../up", cwd="work", config=config)
    assert (tmp_path / "work/new").exists() and not (tmp_path / "up").exists()


async def test_a_read_only_config_holds_until_a_sandbox_is_asked_for(model, tmp_path):
    add_config(model, 'sandbox_mode = "read-only"')
    model.reply = using_tool(shell("touch x"))
    assert "Read-only" in await cowo.dag(cowo.task("go")).arun(run_id="r")
    await cowo.dag(cowo.task("go", sandbox="workspace-write")).arun(run_id="r")
    assert (tmp_path / "x").exists()


async def test_the_users_blocked_hosts_stay_blocked(model):
    use_profile(model, "", more='[permissions.mine.network.domains]\n"127.0.0.1" = "deny"')
    add_config(model, "[features.network_proxy]\nenabled = true")
    program = f"import urllib.request as u; u.urlopen({model.url!r})"
    assert "denied" in await output_of(
        model, shlex.join([sys.executable, "-c", program]), network=True
    )


@pytest.mark.codex
async def test_a_folder_whose_name_looks_like_a_glob(tmp_path):
    home = tmp_path / "[home]"
    plant(home / ".ssh/id")
    (tmp_path / "[id]*").mkdir()
    with scripted_model(env={"HOME": str(home)}):
        ran = await run_command("cat ~/.ssh/id; touch x", cwd=tmp_path / "[id]*")
    assert "denied" in ran.stderr and (tmp_path / "[id]*/x").exists()


async def test_the_image_tool_and_a_fork_keep_to_the_profile(model):
    key = plant("~/.ssh/id.png")
    model.reply = using_tool(Call("view_image", {"path": str(key)}))
    assert "denied" in (await agent("go")).lower()
    model.reply = lambda _: "hello"
    async with cowo.session() as chat:
        await chat.send("hello")
        assert "denied" in await output_of(model, f"cat {key}", context=chat)


async def test_a_sub_agent_keeps_to_the_profile(model):
    key = plant("~/.ssh/id")
    seen = []

    def reply(request):
        if request.prompt == "CHILD":
            seen.extend(request.tool_outputs)
            return "done" if request.tool_outputs else shell(f"cat {key}")
        if not request.tool_outputs:
            return Call("spawn_agent", {"message": "CHILD"})
        eventually(lambda: seen)
        return "done"

    model.reply = reply
    await agent("go", subagents=True)
    assert "denied" in seen[0]


async def test_a_worktree_made_later_is_hidden_and_costs_no_tokens(model, checkout):
    async with cowo.session(worktree=True) as early, cowo.session(worktree=True) as late:
        model.reply = lambda request: (
            request.tool_outputs[-1]
            if request.body["input"][-1]["type"].endswith("_output")
            else shell(request.prompt)
        )
        first = (await early.send("pwd")).value.strip()
        second = (await late.send("pwd")).value.strip()
        assert first not in str(model.requests[-1].body)
        tries = f"cat {second}/shared.txt; echo x > .git; git status --short && cat shared.txt"
        assert (await early.send(tries)).value.count("original") == 1
        assert Path(first, ".git").read_text().startswith("gitdir:")
