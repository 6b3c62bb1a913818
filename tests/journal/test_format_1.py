"""A journal that the first release wrote must resume in every later one.

The fixture is this flow, stopped by a usage limit after the last agent's first command. Never
write it again: a release that cannot read it needs a migration.
"""

import datetime
import shutil
from pathlib import Path

from pydantic import BaseModel

import cowo
from cowo import dag, gate, session, step, task
from cowo._journal.database import journal_path
from cowo._runtime.runtime import current_runtime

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
