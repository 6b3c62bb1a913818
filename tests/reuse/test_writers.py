"""An agent that acted is never repeated unasked."""

import time
from pathlib import Path
from unittest import mock

import pytest

import cowo
from cowo import agent, dag, each, step, task
from cowo._reuse.shell import reach_of
from cowo._reuse.watcher import Watcher
from cowo.testing import Call, shell
from tests.reuse.support import obedient, paid, reasons, write
from tests.support import NEVER, in_turn, python

PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: u\n+FIXED\n*** End Patch\nEND"


@pytest.mark.parametrize("command", ["echo FIXED > u", "sh ./codemod", PATCH])
def test_undone_edits_stop_the_run_before_it_spends(model, checkout, command):
    write(codemod="echo FIXED > u")
    checkout("add", "--all"), checkout("commit", "--message=Add")
    model.reply = lambda r: (
        shell(command) if r.prompt == "fix" and not r.tool_outputs else obedient(r)
    )
    fix = task("fix") >> task("cat u")
    assert dag(fix).run(run_id="r") == "FIXED"
    checkout("stash", "--include-untracked"), paid(model)

    with pytest.raises(cowo.OutdatedRun, match="'fix': its edits to u were undone") as raised:
        dag(task("say new"), fix).run(run_id="r")
    assert raised.value.tasks == {"fix": ["u"]} and not model.requests

    checkout("stash", "pop"), checkout("add", "--all"), checkout("commit", "--message=Keep")
    assert dag(fix).run(run_id="r") == "FIXED" and not model.requests


def test_redo_does_them_again_and_keep_is_remembered(model):
    graph = dag(task("echo FIXED > u") >> task("cat u"))
    graph.run(run_id="r"), paid(model)
    Path("u").unlink()
    assert graph.run(run_id="r", outdated="redo") == "FIXED" and len(paid(model)) == 2
    write(u="MINE")
    assert graph.run(run_id="r", outdated="keep") == "MINE" and paid(model) == ["cat u"]
    assert graph.run(run_id="r") == "MINE" and not paid(model)


def test_a_reader_that_runs_again_does_not_repeat_an_act_after_it(model):
    graph = dag(task("cat t") >> task("echo sent >> mail"))
    write(t="1")
    graph.run(run_id="r"), paid(model)
    write(t="2")
    for _ in range(2):
        with pytest.raises(cowo.OutdatedRun, match="it follows from 'cat t'") as raised:
            graph.run(run_id="r")
    assert raised.value.tasks == {"echo sent >> mail": ["t"]} and not model.requests
    assert graph.run(run_id="r", outdated="keep") == "Done" and paid(model) == ["cat t"]
    assert graph.run(run_id="r") == "Done" and not paid(model)
    write(t="3")
    graph.run(run_id="r", outdated="redo")
    assert Path("mail").read_text() == "sent\nsent\n"


def test_a_writer_rests_on_the_files_that_it_named_too(model, checkout):
    graph = dag(task("cat shared.txt > copy"))
    graph.run(run_id="r"), paid(model)
    write(unrelated="1")
    graph.run(run_id="r")
    write(**{"shared.txt": "edited"})
    with pytest.raises(cowo.OutdatedRun, match=r"it read shared\.txt, which changed"):
        graph.run(run_id="r")
    checkout("checkout", "shared.txt")
    graph.run(run_id="r")
    assert not model.requests


def test_agents_side_by_side_each_answer_for_their_own_edits(model):
    readers = ["sh -c 'sleep 0.3'; cat t", "sleep 0.3; cat t"]
    graph = dag([task(f"sleep 0.2; echo 1 > {name}") for name in "abc"], *map(task, readers))
    write(t="1")
    graph.run(run_id="r"), paid(model)
    write(b="2", t="2")
    with pytest.raises(cowo.OutdatedRun) as raised:
        graph.run(run_id="r")
    assert raised.value.tasks == {"sleep 0.2; echo 1 > b": ["b"]}
    graph.run(run_id="r", outdated="keep")
    assert paid(model) == readers


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_write_that_is_found_before_word_of_its_command_is_still_its_own(has_begun):
    facts = mock.MagicMock(**{"of.return_value": {}})
    watcher, root = Watcher(facts, [], {}), str(Path.cwd())
    watcher.scan(root).result()
    reader, writer = watcher.begin("reader"), has_begun and watcher.begin("writer")
    began = time.time()
    write(b="1")
    watcher.scan(root).result()

    writer = writer or watcher.begin("writer")
    watcher.extend(writer, reach_of("echo 1 > b", root), began)
    watcher.end(reader), watcher.end(writer, only_named=True)
    watcher.scan(root).result()
    assert watcher.log.edits_of("writer") == {"b"} and not watcher.log.changes_by("reader")
    saved = [call.args[1] for call in facts.put.call_args_list if call.args[0] == "change"]
    assert saved[-1]["000000000"]["authors"] == ["writer"]


def test_a_write_through_a_link_is_the_writers(model):
    write(target="0"), Path("link").symlink_to("target")
    graph = dag(task("echo 1 > link"))
    graph.run(run_id="r")
    write(target="0")
    with pytest.raises(cowo.OutdatedRun, match="its edits to target were undone"):
        graph.run(run_id="r")


def test_a_later_agent_may_overwrite_an_earlier_ones_edits(model, repeated):
    graph = dag(task("echo 1 > u") >> task("echo 2 > u"))
    for _ in range(3):
        graph.run(run_id="r")
    assert len(paid(model)) == 2 and not repeated


@pytest.mark.parametrize("command", ["date +%N > .coverage", "rm .coverage"])
def test_what_tools_leave_behind_or_clear_away_is_no_edit(model, checkout, command):
    write(**{".gitignore": ".coverage", ".coverage": "", "tests": f"{command}; cat shared.txt"})
    graph = dag(task("sh tests"))
    graph.run(run_id="r")
    write(**{".coverage": "mine", "shared.txt": "edited"})
    assert "edited" in graph.run(run_id="r")


def test_an_agent_that_called_a_tool_has_acted(model):
    def notify() -> str:
        return "sent"

    write(t="1")
    model.reply = in_turn(shell("cat t"), Call("notify"), "Done")
    graph = dag(task("q", tools=[notify], sandbox="read-only"))
    graph.run(run_id="r")
    write(t="2")
    with pytest.raises(cowo.OutdatedRun, match="it read t"):
        graph.run(run_id="r")


def test_work_in_a_worktree_stays_valid(model, checkout, repeated):
    graph = dag(task("cat shared.txt > copy", worktree=True))
    first = graph.run(run_id="r")
    write(**{"shared.txt": "edited"})
    checkout("commit", "--all", "--message=Edit"), paid(model)
    assert graph.run(run_id="r") == first and not paid(model) and not repeated
    checkout("branch", "--delete", "--force", first.branch)
    judged = dag(task("cat shared.txt > copy", worktree=True, check=lambda answer: True))
    assert judged.run(run_id="r").commit == first.commit and not paid(model)
    again = graph.run(run_id="r", redo="cat shared.txt > copy")
    assert "+edited" in again.diff and again.branch != first.branch


@pytest.mark.parametrize("last", ["true", "sleep 60"])
def test_the_runs_own_changes_outdate_nothing_after_kill_9(model, checkout, repeated, last):
    fix = f"echo fixed > shared.txt; {last}"
    source = (
        "from cowo import dag, task\n"
        "from cowo._reuse.activities import Activities\n"
        "Activities._save.__defaults__ = (60,)\n"  # The resume must end even a long lease.
        f"dag(task('ls ;; cat shared.txt') >> task({fix!r})).run(run_id='r')"
    )
    model.reply = lambda r: NEVER if r.prompt.startswith("echo") and r.tool_outputs else obedient(r)
    with python(source, model):
        model.wait_until(lambda: len(model.requests) == (5 if last == "true" else 4))
        while Path("shared.txt").read_text() != "fixed\n":
            pass
    model.reply = lambda request: "Done"
    graph = dag(task("ls ;; cat shared.txt") >> task(fix))
    graph.run(run_id="r")
    assert graph.reused == 1 and not repeated

    checkout("stash")
    with pytest.raises(cowo.OutdatedRun, match=r"shared\.txt"):
        graph.run(run_id="r")


def test_redo_repeats_one_task_and_what_follows_from_it(model):
    sent = []
    first = task("say a", label="a")
    items = first >> step(lambda ups: ["x"]) >> each(lambda item: task(f"say {item}"))
    graph = dag(items >> step(sent.append, once="send", label="send"), task("say b"))
    graph.run(run_id="r"), paid(model)
    with reasons() as why:
        graph.run(run_id="r", redo="a")
    assert paid(model) == ["say a", "say x"] and len(sent) == 1
    assert why == {"a": "redo was asked for", "say x": "redo was asked for"}
    graph.run(run_id="r", redo=["send"])
    graph.run(run_id="r")
    assert not paid(model) and len(sent) == 2


def test_redo_in_plain_code(model):
    async def main():
        return await agent("date +%N", label="clock"), await agent("say b")

    first = cowo.run(main(), run_id="r")
    second = cowo.run(main(), run_id="r", redo="clock")
    assert first != second == cowo.run(main(), run_id="r")
    assert paid(model) == ["date +%N", "date +%N", "say b"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"redo": "reviw"}, "no task 'reviw'; did you mean 'review'"),
        ({"redo": "review", "run_id": None}, "needs the run_id of an earlier run"),
        ({"redo": 3}, "redo takes a task's name"),
        ({"outdated": "again"}, "outdated must be"),
        ({"cache": True}, "cache must be the path of a folder"),
        ({"cache": "/dev/null/cache"}, "cannot use the folder"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(options, complaint):
    calls = []
    graph = dag(step(calls.append, label="review"))
    graph.run(run_id="r")
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        graph.run(**{"run_id": "r", **options})
    assert len(calls) == 1
