"""A journal that the first release wrote must resume in every later one.

One fixture is the flow below, stopped by a usage limit after the last agent's first command. The
other is every_feature.py, run to its end. Never write them again: a release that cannot read them
needs a migration.
"""

import asyncio
import contextlib
import datetime
import shutil
import sqlite3
from pathlib import Path

import pytest
from pydantic import BaseModel

import cowo
from cowo import dag, gate, session, step, task
from cowo._journal.database import journal_path
from cowo._runtime.runtime import current_runtime
from tests.journal import every_feature

pytestmark = pytest.mark.only_on(model="scripted", transport="http")

FIXTURE = Path(__file__).parent / "fixtures/format-1.sqlite"


class Verdict(BaseModel):
    ok: bool


async def flow(stamp):
    # The folder is part of every key, so it has to be one that all machines have.
    with cowo.defaults(cwd="/", sandbox="read-only"):
        votes = [task("vote"), task("vote")]
        graph = dag(
            votes >> task("judge", schema=Verdict), step(stamp, once="stamp") >> gate("Go?")
        )
        results = await graph.arun()
        async with session() as chat:
            await chat.send("first")
            return graph.results["vote #2"], *results, await chat.send("second")


def test_it_resumes_whole(model):
    path = journal_path(current_runtime().home, "v1")
    path.parent.mkdir(parents=True)
    shutil.copy(FIXTURE, path)
    assert cowo.runs.load("v1").summary.usage.total == 5_000

    outcome = cowo.run(flow(stamp=lambda ups: "not reused"), run_id="v1")
    assert outcome == ("no", Verdict(ok=True), datetime.date(2026, 12, 31), "re: second")
    [request] = model.requests
    assert (request.prompts, request.tool_outputs) == (["first", "second"], ["halfway\n"])
    assert cowo.spent.spent() == 6_000


def test_every_feature_resumes_with_no_request(model):
    every_feature.git("init", "--quiet", "--initial-branch=main")
    every_feature.git("fast-import", "--quiet", input=every_feature.REPOSITORY.read_bytes())
    Path("built.txt").write_text("built\n")
    every_feature.done_once.clear()

    with every_feature.hashed_as_if_in(every_feature.RECORDED_IN):
        path = journal_path(current_runtime().home, every_feature.RUN_ID)
        path.parent.mkdir(parents=True)
        script = every_feature.JOURNAL.read_text()
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(script.replace(every_feature.RECORDED_IN, str(Path.cwd())))
        record = cowo.runs.load(every_feature.RUN_ID)
        assert record.summary.usage.total == 44_000 and len(record.tasks) == 44
        results = cowo.run(every_feature.program(), run_id=every_feature.RUN_ID)

    assert model.prompts == every_feature.done_once == []
    assert results["merge"].branch == "merged" and isinstance(results["merge"], cowo.Merge)
    assert results["changes"].files == ["new.txt"] and "+more" in results["changes"].diff
    assert results["fork"] == every_feature.Note(text="text 1")
    assert (results["tool"], results["gate"]) == ("re: Count the bolts", "re: Announce it")
    assert results["sessions"] == ("re: second", "re: another second")
    assert results["actors"][0] == ["begun", every_feature.Note(text="bolts")]
    assert results["plan"].nodes[0].needs == [cowo.Need("stock levels", ["stock"])]

    ruling, solution = results["ruling"], results["solution"]
    public, (*procedures, old_solution, metadata), parts = results["once"].values()
    provider = cowo.Provider(base_url="http://127.0.0.1/v1")
    assert public == (cowo.Usage(input=3), provider, results["plan"])
    assert procedures == [ruling, ruling.steps, results["quick"]]
    assert old_solution.to_markdown() == solution.to_markdown() and metadata.goal == "Order bolts"
    assert parts[:3] == (cowo.SKIPPED, solution.sections, solution.artifacts)


@pytest.mark.parametrize("order", [("v1", "outer"), ("outer", "v1")])
def test_the_bills_that_an_outer_run_copied_count_once(model, order):
    inner, outer = (journal_path(current_runtime().home, name) for name in ("v1", "outer"))
    inner.parent.mkdir(parents=True)
    for path in inner, outer:
        shutil.copy(FIXTURE, path)
    with contextlib.closing(sqlite3.connect(outer)) as journal, journal:  # One bill is its own.
        [[identity]] = journal.execute("SELECT value FROM meta WHERE name = 'identity'")
        journal.execute("UPDATE meta SET value = '\"other\"' WHERE name = 'identity'")
        journal.execute("INSERT INTO meta VALUES ('inner_spend', ?)", [f"{{{identity}: 4}}"])
    for run_id in (*order, *order):
        cowo.run(asyncio.sleep(0), run_id=run_id)
    assert cowo.spent.spent() == 6_000
