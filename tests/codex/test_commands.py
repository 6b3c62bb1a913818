import anyio
import pytest

import cowo
from tests.codex.sandboxed import output_of, plant, run_command
from tests.support import add_config, processes, unique_sleep, until


async def test_a_command_has_the_sandbox_and_variables_of_a_turn(model, monkeypatch, tmp_path):
    monkeypatch.setenv("DB_PASSWORD", "hush")
    plant("~/.ssh/id")
    env = {"GIVEN_TOKEN": "it's $given", "odd.name": "x"}
    listing = "env | grep -v -e ^CODEX_ -e ^COWO_SERVER -e ^PATH -e ^SHLVL -e ^OLDPWD | sort"
    ran = await run_command(listing, env=env)
    assert f"got: {ran.stdout}" == await output_of(model, listing, env=env)
    assert "it's $given" in ran.stdout and "hush" not in ran.stdout

    ran = await run_command("cat ~/.ssh/id; touch new; printf 'a\\377'; exit 3")
    assert (ran.exit_code, ran.stdout) == (3, "a\ufffd") and ran.stderr.startswith("cat: ")
    assert (tmp_path / "new").exists()
    assert (await run_command(["touch", "$other"], sandbox="read-only")).exit_code == 1
    assert (await run_command(["no-such-program"])).exit_code == 127


async def test_a_long_output_keeps_both_ends(model):
    ran = await run_command("echo first; head -c 5000000 /dev/zero; echo last")
    assert ran.stdout.startswith("first") and ran.stdout.endswith("last\n")
    assert len(ran.stdout) < 2_000_100


@pytest.mark.parametrize("sandbox", ["read-only", "full-access"])
async def test_no_child_is_left_however_it_ends(model, sandbox):
    sleep = unique_sleep()
    assert (await run_command(f"setsid {sleep} &", sandbox=sandbox)).exit_code == 0
    ran = await run_command(f"echo begun; {sleep}", timeout=1.5, sandbox=sandbox)
    assert (ran.exit_code, ran.stdout) == (None, "begun\n")
    await until(lambda: not processes(sleep))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: run_command(f"setsid {sleep} & {sleep}", sandbox=sandbox))
        await until(lambda: processes(sleep))
        group.cancel_scope.cancel()
    await until(lambda: not processes(sleep))


async def test_a_sandbox_that_cannot_start_is_no_failed_command(model, monkeypatch):
    add_config(model, 'sandbox_mode = "read-only"')  # Codex uses no bwrap that agents can change.
    broken = plant(
        "~/bin/bwrap",
        '#!/bin/sh\n[ "$1" = --help ] && exec echo --argv0 --perms --as-pid-1 --ro-bind-fd\n'
        "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1",
    )
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(broken.parent), prepend=":")
    with pytest.raises(cowo.CodexUnavailable, match=r"No permissions.*bubblewrap"):
        await run_command("true")
    with pytest.raises(cowo.CodexUnavailable, match=r"No permissions.*bubblewrap"):
        await cowo.agent("go")
    assert not model.requests
