"""Agents that changed nothing are checked by their commands, and run again if those differ."""

import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

import cowo
from cowo import agent, dag, session, step, task
from cowo._reuse.folder import FolderScanner
from cowo._reuse.repository import CLOCK_SLACK
from cowo._runtime.runtime import current_runtime
from cowo.testing import Fault, scripted_model, shell
from tests.reuse.support import obedient, paid, reasons, write
from tests.support import MODELS, add_config


@pytest.mark.codex
@pytest.mark.parametrize("name", MODELS)
def test_only_readers_of_a_changed_file_run_again(name, checkout, repeated):
    write(a="PASS", b="PASS")
    checkout("add", "--all"), checkout("commit", "--message=Add")
    graph = dag([task("cat a"), task("cat b ;; ls"), task("rg -l PASS | sort")] >> task("say all"))
    with scripted_model(obedient, model=name) as model:
        first = graph.run(run_id="r")
        assert len(paid(model)) == 4
        assert graph.run(run_id="r") == first and not paid(model) and not repeated

        write(a="FAIL")
        checkout("commit", "--all", "--message=Break it")
        with reasons() as why:
            assert "FAIL" in graph.run(run_id="r")
        assert paid(model) == ["cat a", "rg -l PASS | sort", "say all"] and len(repeated) == 3
        assert why["cat a"] == "`cat a` gives another result now that a changed"
        assert why["say all"] == "what it depends on changed"

        graph.run(run_id="r")
        assert not paid(model) and len(repeated) == 3


def test_an_unchanged_answer_spares_what_follows(model):
    model.reply = lambda r: "fine" if r.tool_outputs else obedient(r)
    graph = dag(task("python3 -c 'print(open(\"a\").read())'") >> task("say next"))
    for text, expected in (("1", 2), ("2", 1), ("2", 0), ("3", 1)):
        write(a=text)
        graph.run(run_id="r")
        assert len(paid(model)) == expected


def test_in_plain_code_an_edited_agent_outdates_a_later_reader(model):
    async def main(verdict):
        await agent(f"echo {verdict} > t")
        return await agent("cat t")

    assert [cowo.run(main(it), run_id="r") for it in ("PASS", "FAIL")] == ["PASS", "FAIL"]
    paid(model)
    assert cowo.run(main("FAIL"), run_id="r") == "FAIL" and not paid(model)
    with pytest.raises(cowo.OutdatedRun, match="echo PASS > t"):
        cowo.run(main("PASS"), run_id="r")


def test_what_the_run_changed_later_outdates_nothing(model, checkout, repeated):
    def report(ups):
        write(report=ups[0])

    graph = dag(task("cat shared.txt ;; ls") >> task("echo fixed > shared.txt") >> step(report))
    graph.run(run_id="r"), paid(model)
    graph.run(run_id="r")
    assert not paid(model) and not repeated


def test_nor_does_it_when_something_else_has_changed(model, checkout, repeated):
    def is_quoted(answer):
        return answer.startswith(Path("shared.txt").read_text())

    read = task("cat shared.txt ;; grep -c original shared.txt", check=is_quoted)
    graph = dag(read >> task("echo fixed > shared.txt"))
    graph.run(run_id="r"), paid(model)
    for text in "ab":
        write(notes=text)
        graph.run(run_id="r")
    assert not paid(model) and not repeated


def test_a_search_before_the_runs_fix_answers_only_for_other_changes(model, checkout):
    write(**{".gitignore": "build/", "old": "original"})
    checkout("add", "--all"), checkout("commit", "--message=Add")
    Path("build").mkdir(), write(**{"build/out": ""})
    search = "rg -c original | sort ;; git status --short --untracked-files=no ;; ls -d */"
    fix = "echo fixed > shared.txt; rm old; mkdir new; echo original > new/file"
    graph = dag(task(search) >> task(fix))
    graph.run(run_id="r"), paid(model)
    write(notes="unrelated")
    graph.run(run_id="r")
    assert not paid(model) and Path("shared.txt").read_text() == "fixed\n"
    assert not list((current_runtime().home / "copies").iterdir())

    write(notes="original")
    graph.run(run_id="r", outdated="keep")
    assert paid(model) == [search]


def test_only_commands_that_a_change_can_reach_are_repeated(model, checkout, repeated):
    Path("link").symlink_to("t")
    graph = dag(task("rg -n 'o.*l' shared.txt ;; git log --format=%s ;; cat link"))
    for text in ("PASS", "FAIL"):
        write(t=text)
        assert graph.run(run_id="r").endswith(text)
    [script] = repeated
    assert "cat link" in script and "shared.txt" not in script and "git log" not in script


def test_reused_calls_in_a_row_start_no_git_until_code_writes(model, checkout, monkeypatch):
    async def main(new_file=None):
        answers = [await agent(f"rg -l --sort=path original{'?' * it}") for it in range(2)]
        scans.append("before")
        if new_file:
            write(**{new_file: "original"})
        return [*answers, await agent("rg -l --sort=path orig")]

    scans, scan = [], FolderScanner.scan
    monkeypatch.setattr(FolderScanner, "scan", lambda self: scans.append("scan") or scan(self))
    Path("empty").mkdir()
    cowo.run(main(), run_id="r"), scans.clear(), time.sleep(2 * CLOCK_SLACK)
    assert cowo.run(main(), run_id="r") == ["shared.txt"] * 3 and scans[:2] == ["scan", "before"]
    assert cowo.run(main("empty/new"), run_id="r")[2] == "empty/new\nshared.txt"


@pytest.mark.parametrize(
    "change",
    [
        *("echo >> shared.txt", "rm shared.txt", "touch a/b/new", "echo >> build/named"),
        *("git commit -q --allow-empty -m Next", "git branch x/y", "git rm -q --cached shared.txt"),
    ],
)
def test_a_glance_sees_what_a_scan_would(checkout, change):
    Path("a/b").mkdir(parents=True), Path("build").mkdir(), checkout("branch", "x/x")
    write(**{".gitignore": "build/", "build/named": ""}), time.sleep(2 * CLOCK_SLACK)
    folder = FolderScanner(Path.cwd(), [])
    folder.scan(), folder.watch([os.path.realpath("build/named")], time.time())
    assert not folder.may_have_changed(None)
    if change.startswith("git"):
        checkout(*change.split()[1:])
    else:
        subprocess.run(change, shell=True, check=True)
    assert folder.may_have_changed(None) and folder.scan()


@pytest.mark.parametrize("command", ["cat t; sleep 0.5; echo 1 > u", "cat t; sleep 0.5"])
def test_your_edit_is_not_that_of_a_command_which_cannot_have_made_it(model, command):
    def reply(request):
        if request.prompt.startswith("other"):  # Its command is followed by a scan.
            if not request.tool_outputs:
                started.wait(30), write(t="FAIL")
            return "Done" if request.tool_outputs else shell("echo 1 > v")
        return obedient(request)

    def listener(event):
        if isinstance(event, cowo.events.ToolCalled) and event.name == command:
            started.set()

    started, model.reply = threading.Event(), reply
    write(t="PASS")
    with cowo.events.listen(listener):
        dag(task("cat t") >> [task(command), task("other")]).run(run_id="r")
    assert dag(task("cat t")).run(run_id="r", outdated="keep") == "FAIL"


def test_nor_is_your_commit_that_of_a_command_in_a_sandbox(model, checkout):
    def listener(event):
        if isinstance(event, cowo.events.ToolCalled) and event.name != "log" and not done:
            done.append(checkout("commit", "--allow-empty", "--message=Next"))

    done, log = [], task("git log --format=%s -1", label="log")
    with cowo.events.listen(listener):
        dag(log >> task("sh -c 'sleep 0.5'")).run(run_id="r")
    assert dag(log).run(run_id="r") == "Next"


def test_code_between_agents_is_part_of_the_run(model, repeated):
    async def main(*texts):
        answers = []
        for text in texts:
            write(current=text)
            answers.append(await agent("cat current"))
        return answers

    assert (
        cowo.run(main("a", "b"), run_id="r") == cowo.run(main("a", "b"), run_id="r") == ["a", "b"]
    )
    assert len(paid(model)) == 2 and not repeated
    assert cowo.run(main("a", "c"), run_id="r") == ["a", "c"] and len(paid(model)) == 1


def test_a_change_in_the_middle_of_the_run_is_not_the_runs(model, checkout):
    def reply(request):
        if request.tool_outputs:
            write(t="FAIL")
        return obedient(request)

    write(t="PASS")
    model.reply = reply
    assert [dag(task("cat t")).run(run_id="r") for _ in range(2)] == ["PASS", "FAIL"]


@pytest.mark.parametrize("path", ["local.db", "build/out/log", "../outside", "link"])
def test_files_that_git_does_not_watch(model, checkout, tmp_path, path):
    write(**{".gitignore": "*.db\nbuild/"})
    Path("build/out").mkdir(parents=True)
    Path("link").symlink_to("build/target")
    path = path.replace("outside", f"{tmp_path.name}-outside")
    for text in ("PASS", "FAIL"):
        Path(path).write_text(text)
        assert dag(task(f"cat {path}")).run(run_id="r") == text


def test_what_is_staged_and_committed_counts(model, checkout):
    graph = dag(task("git diff --name-only"), task("git log --format=%s -1"))
    write(**{"shared.txt": "edited"})
    assert graph.run(run_id="r") == ["shared.txt", "Start"]
    checkout("add", "--all")
    assert graph.run(run_id="r") == ["Done", "Start"]
    checkout("commit", "--message=Next")
    assert graph.run(run_id="r") == ["Done", "Next"] and graph.reused == 1


def test_agents_md_counts_but_not_for_a_lean_agent(model):
    graph = dag(task("say a"), task("say b", lean=True))
    graph.run(run_id="r"), paid(model)
    write(unrelated="1")
    graph.run(run_id="r")
    write(**{"AGENTS.md": "Be brief."})
    with reasons() as why:
        graph.run(run_id="r")
    assert paid(model) == ["say a"] and why == {"say a": "AGENTS.md changed"}


@pytest.mark.codex
@pytest.mark.parametrize("name", MODELS)
def test_a_command_that_codex_does_not_report(name):
    graph = dag(task("cat t; echo 'Read-only file system' >&2; exit 1"))
    with scripted_model(obedient, model=name):
        for text in ("PASS", "FAIL"):
            write(t=text)
            assert text in graph.run(run_id="r")


def test_both_streams_and_the_exit_code_count(model):
    graph = dag(task("echo out; echo err >&2; echo more"), task("test -e t"))
    graph.run(run_id="r"), paid(model)
    write(t="")
    graph.run(run_id="r")
    assert paid(model) == ["test -e t"]


def test_a_session_goes_on_from_the_turn_that_ran_again(model):
    async def talk():
        async with session() as chat:
            await chat.send("say hello")
            await chat.send("cat t")
            async with chat.fork() as fork:
                return await chat.send("say more"), await fork.send("cat u")

    model.reply = lambda r: "seen" if r.tool_outputs and r.prompt == "cat t" else obedient(r)
    write(t="1", u="1")
    cowo.run(talk(), run_id="r"), paid(model)
    write(u="2")
    assert cowo.run(talk(), run_id="r") == ("more", "2") and paid(model) == ["cat u"]
    write(t="2")
    cowo.run(talk(), run_id="r")
    assert paid(model) == ["cat t", "cat u", "say more"]


def test_unfinished_work_on_old_files_starts_afresh(model):
    write(t="PASS")
    model.reply = lambda request: Fault(400) if request.tool_outputs else shell("cat t")
    with pytest.raises(cowo.RequestRejected):
        cowo.run(agent("cat t"), run_id="r")
    write(t="FAIL")
    model.reply = obedient
    assert cowo.run(agent("cat t"), run_id="r") == "FAIL"


def test_an_input_that_the_run_edits_later_outdates_nothing(model):
    write(t="1")
    graph = dag(task("say read", inputs=["t"], lean=True) >> task("echo 2 > t"))
    for _ in range(2):
        graph.run(run_id="r")
    assert paid(model) == ["echo 2 > t", "say read"]


def test_a_check_that_may_read_files_judges_again(model):
    verdicts = []

    def is_tidy(answer):
        verdicts.append(answer)

    for names in ([], [], ["new"]):
        write(**dict.fromkeys(names, ""))
        cowo.run(agent("say a", check=is_tidy), run_id="r")
    assert verdicts == ["a", "a"] and paid(model) == ["say a"]


def test_no_filter_that_an_agent_could_edit_runs_outside_the_sandbox(checkout):
    write(**{".gitattributes": "*.txt filter=own"})
    checkout("config", "filter.own.clean", "touch ran; cat")
    os.utime("shared.txt", (1, 1))
    FolderScanner(Path.cwd(), []).scan()
    assert not Path("ran").exists()


def test_a_commit_alone_repeats_only_git(model, checkout, repeated):
    write(t="1")
    graph = dag(task("date +%N"))
    graph.run(run_id="r")
    checkout("add", "--all"), checkout("commit", "--message=Add")
    graph.run(run_id="r")
    assert graph.reused == 1 and not repeated


def test_file_names_of_any_kind_and_folders_of_any_size(model, monkeypatch):
    monkeypatch.setattr("cowo._reuse.folder._MOST_LISTED_OUTSIDE_GIT", 3)
    Path(os.fsdecode(b"caf\xe9\n")).touch()
    Path("deep/er").mkdir(parents=True)
    write(a="", b="", c="")
    for text in ("PASS", "FAIL"):
        Path("deep/er/t").write_text(text)
        assert dag(task("cat deep/*/t")).run(run_id="r") == text


@pytest.mark.parametrize("options", [{}, {"inputs": ["doc"]}])
def test_a_file_that_the_program_sets_up_again_is_an_input(model, options):
    async def main(*texts):
        return [write(doc=text) or await agent("cat doc", **options) for text in texts]

    cowo.run(main("a", "b"), run_id="r")
    assert cowo.run(main("b"), run_id="r") == ["b"]


def test_other_names_for_agents_md_and_files_that_git_skips(model, checkout):
    add_config(model, 'project_doc_fallback_filenames = ["CLAUDE.md"]')
    checkout("update-index", "--skip-worktree", "shared.txt")
    graph = dag(task("say a"), task("cat shared.txt"))
    graph.run(run_id="r"), paid(model)
    write(**{"shared.txt": "edited"})
    assert graph.run(run_id="r")[1] == "edited" and graph.reused == 1
    write(**{"CLAUDE.md": "Be brief."})
    graph.run(run_id="r")
    assert graph.reused == 0
