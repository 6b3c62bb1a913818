"""An agent's private temporary folder, on the real codex."""

import sys
from pathlib import Path

import cowo
from cowo.testing import shell
from tests.codex.sandboxed import output_of, run_command


async def test_a_read_only_agent_writes_in_its_own_scratch_folder_and_nowhere_else(model):
    Path("pytest.ini").touch()
    model.reply = lambda request: "".join(request.tool_outputs) or shell(request.prompt)
    async with cowo.session(sandbox="read-only", scratch=True) as chat:
        folder = Path(await chat.send('echo CANARY > "$TMPDIR/kept"; printf %s "$TMPDIR"'))
        assert await chat.send('cat "$TMPDIR/kept"') == "CANARY\n"
        assert "Read-only" in await chat.send("touch here")
        test = '"$TMPDIR/test_x.py"'
        pytest = f"{sys.executable} -m pytest -q --disable-plugin-autoload {test}"
        assert "1 passed" in await chat.send(f"echo 'def test_x(): pass' > {test}; {pytest}")
        assert "Read-only" in await output_of(model, f"touch {folder}/other", scratch=True)
        assert folder.exists()
    assert not folder.exists() and not Path("here").exists()

    ran = await run_command('cd "$TMPDIR" && touch x && pwd', sandbox="read-only", scratch=True)
    assert ran.exit_code == 0 and not Path(ran.stdout.strip()).exists()


def test_the_scratch_folder_is_in_no_key(model):
    model.reply = lambda request: (
        "".join(request.tool_outputs) or shell('touch "$TMPDIR/x"; echo 1')
    )
    for _ in range(2):
        cowo.dag(cowo.task("go", sandbox="read-only", scratch=True)).run(run_id="r")
    assert len(model.requests) == 2
