"""What a server leaves behind, on the real codex."""

import contextlib
import sqlite3

import cowo
from cowo._codex.config.server_folder import ServerFolder
from cowo._runtime.runtime import current_runtime
from tests.codex.sandboxed import plant


def test_codex_keeps_no_log_and_no_prompt(model):
    home = current_runtime().home

    async def main():
        async with cowo.session() as chat:
            await chat.send("PRIVATE-PROMPT")
            await cowo.agent("PRIVATE-FORK", context=chat)
        [log] = home.glob("servers/*/databases/logs*.sqlite")
        with contextlib.closing(sqlite3.connect(log)) as connection:
            return connection.execute("SELECT name FROM sqlite_master").fetchall()

    assert ("no_rows",) in cowo.run(main())
    files = [path for path in model.codex_home.rglob("*") if path.is_file()]
    assert not [
        path for path in files if ".sqlite" in path.name or b"PRIVATE-" in path.read_bytes()
    ]
    assert [path.name for path in (home / "servers").iterdir()] == ["lock"]


def test_the_folder_of_a_killed_process_is_removed_and_a_live_one_is_not(tmp_path):
    abandoned = plant(tmp_path / "servers/abandoned/databases/file")
    scratch = plant(tmp_path / "cowo-scratch-1/file").parent
    (tmp_path / "servers/abandoned/cowo-scratch-1").symlink_to(scratch)
    first, second = ServerFolder(tmp_path), ServerFolder(tmp_path)
    assert first.path.exists() and second.path.exists() and not abandoned.parent.parent.exists()
    assert not scratch.exists()
    first.remove()
    second.remove()
