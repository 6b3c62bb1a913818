"""A program that puts every kind of record in a journal. It runs on every release.

`python -m tests.journal.every_feature`, with the first release installed, recorded the fixtures
beside it. Never record them again: a release that cannot resume them needs a migration.
"""

import contextlib
import hashlib
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from pydantic import BaseModel

import cowo
from cowo import dag, each, gate, merge_tree, session, step, task
from cowo.testing import Call, scripted_model, shell
from cowo.testing._schemas import invent

JOURNAL = Path(__file__).parent / "fixtures/every-feature-1.sql"
REPOSITORY = JOURNAL.with_suffix(".git-export")
RUN_ID = "every-feature"
RECORDED_IN = "/project"
done_once = []


class Note(BaseModel):
    text: str


def stock(product: str, region: str = "north") -> int:
    """Count what is left of a product."""
    done_once.append("stock")
    return len(product)


def wrote_the_file(answer, cwd):
    return None if (cwd / "new.txt").exists() else "new.txt is missing"


def is_polite(answer):
    return "please" in answer or "Say please."


def has_text(note):
    return bool(note.text)


def once(name, make):
    return step(lambda ups: done_once.append(name) or make(ups), once=name, label=name)


async def graphs():
    Path("spec.txt").write_text("the spec\n")
    edit = task("$ echo new > new.txt", worktree=True, uncommitted="ignore", check=wrote_the_file)
    more = task("$ echo more >> new.txt", worktree=edit)
    merged = more >> once("merge", lambda ups: cowo.merge_branches(ups, into="merged"))
    kept = more >> once("changes", lambda ups: ups[0])
    read = task("$ cat spec.txt", sandbox="read-only", inputs=["spec.txt"], env={"MODE": "a"})
    fork = task("Go on", context=read, schema=Note, effort="low")
    wrote = task("$ echo built > built.txt") >> task("Describe it", check=is_polite)
    counted = task("Count the bolts", tools=[stock], env={"API_KEY": "made-up"})
    parts = step(lambda ups: ["a", "b", "c"]) >> each(lambda item: task(f"Review {item}"))
    summary = parts >> merge_tree("Sum up", width=2)
    shipped = [merged, wrote, fork] >> gate("Ship?") >> task("Announce it")
    results = await dag(merged, kept, fork, counted, summary, shipped).arun()
    return dict(zip(["merge", "changes", "fork", "tool", "tree", "gate"], results, strict=True))


async def sessions():
    async with session(instructions="Be brief.", lean=True) as chat:
        await chat.send("first")
        async with chat.fork() as other:
            return await chat.send("second"), await other.send("another second")


async def actors():
    log = []

    async def tally(product: str) -> int:
        """Tell the log."""
        await system["log"].tell(Note(text=product))
        return 1

    async with cowo.actors() as system:
        system.spawn("log", log.append)
        lead = system.spawn("lead", peers=["log"], max_children=1, tools=[tally])
        await lead.ask("Lead the team")
    return log, await cowo.refine("Write a line", criteria="Be brief.")


async def products():
    steps = ["List the symptoms.", "Name the cause."]
    ruling = await cowo.procedure("triage", steps).execute("errors")
    quick = await cowo.procedure("quick", steps, single_turn=True)("errors")
    await cowo.procedure("typed", steps, output=Note, check=has_text)("errors")
    plan = await cowo.plan("Order bolts", tools=[stock])
    return ruling, quick, plan, await plan.arun(tools=[stock])


async def program():
    results = await graphs()
    results |= {"sessions": await sessions(), "actors": await actors()}
    ruling, quick, plan, solution = await products()
    own_classes = {
        "public": (cowo.Usage(input=3), cowo.Provider(base_url="http://127.0.0.1/v1"), plan),
        "results": (ruling, ruling.steps, quick, solution, solution.metadata),
        "parts": (cowo.SKIPPED, solution.sections, solution.artifacts, solution.nodes),
    }
    results["once"] = await dag(once("classes", lambda ups: own_classes)).arun()
    return {**results, "ruling": ruling, "quick": quick, "plan": plan, "solution": solution}


def reply(request):
    prompt, calls_made = request.prompt, len(request.tool_outputs)
    fields = (request.schema or {}).get("properties", {})
    calls = []
    if prompt.startswith("$ "):
        calls = [shell(prompt[2:].splitlines()[0])]
    elif prompt == "Count the bolts":
        calls = [Call("stock", {"product": "bolts"})]
    elif prompt == "Lead the team":
        calls = [
            Call("actor_send", {"to": "log", "message": "begun"}),
            Call("actor_spawn", {"name": "aide", "instructions": "Assist."}),
            Call("actor_ask", {"to": "aide", "message": "Report"}),
            Call("tally", {"product": "bolts"}),
        ]
    if calls_made < len(calls):
        return calls[calls_made]
    if "nodes" in fields:
        node = {"instructions": "Count.", "reads": "nothing", "writes": ["count"]}
        nodes = [
            {**node, "name": "a", "needs": ["stock levels"]},
            {**node, "name": "b", "needs": []},
        ]
        return {"nodes": nodes, "results": ["count"]}
    if prompt.startswith("Agents have said"):
        return {need: ["stock"] for need in fields}
    if "artifacts" in fields:
        return {"artifacts": {"count": {"json": "5"}}, "notes": [], "completed": True}
    if "sections" in fields:
        section = {"heading": "Bolts", "text": "Order 40.", "cites": ["count"]}
        return {"title": "Order", "summary": "40", "sections": [section], "recommendations": []}
    if "approved" in fields:
        return {"feedback": "Shorter.", "approved": len(request.prompts) == 2}
    if "completed" in fields:
        return {**invent(request.schema), "completed": True}
    if "Say please" in prompt:
        return "please"
    return None if request.schema else f"re: {prompt.splitlines()[0]}"


@contextlib.contextmanager
def hashed_as_if_in(folder):
    """Keys hash the working folder. This makes the current one hash like `folder`."""
    sha256, here = hashlib.sha256, os.fsencode(Path.cwd())

    def relocated(data=b"", **options):
        return sha256(bytes(data).replace(here, folder.encode()), **options)

    with mock.patch("hashlib.sha256", relocated):
        yield


def git(*arguments, **options):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    return subprocess.check_output(["git", *identity, *arguments], **options)


def record(top):
    (top / "project").mkdir()
    os.chdir(top / "project")
    os.environ |= {"HOME": str(top), "GIT_CONFIG_NOSYSTEM": "1"}
    sys.argv = sys.orig_argv = ["every_feature.py"]
    git("init", "--quiet", "--initial-branch=main")
    git("commit", "--quiet", "--allow-empty", "--message=Start")

    def approve(event):
        if getattr(event, "state", None) == "waiting":
            cowo.approve(RUN_ID)

    with scripted_model(reply) as model, hashed_as_if_in(RECORDED_IN):
        with cowo.events.listen(approve):
            print(cowo.run(program(), run_id=RUN_ID), len(model.requests), model.billed)
        home = Path(model.env["COWO_HOME"])
        [path] = home.glob(f"projects/*/{RUN_ID}.sqlite")
        with contextlib.closing(sqlite3.connect(path)) as database:
            pragmas = [
                f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
                for name in ("application_id", "user_version")
            ]
            dump = "\n".join([*pragmas, *database.iterdump(), ""])
    neutral = {Path.cwd(): RECORDED_IN, home.parent: "/homes", sys.executable: "python"}
    for real, name in neutral.items():
        dump = dump.replace(str(real), name)
    JOURNAL.write_text(dump)
    REPOSITORY.write_bytes(git("fast-export", "--all"))


if __name__ == "__main__":
    from tests.journal import every_feature  # So that `Note` has the module it has in the test.

    with tempfile.TemporaryDirectory() as temporary:
        every_feature.record(Path(temporary).resolve())
