import subprocess

import pytest

import cowo
from cowo import dag, each, land, step, task
from cowo.testing import Fault, shell
from tests.support import cowo_command, python

TESTS = "! test -e bad && ! (test -e left && test -e right)"


@pytest.fixture
def model(scripted_model, checkout):
    """A prompt is a command, and the commands for its repairs after ` ;; `."""

    def reply(request):
        lines = request.prompts[0].split(" ;; ")
        if request.tool_outputs:
            return f"ran{request.tool_outputs[-1]}"
        return shell(lines[min(len(request.prompts), len(lines)) - 1])

    scripted_model.reply = reply
    return scripted_model


class Tests:
    __test__ = False
    identity = "tests"

    def __init__(self):
        self.runs = 0

    def __call__(self, cwd):
        self.runs += 1
        return subprocess.call(TESTS, shell=True, cwd=cwd) == 0 or "left and right, or bad"


def landing(*prompts, run_id=None, **options):
    fixes = step(lambda _: prompts) >> each(lambda it: task(it, worktree=True))
    return dag(fixes >> land(into="out", **{"check": Tests(), **options})).run(run_id=run_id)


def files(checkout):
    return checkout("diff", "--name-only", "main", "out").split()


def test_what_passes_lands_and_the_rest_is_explained(model, checkout):
    tests = cowo.command(TESTS)
    fixes = [task(it, worktree=True, label=it[6:]) for it in ("touch a", "touch bad", "touch b")]
    fixes += [task("true", worktree=True), task("touch bad", worktree=True, check=tests, repairs=0)]
    result = dag(fixes >> land(into="out", check=tests, repairs=1)).run()
    assert [changes.files for changes in result.landed] == [["a"], ["b"]]
    assert (result.branch, result.commit) == ("out", checkout("rev-parse", "out"))
    (branch, reason), (name, failure) = result.rejected.items()
    assert "/bad-" in branch and f"The check fails with it:\n`{TESTS}` exited with 1" in reason
    assert name == "touch bad" and "CheckFailed" in failure and "git branch cowo/" in failure
    assert files(checkout) == ["a", "b"] and checkout("status", "-sb") == "## main"
    assert len(checkout("worktree", "list").splitlines()) == 1

    landed = sorted(changes.branch for changes in result.landed)
    assert cowo_command("prune", model=model).stdout.split()[-2:] == landed
    before = set(checkout("branch").split())
    cowo_command("prune", "--branches", model=model)
    assert before - set(checkout("branch").split()) == set(landed)


def test_authors_mend_conflicts_and_clashes_on_the_new_base(model, checkout):
    prompts = (
        "echo A > shared.txt; touch left",
        "echo B > shared.txt ;; true ;; cat shared.txt; printf 'A\\nB\\n' > shared.txt",
        "touch right ;; test -e left && mv right centre",
    )
    result = landing(*prompts, run_id="r")
    assert not result.rejected and files(checkout) == ["centre", "left", "shared.txt"]
    assert checkout("show", "out:shared.txt") == "A\nB" and "=======\nB" in result.landed[1].value
    assert "<<<<" not in checkout("log", "-p", "-m", "--format=", "out")
    repairs = [r.prompts for r in model.requests if len(r.prompts) > 1 and not r.tool_outputs]
    assert sorted(asked[0] for asked in repairs) == [prompts[1], prompts[1], prompts[2]]
    assert any("left and right" in asked[-1] for asked in repairs)

    model.requests.clear()
    checkout("reflog", "expire", "--expire=now", "--all")
    checkout("gc", "--quiet", "--prune=now")
    assert landing(*prompts, run_id="r", check=(tests := Tests())) == result
    assert not model.requests and not tests.runs and checkout("rev-parse", "out") == result.commit
    assert len(landing("touch added", *prompts, run_id="r").landed) == 4
    assert {request.prompts[0] for request in model.requests} == {"touch added"}


def test_no_conflict_marker_lands(model, checkout):
    result = landing(
        "echo A > shared.txt",
        "echo B > shared.txt ;; sed -i.pyc '/^[<>]/d' shared.txt; rm *.pyc",
        "echo '<<<<<<< mine' > own",
        "printf 'Heading\\n=======\\n' > doc",
        check=None,
        repairs=1,
    )
    assert files(checkout) == ["doc", "shared.txt"]
    first, second = result.rejected.values()
    assert "markers in shared.txt" in first and "markers in own" in second


def test_a_base_that_fails_is_not_blamed_on_the_authors(model, checkout, tmp_path):
    def needs_a_tool(cwd):
        return (tmp_path / ".git/tool").exists() or "no such tool"

    with pytest.raises(cowo.WorkFailed, match=r"BrokenBase.*already fails(.|\n)*no such tool"):
        landing("touch a", check=needs_a_tool, run_id="r")
    assert len(model.requests) == 2 and not checkout("branch", "--list", "out")
    (tmp_path / ".git/tool").touch()
    assert len(landing("touch a", check=needs_a_tool, run_id="r").landed) == 1


def test_an_edited_task_replaces_its_landed_version(model, checkout):
    landing("echo abandoned > shared.txt", "touch a", run_id="r")
    assert not landing("echo corrected > shared.txt", "touch a", run_id="r").rejected
    assert checkout("show", "out:shared.txt") == "corrected" and files(checkout)[0] == "a"
    assert "abandoned" not in checkout("log", "out")


def test_a_commit_that_arrives_meanwhile_is_kept_and_tested_with_the_rest(model, checkout):
    checkout("branch", "out")
    theirs, tested = checkout("commit-tree", "out^{tree}", "-pout", "-mTheirs"), []

    def check(changes, cwd):
        checkout("branch", "-f", "out", theirs)
        tested.append(checkout("-C", str(cwd), "rev-parse", "HEAD"))

    result = landing("touch a", check=check)
    assert checkout("rev-parse", "out", "out~").split() == [result.commit, theirs]
    assert files(checkout) == ["a"] and tested


def test_a_repair_that_the_budget_stops_is_no_rejection(model, checkout):
    prompts, run_shell = ("touch a", "touch bad ;; mv bad good"), model.reply
    model.reply = lambda r: Fault.usage_limit() if len(r.prompts) > 1 else run_shell(r)
    with pytest.raises(cowo.UsageLimitReached):
        landing(*prompts, run_id="r")
    assert files(checkout) == ["a"]
    model.reply = run_shell
    assert not landing(*prompts, run_id="r").rejected and files(checkout) == ["a", "good"]


def test_kills_resume_to_the_same_branch(model, checkout, tmp_path):
    """Each start is killed a few git commands later than the one before."""
    script = f"""
        import os, subprocess, cowo
        from cowo._git._command import Git
        run, left = Git.run, int(os.environ["LEFT"])
        def dying(self, *args, **options):
            global left
            done = run(self, *args, **options)
            if (left := left - (args[0] in ("update-ref", "commit-tree", "read-tree"))) == 0:
                os.kill(os.getpid(), 9)
            return done
        Git.run = dying
        def check(cwd):
            return subprocess.call({TESTS!r}, shell=True, cwd=cwd) == 0
        fixes = [cowo.task(it, worktree=True) for it in {KILLED}]
        print(cowo.dag(fixes >> cowo.land(into="out", check=check)).run(run_id="r").commit)
    """
    dag([task(it, worktree=True) for it in KILLED]).run(run_id="r")
    for left in (4, 6, 7, 1000):
        with python(script, model, LEFT=str(left)) as process:
            output, errors = process.communicate()
        assert process.returncode in (0, -9), errors
        if checkout("branch", "--list", "out"):
            assert not {"left", "right"} <= set(files(checkout))
    assert output.strip() == checkout("rev-parse", "out")
    assert files(checkout) == ["centre", "left", "shared.txt"]
    assert checkout("show", "out:shared.txt") == "AB"
    assert sum(not request.tool_outputs for request in model.requests) <= 6
    assert len(checkout("worktree", "list").splitlines()) == 1


KILLED = [
    "touch left; echo A > shared.txt",
    "touch right ;; mv right centre",
    "echo B > shared.txt ;; echo AB > shared.txt",
]


@pytest.mark.parametrize(
    ("upstream", "into", "complaint"),
    [
        ({"worktree": True}, "main", "checked out"),
        ({"worktree": True}, "main/x", "beside"),
        ({"worktree": True}, "a b", "branch name"),
        ({}, "out", "has no worktree"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(model, upstream, into, complaint):
    with pytest.raises(cowo.CowoError, match=complaint):
        dag(task("true", **upstream) >> land(into=into)).run()
    assert not model.requests


def test_nothing_to_land_makes_no_branch(model, checkout):
    assert landing() == cowo.Landing("out", None, [], {}) and not checkout(
        "branch", "--list", "out"
    )


@pytest.mark.slow
def test_64_changes_take_few_runs_of_the_check(checkout, tmp_path):
    base = checkout("rev-parse", "main")

    def change(name):
        blob = checkout("rev-parse", "main:shared.txt")
        listing = f"100644 blob {blob}\tshared.txt\n100644 blob {blob}\t{name}\n"
        tree = subprocess.check_output(["git", "mktree"], input=listing, text=True).strip()
        return cowo.Changes(
            None, tmp_path, base, checkout("commit-tree", tree, "-pmain", "-mx"), name
        )

    good = [change(f"file{number}") for number in range(64)]
    for into, changes, runs in (
        ("all", good, 1),
        ("most", [*good[:20], change("bad"), *good[21:]], 11),
    ):
        result = dag(
            step(lambda _, it=changes: it) >> land(into=into, check=(tests := Tests()))
        ).run()
        assert tests.runs == runs and list(result.rejected) == ["bad"] * (runs > 1)
        assert (
            len(checkout("diff", "--name-only", "main", into).split()) == len(result.landed) >= 63
        )


@pytest.mark.parametrize("cwd", [None, "."])
def test_the_check_sees_every_authors_folder(model, checkout, tmp_path, cwd):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / ".env").touch()
    (tmp_path / ".git/info/exclude").write_text(".env\n")

    def check(folder):
        return any(folder.rglob(".env")) and not any(folder.rglob("bad"))

    tree = cowo.Worktree(copy=".env")
    edits = {"a": "touch good", "b": "touch bad", ".": "true"}
    fixes = [task(line, cwd=it, worktree=it == "." or tree) for it, line in edits.items()]
    result = dag(fixes >> land(into="out", check=check, repairs=0, cwd=cwd)).run()
    assert files(checkout) == ["a/good"] and len(result.rejected) == 1
    assert str(result).startswith("Landed 1 on out, rejected 1. 1 changed nothing.")


def test_a_fluke_blames_nobody_and_a_resume_tries_a_rejected_change_again(
    model, checkout, tmp_path
):
    fluke, outage = tmp_path / ".git/fluke", tmp_path / ".git/outage"

    def check(cwd):
        if (cwd / "a").exists() and not fluke.exists():
            fluke.touch()
            return "test_login timed out"
        return not ((cwd / "b").exists() and outage.exists())

    outage.touch()
    result = landing("touch a", "touch b", check=check, repairs=0, run_id="r")
    assert files(checkout) == ["a"] and len(result.rejected) == 1
    outage.unlink()
    assert not landing("touch a", "touch b", check=check, repairs=0, run_id="r").rejected
    assert files(checkout) == ["a", "b"] and len(model.requests) == 4

    fluke.unlink()
    flaky = dag(task("touch a", worktree=True) >> land(into="other", check=check)).run()
    assert flaky.flaky == ["test_login timed out"] and "Flaky: test_login" in str(flaky)


def test_squashed_changes_make_a_straight_line(model, checkout):
    first = task("echo 1 > a; touch gone", worktree=True)
    fixes = [first, task("echo 2 > a; rm gone", worktree=first)]
    fixes += [task(prompt, worktree=True) for prompt in KILLED]
    result = dag(fixes >> land(into="out", check=Tests(), squash=True)).run(run_id="r")
    assert not result.rejected and files(checkout) == ["a", "centre", "left", "shared.txt"]
    assert checkout("show", "out:a") == "2" and checkout("show", "out:shared.txt") == "AB"
    assert checkout("rev-list", "--no-merges", "--count", "main..out") == "5"
    assert checkout("branch").split() == ["*", "main", "out"]
    assert result.landed[0].label == "echo 1 > a; touch gone"
    cowo_command("prune", "r", model=model)
    assert not checkout("for-each-ref", "refs/cowo")


def test_prune_removes_the_worktrees_that_were_kept(model, checkout, tmp_path):
    (tmp_path / ".git/info/exclude").write_text("*.db\n")
    [changes] = landing("touch a data.db", squash=True).landed
    assert changes.kept.is_dir() and checkout("branch").split() == ["*", "main", "out"]
    assert str(changes.kept) in cowo_command("prune", model=model).stdout
    assert not changes.kept.exists() and len(checkout("worktree", "list").splitlines()) == 1
