"""Programs that put every kind of record in a journal of format 2, and in a cache of format 1.

`python -m tests.journal.every_record`, with commit 6164078 installed and an empty `/project`,
recorded the fixtures beside it. Never record them again: a release that cannot reuse them needs a
migration.
"""

import asyncio
import contextlib
import os
import sqlite3
import sys
import threading
from pathlib import Path
from typing import Literal

import cowo
from cowo import dag, gate, session, step, task
from cowo.testing import Call, scripted_model, shell
from tests.journal import every_feature
from tests.journal.every_feature import Note, done_once, git, once

FIXTURES = Path(__file__).parent / "fixtures"
JOURNAL = FIXTURES / "every-record-2.sql"
CUT_OFF_JOURNAL = FIXTURES / "cut-off-2.sql"
REPOSITORY = FIXTURES / "every-record-2.git-export"
CACHE = FIXTURES / "cache-1"
RECORDED_IN = "/project"
TRACKED = {"AGENTS.md": "Be exact.\n", "notes.txt": "one\ntwo\n", "tally.txt": "0\n"}
LEFT_BY_THE_RUN = {
    "spec.txt": "the spec\n",
    "built.txt": "built\n",
    "tally.txt": "0\n1\n",
    "log.txt": "done\n",
}


def balance_of(customer):
    def balance() -> int:
        """Give the customer's balance."""
        done_once.append("balance")
        return len(customer)

    return balance


def is_long(answer):
    return len(answer) > 5 or "Say more."


async def cacheable():
    """Every kind of answer that a cache keeps."""
    with cowo.defaults(sandbox="read-only"):
        readers = await dag(
            task("$ cat notes.txt", inputs=["notes.txt"]) >> task("Sum it up", schema=Note),
            task("$ grep -c o notes.txt"),
            task("Vote", lean=True),
            task("Vote", lean=True),
        ).arun()
        ladder = await cowo.agent("Climb", model=["small", "large"], check=is_long, repairs=0)
        async with session() as chat:
            await chat.send("$ head -1 notes.txt")
            remembered = await chat.send("And then?")
    moods = await cowo.map("Is it odd?", [1, 2, {"n": 3}], schema=bool, batch=2)
    return {"readers": readers, "ladder": ladder, "session": remembered, "map": moods}


async def landing():
    tree = cowo.Worktree(setup="true")
    check = cowo.command("test ! -e broken.txt")
    with cowo.defaults(uncommitted="ignore"):
        sound = cowo.command("echo sound", worktree=tree)
        good = task("$ echo good > good.txt", worktree=tree, check=check).after(sound)
        mended = task("$ touch broken.txt mended.txt", worktree=tree)
        landed = [good, mended] >> cowo.land(into="landed", check=check)
        return await dag(landed, landed >> cowo.command("cat good.txt")).arun()


async def decisions():
    target = gate("Deploy where?", schema=Literal["staging", "production"])
    revised = task("Draft a title", label="draft") >> gate("Is the title good?")
    rivals = [task("Guess quickly"), task("Guess slowly")]
    race = rivals >> step(lambda ups: ups[0], join="first")
    return await dag(target.then(lambda where: f"Check {where}"), revised, race).arun()


async def effects():
    edited = await cowo.agent("$ sed -i '$a 1' tally.txt")
    balances = [
        await cowo.agent("Give the balance", tools=[balance_of(name)]) for name in ("ab", "abc")
    ]
    await dag(once("log", lambda ups: Path("log.txt").write_text("done\n"))).arun()
    with cowo.Limits(budget=1_000_000):
        steered = await cowo.agent("Wait for a note", label="steered", tier="standard")
    return edited, balances, steered


async def program():
    results = {"older": await every_feature.program(), "cacheable": await cacheable()}
    results |= {"landing": await landing(), "decisions": await decisions()}
    return results | {"effects": await effects()}


async def cut_off_program():
    """Its journal was copied in the middle of the second agent's second request."""
    first = await cowo.agent("$ cat notes.txt", sandbox="read-only")
    return first, await cowo.agent("$ echo halfway", sandbox="read-only")


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("BEGIN")
        pragmas = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version")
        ]
        text = "\n".join([*pragmas, *database.iterdump(), ""])
    homes = str(path.parents[3])
    return text.replace(homes, "/homes").replace(sys.executable, "python")


def record():
    os.chdir(RECORDED_IN)
    os.environ |= {"HOME": "/nonexistent", "GIT_CONFIG_NOSYSTEM": "1"}
    sys.argv = sys.orig_argv = ["every_record.py"]
    git("init", "--quiet", "--initial-branch=main")
    for name, text in TRACKED.items():
        Path(name).write_text(text)
    git("add", "--all")
    git("commit", "--quiet", "--message=Start")
    race_is_over = threading.Event()

    def journal_of(run_id):
        [path] = Path(model.env["COWO_HOME"]).glob(f"projects/*/{run_id}.sqlite")
        return path

    def reply(request):
        prompt, is_first = request.prompt, not request.tool_outputs
        if prompt == "$ echo halfway" and not is_first:
            threading.Event().wait(2)
            CUT_OFF_JOURNAL.write_text(dump(journal_of("cut-off")))
        elif prompt == "Guess slowly":
            race_is_over.wait(60)
        elif prompt == "Wait for a note":
            cowo.runs.steer("every-record", "steered", "Mind the note.")
        elif prompt == "Give the balance":
            return Call("balance", {}) if is_first else f"It is {request.tool_outputs[0]}"
        elif prompt == "Climb":
            return request.model * (1 + (request.model == "large"))
        elif request.prompts[0].startswith("$ touch broken.txt") and len(request.prompts) > 1:
            return shell("rm broken.txt") if len(request.tool_outputs) < 2 else "Mended"
        elif request.prompts[0] == "Draft a title":
            return f"Title {len(request.prompts)}"
        return every_feature.reply(request)

    asked_about_title = []

    def answer_gates(event):
        if getattr(event, "state", None) != "waiting":
            return
        if event.name.startswith("Deploy"):
            cowo.approve("every-record", event.name, value="staging")
        elif event.name.startswith("Is the title") and not asked_about_title:
            asked_about_title.append(event)
            cowo.reject("every-record", event.name, feedback="Shorter.")
        else:
            cowo.approve("every-record", event.name)

    with scripted_model(reply) as model:
        cowo.run(cacheable(), cache=CACHE)
        cowo.run(cut_off_program(), run_id="cut-off")
        before = model.billed
        with cowo.events.listen(answer_gates):
            print(cowo.run(asyncio.wait_for(program(), 400), run_id="every-record"))
        race_is_over.set()
        print(len(model.requests), before, model.billed)
        JOURNAL.write_text(dump(journal_of("every-record")))
    (CACHE / ".gitignore").unlink()
    REPOSITORY.write_bytes(git("fast-export", "--all"))


if __name__ == "__main__":
    from tests.journal import every_record  # So that functions have the module that the test sees.

    every_record.record()
