"""The four rules of docs/reuse.md, each in the situations that users meet."""

import asyncio
import dataclasses
import logging
import os
import queue
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pydantic
import pytest

import cowo
from cowo import agent, dag, session, step, task
from cowo._reuse import program
from cowo._reuse.captured import values_of
from cowo._reuse.folder import FolderScanner
from cowo._text import digest
from cowo.testing import Call, shell
from tests.reuse.support import new_connection, obedient, paid, reasons, write
from tests.support import using_tool

TESTS = "date +%N; date +%N > .coverage; mkdir -p build; date +%N > build/log"
"""Like a real test run, it says something else each time, and leaves things behind."""


@pytest.fixture
def project(checkout):
    formatter = 'for file in *.src; do grep -q "  " $file && sed -i "s/  */ /" $file; done; true'
    write(tests=TESTS, formatter=formatter, **{".gitignore": ".coverage\nbuild/\ndata/"})
    write(**{"a.src": "a", "b.src": "b", "flow.py": "1 / 0"})
    checkout("add", "--all"), checkout("commit", "--message=Add")
    return checkout


def stop_of(graph):
    with pytest.raises(cowo.OutdatedRun) as raised:
        graph.run(run_id="r")
    return raised.value


def test_an_ignored_folder_counts_though_no_command_names_it(model, project):
    Path("data/deep").mkdir(parents=True)
    write(stats="cat data/deep/*", **{"data/deep/a": "OLD", "data/deep/b": "GONE"})
    graph = dag(task("sh stats"), task("cat a.src"))
    graph.run(run_id="r"), paid(model)
    write(**{"data/deep/a": "NEW"})
    with reasons() as why:
        assert graph.run(run_id="r") == ["NEW\nGONE", "a"]
    assert why == {"sh stats": "`sh stats` gives another result now that data/deep/a changed"}
    Path("data/deep/b").unlink()
    assert graph.run(run_id="r") == ["NEW", "a"] and paid(model) == ["sh stats"] * 2


@pytest.mark.parametrize("is_repository", [True, False])
def test_no_number_of_files_hides_an_edit(model, monkeypatch, is_repository):
    monkeypatch.setattr("cowo._reuse.folder._MOST_LISTED_OUTSIDE_GIT", 100)
    if is_repository:
        subprocess.run(["git", "init", "--quiet"], check=True)
    write(**dict.fromkeys(map(str, range(6000 if is_repository else 200)), ""))
    Path("tools").mkdir()
    write(**{"tools/calc": "x = 1"})
    graph = dag(task("sed -i 's/= /= 2 * /' tools/calc") >> task("sh -c 'date +%N'"))
    graph.run(run_id="r"), paid(model)
    graph.run(run_id="r")
    assert not paid(model) and Path("tools/calc").read_text() == "x = 2 * 1\n"
    write(**{"tools/calc": "x = 1"})
    assert list(stop_of(graph).tasks.values()) == [["tools/calc"]]


def test_a_link_to_nothing_among_gits_files_fails_no_scan(project):
    # `git new-workdir` links these files to the main checkout, whether or not they exist there.
    Path(".git/packed-refs").symlink_to("nowhere")
    scanner = FolderScanner(Path.cwd(), [])
    scanner.scan()
    write(**{"a.src": "changed"})
    assert [found.path for found in scanner.scan()] == ["a.src"]


def carrying(value):
    def look() -> str:
        return str(value)

    return values_of(look, digest)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class SlottedChild(Slotted):
    __slots__ = ("other",)


@dataclasses.dataclass
class Initialised:
    given: dataclasses.InitVar[str]

    def __post_init__(self, given):
        self.value = given


class Private(pydantic.BaseModel):
    _value: str

    def __init__(self, value):
        super().__init__()
        self._value = value


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


@pytest.mark.parametrize(
    "holding",
    [
        lambda value: [*range(5000), value],
        lambda value: {*map(str, range(5000)), value},
        lambda value: {**dict.fromkeys(range(5000)), "last": value},
        lambda value: nested(value, 30),
        lambda value: bytearray(value.encode()),
        lambda value: [lambda: value],
        lambda value: re.compile("name|" * 50 + value),
        lambda value: [logging.getLogger("tool"), queue.Queue(), Path(value)],
        SlottedChild,
        Initialised,
        Private,
        lambda value: {"customer": value}.get,
    ],
)
def test_every_part_of_a_captured_value_counts(holding):
    assert carrying(holding("a")) == carrying(holding("a")) != carrying(holding("b"))
    assert not carrying(holding("a")).opaque


def test_a_value_that_holds_itself_has_a_digest():
    ring = []
    ring += [ring] * 3
    assert carrying(ring) == carrying(ring) and not carrying(threading.Lock()).opaque


def balance_tool(customer, *, with_identity=False):
    connection = new_connection()
    connection.execute(f"CREATE TABLE account AS SELECT '{customer}'")

    def balance() -> str:
        return connection.execute("SELECT * FROM account").fetchone()[0]

    if with_identity:
        balance.identity = customer
    return balance


@pytest.mark.parametrize("earlier", [["first"], ["first", "second"]])
def test_a_connection_never_passes_for_another(model, earlier):
    def run(customers, run_id, **options):
        tools = [balance_tool(customer, **options) for customer in customers]
        return dag([task("q", tools=[tool], lean=True) for tool in tools]).run(run_id=run_id)

    model.reply = using_tool(Call("balance"))
    run(earlier, "r"), paid(model)
    with pytest.raises(cowo.OutdatedRun, match=r"sqlite3\.Connection, which cannot be compared"):
        run(["second"], "r")
    assert not model.requests
    run(["first", "second"], "named", with_identity=True), paid(model)
    assert run(["second"], "named", with_identity=True) == ["got: second"] and not model.requests


def test_values_do_not_count_for_an_agent_that_called_no_tool(model):
    for customer in ("first", "second"):
        cowo.run(agent("say a", tools=[balance_tool(customer)], lean=True), run_id="r")
    assert len(model.requests) == 1


def test_a_file_saved_during_the_tests_is_nobodys_edit(model, project):
    def save():
        while not Path("build/begun").exists():
            time.sleep(0.01)
        write(**{"a.src": "NEW", "build/saved": ""})

    write(tests="mkdir build; touch build/begun; until [ -e build/saved ]; do sleep .01; done")
    review = task("cat a.src")
    graph = dag(review, task("sh tests").after(review))
    (user := threading.Thread(target=save)).start()
    graph.run(run_id="r"), user.join(), paid(model)
    stop = stop_of(graph)
    assert stop.tasks == {"sh tests": ["a.src"]} and not model.requests
    assert "not known whether that command or somebody else" in str(stop)
    assert graph.run(run_id="r", outdated="keep")[0] == "NEW" and paid(model) == ["cat a.src"]
    assert graph.run(run_id="r")[0] == "NEW" and not paid(model)


def test_a_file_saved_just_before_an_agent_edits_it(model, project):
    def reply(request):
        if request.prompt.startswith("echo") and not request.tool_outputs:
            write(**{"a.src": "NEW"})
            time.sleep(1)
            return shell("sleep 0.3; echo more >> a.src")
        return obedient(request)

    model.reply = reply
    graph = dag(task("cat a.src") >> task("echo"))
    graph.run(run_id="r")
    assert stop_of(graph).tasks == {"echo": ["a.src"]}


def test_a_codemod_that_names_no_file_asks_once(model, project):
    write(codemod="sed -i s/$/!/ *.src")
    graph = dag(task("sh codemod"))
    graph.run(run_id="r"), paid(model)
    assert stop_of(graph).tasks == {"sh codemod": ["a.src", "b.src"]}
    graph.run(run_id="r", outdated="keep"), graph.run(run_id="r")
    assert not model.requests and Path("a.src").read_text() == "a!\n"


@pytest.mark.parametrize("formats", ["agent", "check", "next turn"])
def test_the_common_resumes_are_free(model, project, monkeypatch, formats):
    """Agents edit, format and test. Then come a crash, a report and a mended script."""

    async def main():
        await cowo.parallel([agent("git status --short ;; sh tests"), agent("sh tests")])
        check = cowo.command("sh formatter") if formats == "check" else None
        async with session() as chat:
            edit = "echo 'a   b' > a.src" + " ;; sh formatter" * (formats == "agent")
            await chat.send(f"{edit} ;; sh tests", check=check)
            await chat.send("sh formatter" if formats == "next turn" else "say done")
        log.warning("Nearly done")
        await dag(step(lambda ups: Path("b.src").write_text("summary"), once="save")).arun()
        return eval(Path("flow.py").read_text())

    monkeypatch.setattr(sys, "argv", ["flow.py"])
    log = logging.Logger("workflow")
    log.addHandler(handler := logging.FileHandler("run.log"))
    with pytest.raises(ZeroDivisionError):
        cowo.run(main(), run_id="r")
    assert Path("a.src").read_text() == "a b\n" and paid(model)

    log.warning("It crashed"), handler.close(), log.removeHandler(handler)
    cowo.runs.report("r")
    Path("__pycache__").mkdir()
    write(**{"flow.py": "1 / 1", "__pycache__/flow.pyc": "", ".flow.py.swp": ""})
    assert cowo.run(main(), run_id="r") == 1 and not model.requests


def test_an_agent_that_edited_and_tested_rests_on_every_file(model, project):
    graph = dag(task("echo fixed > a.src ;; sh tests", label="fix"))
    graph.run(run_id="r")
    project("commit", "--all", "--message=Keep the fix")
    graph.run(run_id="r")
    write(**{"b.src": "broken"})
    assert "b.src changed, which `sh tests` may have read" in str(stop_of(graph))


def test_what_a_python_tool_writes_is_its_agents_edit(model, project):
    def fix() -> None:
        Path("a.src").write_text("fixed")

    model.reply = lambda r: using_tool(Call("fix"))(r) if r.prompt == "fix" else obedient(r)
    graph = dag(task("cat a.src") >> task(lambda ups: "fix", tools=[fix], label="fix"))
    graph.run(run_id="r"), paid(model)
    graph.run(run_id="r")
    project("stash")
    assert "its edits to a.src were undone" in str(stop_of(graph)) and not model.requests


def test_a_script_and_logs_in_an_ignored_folder_outdate_nothing(model, project, monkeypatch):
    Path("data").mkdir()
    monkeypatch.setattr(sys, "argv", ["data/flow.py"])
    graph = dag(task("echo fixed > a.src ;; sh tests"))
    for number in range(2):
        write(**{"data/draft": number})
        Path("data/draft").replace("data/flow.py")
        with Path(f"data/{number}.log").open("a") as log:
            graph.run(run_id="r")
            log.write("Finished")
    assert len(paid(model)) == 1
    write(**{"data/input": "new"})
    assert "data/input" in stop_of(graph).tasks["echo fixed > a.src ;; sh tests"]


def test_many_writes_of_the_programs_are_its_own(model, project):
    async def main():
        await agent("echo fixed > a.src ;; sh tests")
        await asyncio.sleep(0.1)
        write(**{"b.src": time.time()}, **dict.fromkeys(map(str, range(300)), ""))

    cowo.run(main(), run_id="r"), cowo.run(main(), run_id="r")
    assert len(paid(model)) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_report_its_writes():
    program.start_listening()
    heard = []
    with program.reporting_to(heard.append):
        if not (child := os.fork()):
            write(by_child="")
            os._exit(len(heard))
        write(by_parent="")
    assert os.waitpid(child, 0)[1] == 0 and len(heard) == 1


def test_a_pipeline_that_fell_behind_does_not_pass_for_another(model):
    async def pipeline(name, rounds):
        for number in range(rounds):
            await agent(f"say {name} {number}", label="plan", lean=True)
        if name == "a" and crashes:
            await b_is_fixed.wait()
            raise KeyError
        await agent(f"echo {name} >> fixes", label="fix")
        b_is_fixed.set()

    async def main():
        await asyncio.gather(pipeline("a", 1), pipeline("b", 3))

    b_is_fixed = asyncio.Event()
    crashes = True
    with pytest.raises(KeyError):
        cowo.run(main(), run_id="r")
    crashes = False
    cowo.run(main(), run_id="r")
    assert Path("fixes").read_text() == "b\na\n"


@pytest.mark.parametrize("style", ["code", "graph"])
def test_a_stamp_in_the_first_line_repeats_no_effect(model, style):
    def run():
        prompt = f"echo {time.time()} >> mail"
        return cowo.run(agent(prompt) if style == "code" else dag(task(prompt)).arun(), run_id="r")

    run(), paid(model)
    with pytest.raises(cowo.OutdatedRun, match="its prompt changed"):
        run()
    assert not model.requests


@pytest.mark.parametrize("drifts", ["value", "prompt"])
@pytest.mark.parametrize(("make", "is_labelled"), [(time.monotonic, True), (uuid.uuid4, False)])
def test_a_key_that_drifts_sends_no_second_mail(model, drifts, make, is_labelled):
    async def main():
        return [await tell(customer, make()) for customer in ("ann", "bob")]

    async def tell(customer, stamp):
        carried = stamp if drifts == "value" else None

        def send() -> str:
            OUTBOX.append(carried)
            return customer

        prompt = f"Tell them.\n{stamp if drifts == 'prompt' else ''}"
        return await agent(prompt, tools=[send], lean=True, label=customer if is_labelled else None)

    OUTBOX.clear()
    model.reply = using_tool(Call("send"))
    first = cowo.run(main(), run_id="r")
    with pytest.raises(cowo.OutdatedRun, match=f"{drifts} .*changed"):
        cowo.run(main(), run_id="r")
    if is_labelled:
        assert cowo.run(main(), run_id="r", outdated="keep") == first
    else:
        with pytest.raises(cowo.OutdatedRun, match="cannot be kept"):
            cowo.run(main(), run_id="r", outdated="keep")
    assert len(OUTBOX) == 2
    assert cowo.run(main(), run_id="r", outdated="redo") == first and len(OUTBOX) == 4


OUTBOX = []


@pytest.mark.parametrize("style", ["graph", "quoted", "session"])
def test_a_stop_comes_before_the_first_request(model, style):
    async def main(*new):
        for prompt in new:
            await agent(prompt)
        if style == "graph":
            return await dag(task("cat t") >> task("say on") >> task(send)).arun()
        if style == "quoted":
            return await agent(f"{send}\n{await agent('cat t')}")
        async with session() as chat:
            return await chat.send("cat t"), await chat.send(send)

    send = "echo sent >> mail"
    write(t="what the file said at first")
    cowo.run(main(), run_id="r"), paid(model)
    write(t="what it says now")
    with pytest.raises(cowo.OutdatedRun, match=r"follows from 'cat t'.* t changed\n.*--outdated"):
        cowo.run(main("say new work"), run_id="r")
    assert not model.requests


def test_an_edited_task_is_not_paid_for_if_what_follows_will_stop(model):
    def graph(prompt):
        return dag(task(prompt, label="plan") >> task("echo sent >> mail", label="send"))

    graph("say one").run(run_id="r"), paid(model)
    assert "'plan', which must run again: its prompt changed" in str(stop_of(graph("say two")))
    assert not model.requests
    graph("say two").run(run_id="r", redo="plan")
    assert Path("mail").read_text() == "sent\nsent\n"
