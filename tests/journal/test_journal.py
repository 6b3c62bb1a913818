import contextlib
import sqlite3
import stat
from pathlib import Path

import pytest

import cowo
from cowo import agent, dag, step
from cowo._journal.database import journal_path
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import enclosing_scope
from tests.support import python


def recorded(run_id="r"):
    dag([step(lambda ups: "x" * 3000, once=str(n)) for n in range(20)]).run(run_id=run_id)
    return journal_path(current_runtime().home, run_id)


@pytest.mark.own_server
def test_it_is_private_and_holds_no_credentials(model):
    async def look():
        await agent("q", env={"MY_TOKEN": "made-up-secret"})
        home = current_runtime().home
        assert {stat.S_IMODE(p.stat().st_mode) for p in home.rglob("*")} == {0o600, 0o700}

    cowo.run(look())
    [journal] = Path(model.env["COWO_HOME"]).rglob("*.sqlite")
    assert b"re: q" in journal.read_bytes() and b"made-up-secret" not in journal.read_bytes()


def test_a_live_run_refuses_a_second_process_and_others_go_ahead():
    script = """
        import cowo, time
        cowo.dag(cowo.step(lambda ups: print(flush=True) or time.sleep(60))).run(run_id="r")
    """
    with python(script) as process:
        process.stdout.readline()
        with pytest.raises(cowo.RunInUse, match="'r'"):
            recorded()
        assert recorded("other").exists()
    assert recorded().exists()


def newer(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")


def foreign(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE theirs (x)")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (newer, "format 99.*upgrade cowo"),
        (foreign, "not a cowo journal"),
        (lambda path: path.write_text("not a database, by a long way" * 10), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20_000]), "damaged"),
    ],
)
def test_a_bad_journal_is_refused_and_left_alone(spoil, complaint):
    spoil(path := recorded())
    before = path.read_bytes()
    with pytest.raises(cowo.JournalError, match=complaint):
        recorded()
    assert path.read_bytes() == before


def test_a_full_disk_stops_the_run_and_keeps_what_it_had(model):
    async def work(fill):
        first = await agent("a")
        if fill:
            full = "PRAGMA max_page_count = 1"
            await enclosing_scope().run.journal.call(lambda journal: journal.database.read(full))
        return first, *await cowo.parallel([lambda: agent("big")] * 5)

    model.reply = lambda request: request.prompt * 50_000
    with pytest.raises(cowo.JournalError, match=r"disk is full") as raised:
        cowo.run(work(fill=True), run_id="r", concurrency=1)
    assert model.prompts == ["a", "big"] and raised.value.answer == "big" * 50_000
    assert len(cowo.run(work(fill=False), run_id="r")) == 6 and model.prompts.count("a") == 1
