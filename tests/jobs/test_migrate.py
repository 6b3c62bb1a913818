import json
import re
import sys
from pathlib import Path

import pytest

import cowo
from cowo.jobs.migrate import main
from cowo.testing import Fault, shell
from tests.jobs.test_review import claim, panel
from tests.support import cowo_command, eventually

FIND = "git grep -l old -- '*.txt'"
NOT_BROKEN = "! grep -rq broken --include=*.txt ."
PYTEST = f"{sys.executable} -m pytest -q -p no:cowo -p no:cacheprovider"


class Team:
    """Scripted agents. Each file has a command for its first turn, and for each repair."""

    def __init__(self):
        self.commands = {}
        self.reports = {}
        self.looks = []

    def __call__(self, request):
        if request.prompts[0].startswith("Find every place"):
            return self.looks.pop(0)
        files = re.search("(?:change in|change to) (.*?)(?::| could)", request.prompt)[1].split(
            ", "
        )
        if not request.tool_outputs:
            return shell("; ".join(self.command(file, len(request.prompts)) for file in files))
        done = {"outcome": "changed", "summary": "Say new", "other_files": []}
        entries = [{"file": file, **done, **self.reports.get(file, {})} for file in files]
        return {"files": entries, "notes": ""}

    def command(self, file, turn):
        lines = self.commands.get(file, f"sed -i s/old/new/ {file}").split(" ;; ")
        return lines[min(turn, len(lines)) - 1]


@pytest.fixture
def team(model, checkout, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    commit(checkout, {f"{name}.txt": "old\n" for name in "abc"})
    model.reply = Team()
    return model.reply


@pytest.fixture
def migrate(capsys):
    """Runs the job as the run `run_id`, and returns its exit code and what it printed."""

    def run(change="Say new", run_id="r", **options):
        with pytest.MonkeyPatch.context() as patch:
            real = cowo.run
            patch.setattr(cowo, "run", lambda work: real(work, run_id=run_id))
            code = main(change, **{"check": NOT_BROKEN, "find": FIND, **options})
        return code, capsys.readouterr().out

    return run


def commit(checkout, files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    checkout("add", ".")
    checkout("commit", "-m", "Add files")


def subjects(checkout):
    return sorted(checkout("log", "--format=%s", "main..migrated").splitlines())


def changed(checkout):
    return checkout("diff", "--name-only", "main", "migrated").split()


def branches(checkout):
    return checkout("branch", "--format=%(refname:short)").split()


def test_the_command_says_what_is_left(team, model, checkout):
    team.commands = {
        "a.txt": "sed -i.bak s/old/new/ a.txt; touch notes",
        "b.txt": "echo broken > b.txt",
        "c.txt": "true",
    }
    team.reports = {"c.txt": {"outcome": "gave up", "summary": "Too hard"}}
    check = f"test -e ready && {NOT_BROKEN}"
    options = "--find", FIND, "--check", check, "--setup", "touch ready", "--run-id", "r"
    planned = cowo_command("migrate", "Say new", *options, "--plan", "--quiet", model=model)
    assert planned.returncode == 0 and "- c.txt\n\n3 places, for 1 agent" in planned.stdout
    assert not model.requests and branches(checkout) == ["main"]

    ran = cowo_command("resume", "r", "--quiet", model=model)
    assert ran.returncode == 1 and "1 landed on migrated" in ran.stdout, ran.stderr
    assert "Left: c.txt:\n    Its agent gave up: Too hard" in ran.stdout
    assert "thrown away:\n- a.txt.bak\n- notes" in ran.stdout
    assert changed(checkout) == ["a.txt"] and subjects(checkout) == ["a.txt: Say new"]
    rejected, *others = branches(checkout)
    assert f"Left: b.txt:\n    Its change is on {rejected}" in ran.stdout
    assert others == ["main", "migrated"] and not checkout("status", "--short")
    shown = cowo_command("show", "r", model=model).stdout
    assert all(words in shown for words in ("Not done", "1 of 2 landed", "rejected"))


def test_forty_places_take_two_runs_of_the_suite(team, model, checkout, migrate, tmp_path_factory):
    runs = tmp_path_factory.mktemp("count") / "runs"
    commit(checkout, {f"more/{number}.txt": "old\n" for number in range(37)})
    code, printed = migrate(check=f"echo >> {runs}")
    assert code == 0 and "Done. Of 40 places: 40 landed" in printed
    assert len(runs.read_text()) == 2 and len(model.requests) == 5 * 2
    assert len(subjects(checkout)) == 40 and not checkout("log", "--merges", "migrated")
    assert branches(checkout) == ["main", "migrated"]


def test_rounds_go_on_while_they_make_progress(team, checkout, migrate):
    commit(checkout, {"a.txt": "old old old\n"})
    assert migrate()[0] == 0 and checkout("show", "migrated:a.txt") == "new new new"


def test_a_resume_sees_what_has_come_to_need_the_change(team, checkout, migrate):
    assert migrate(find="git grep -l older") == (0, "Nothing needed the change.\n")
    commit(checkout, {"a.txt": "older\n"})
    assert migrate(find="git grep -l older")[0] == 0 and changed(checkout) == ["a.txt"]


def test_a_finder_orders_the_places_and_looks_again(team, model, checkout, migrate):
    helper = {"files": ["lib.txt"], "task": "Make it"}
    team.looks = [
        [{"files": ["imagined.txt"]}],
        [{"files": ["a.txt"], "after": ["lib.txt"]}, helper, {"files": ["shared.txt"]}],
        [{"files": ["b.txt"]}],
        [],
    ]
    team.commands = {"lib.txt": "echo helper > lib.txt", "a.txt": "cat lib.txt > a.txt"}
    team.reports = {"shared.txt": {"outcome": "not needed", "summary": "It is fine"}}
    code, printed = migrate(find=None)
    assert code == 0 and "3 landed" in printed and "shared.txt: It is fine" in printed
    assert checkout("show", "migrated:a.txt") == "helper" and not team.looks
    model.requests.clear()
    assert migrate(find=None, check="true") == (code, printed) and not model.requests


def test_agents_that_give_up_are_no_success(team, model, migrate):
    team.looks = [[{"files": ["a.txt"]}, {"files": ["b.txt"], "after": ["a.txt"]}]]
    team.commands = {"a.txt": "true"}
    code, printed = migrate(find=None)
    assert code == 1 and "2 left" in printed and "It depends on a.txt" in printed
    assert len(model.requests) == 3


def test_edits_outside_a_place_are_named_and_cannot_lose_a_test(team, checkout, migrate):
    commit(checkout, {"tests/test_a.py": "def test_a():\n    assert 1 + 1 == 2\n"})
    team.commands = {
        "a.txt": "echo new > a.txt; sed -i 's/assert.*/pass/' tests/test_a.py",
        "b.txt": "echo new | tee b.txt shared.txt helper",
    }
    team.reports = {
        "a.txt": {"other_files": ["tests/test_a.py"]},
        "b.txt": {"other_files": ["shared.txt", "helper"]},
    }
    code, printed = migrate()
    assert code == 1 and "skips a test in tests/test_a.py" in printed
    assert "helper, shared.txt (for b.txt)" in printed
    assert changed(checkout) == ["b.txt", "c.txt", "helper", "shared.txt"]


def test_a_quick_check_sends_a_place_back_without_a_run_of_the_suite(
    team, checkout, migrate, tmp_path_factory
):
    runs = tmp_path_factory.mktemp("count") / "runs"
    team.commands = {"b.txt": "echo broken > b.txt ;; echo mended > b.txt"}
    assert migrate(check=f"echo >> {runs}", quick_check="! grep broken {files}")[0] == 0
    assert checkout("show", "migrated:b.txt") == "mended" and len(runs.read_text()) == 3
    assert branches(checkout) == ["main", "migrated"]


@pytest.mark.parametrize(
    ("junit", "name"), [(True, "test_all::test_flaky"), (False, "test_all.py::test_flaky")]
)
def test_a_flaky_test_is_named_and_with_junit_the_suite_may_be_red(
    team, model, checkout, migrate, tmp_path_factory, junit, name
):
    seen = tmp_path_factory.mktemp("flaky") / "seen"
    tests = f"""
from pathlib import Path
def test_long_broken(): assert {not junit}
def test_flaky():
    if "new" in Path("app.py").read_text() and not Path("{seen}").exists():
        Path("{seen}").touch()
        assert False
"""
    commit(checkout, {"test_all.py": tests, "app.py": "old = 1\n"})
    code, printed = migrate(
        find="git grep -l old app.py",
        check=PYTEST + " --junitxml={junit}" * junit,
        quick_check=PYTEST + " {files}",
    )
    assert code == 0 and f"Flaky tests:\n- {name}\n" in printed
    assert len(model.requests) == 2


def test_a_new_check_judges_finished_work_again_for_nothing(team, model, checkout, migrate):
    team.commands = {
        "b.txt": "echo broken > b.txt",
        "c.txt": "echo odd > c.txt ;; echo new > c.txt",
    }
    assert migrate(check="! grep -q -e broken -e odd *.txt")[0] == 1
    model.requests.clear()
    checkout("reflog", "expire", "--expire=now", "--all")
    checkout("gc", "--quiet", "--prune=now")
    assert migrate(check="! grep -q odd *.txt")[0] == 0
    assert changed(checkout) == ["a.txt", "b.txt", "c.txt"]
    assert branches(checkout) == ["main", "migrated"]
    assert migrate(check="! grep -q -e odd -e broken *.txt")[0] == 1
    assert changed(checkout) == ["a.txt", "c.txt"] and not model.requests


def test_what_is_finished_lands_when_the_money_ends(team, model, checkout, migrate, capsys):
    commit(checkout, {"z.md": "old\n"})
    team.commands = {"z.md": "cat shared.txt > z.md"}

    def until_the_others_finish(request):
        if "z.md" not in request.prompt:
            return team(request)
        eventually(lambda: checkout("branch", "--contains", "main", "--no-merged", "main"))
        return Fault.usage_limit()

    model.reply = until_the_others_finish
    with pytest.raises(cowo.UsageLimitReached):
        migrate(find="git grep -l old")
    assert "It stopped early" in capsys.readouterr().out and len(changed(checkout)) == 3

    commit(checkout, {"shared.txt": "the present base\n"})
    model.reply = team
    model.requests.clear()
    assert migrate(find="git grep -l old")[0] == 0 and len(model.requests) == 2
    assert checkout("show", "migrated:z.md") == "the present base"
    assert checkout("merge-base", "main", "migrated") == checkout("rev-parse", "main")


@pytest.mark.parametrize(
    "undo", [("rebase", "--onto", "HEAD~2", "HEAD~"), ("revert", "--no-edit", "HEAD~")]
)
def test_what_the_user_takes_off_stays_off(team, model, checkout, migrate, undo):
    migrate()
    checkout("switch", "migrated")
    checkout(*undo)
    checkout("switch", "main")
    tip = checkout("rev-parse", "migrated")
    model.requests.clear()
    for options in ({}, {"run_id": "other", "continue_": True}):
        code, printed = migrate(**options)
        assert code == 1 and "Left: b.txt" in printed and "stays off" in printed
        assert checkout("rev-parse", "migrated") == tip and not model.requests


def test_a_branch_with_other_work_needs_continue(team, model, checkout, migrate):
    checkout("switch", "-c", "migrated")
    commit(checkout, {"a.txt": "by hand\n"})
    checkout("switch", "main")
    with pytest.raises(cowo.GitError, match="already holds other work"):
        migrate()
    assert not model.requests
    ran = cowo_command(
        "migrate", "Say new", "--find", FIND, "--check", "true", "--continue", model=model
    )
    assert ran.returncode == 0, ran.stderr
    assert subjects(checkout) == ["Add files", "b.txt: Say new", "c.txt: Say new"]


def test_the_findings_of_a_review_are_fixed(team, model, checkout):
    finding = {"file": "a.txt", "line": 1, "severity": "low", "title": "Stale", "detail": "Why"}
    Path("review.json").write_text(json.dumps({"findings": [finding]}), encoding="utf-8-sig")
    team.looks = [[]]
    ran = cowo_command("migrate", "--from", "review.json", "--check", "true", model=model)
    assert ran.returncode == 0 and changed(checkout) == ["a.txt"], ran.stderr
    assert all("Line 1: Stale" in prompt for prompt in model.prompts)

    # The first run's fix may be half made, so a later run looks before it says that all is done.
    team.looks = [[{"files": ["a.txt"]}], [{"files": ["a.txt"]}]]
    team.reports = {"a.txt": {"outcome": "gave up"}}
    assert main(check="true", from_=Path("review.json"), continue_=True) == 1


def test_a_real_review_with_a_deleted_file_is_carried_out(team, model, checkout, migrate):
    checkout("switch", "--create", "work")
    Path("b.txt").unlink()
    commit(checkout, {"a.txt": "old\nold\n"})
    claims = [
        claim("a.txt", 1, "high: stale", "new") | {"end_line": 2},
        claim("b.txt", 1, "low: x"),
    ]
    model.reply = panel({"a.txt": claims})
    reviewed = cowo_command("review", "--since=main", "--format=json", model=model)
    Path("review.json").write_text(reviewed.stdout)
    model.reply = team
    team.looks = [[]]
    team.commands = {"b.txt": "echo back > b.txt"}
    code, printed = migrate("", find=None, from_=Path("review.json"))
    assert code == 0 and "2 landed" in printed and checkout("show", "migrated:b.txt") == "back"
    assert "Line 1 to 2: high: stale" in model.prompts[-1]


def test_a_review_that_did_not_finish_is_no_success(team, migrate):
    Path("review.json").write_text(json.dumps({"findings": [], "unfinished": ["a.txt"]}))
    code, printed = migrate("", find=None, from_=Path("review.json"))
    assert code == 1 and "Left: a.txt:\n    The review did not finish" in printed


def test_a_half_made_change_is_left_although_the_search_is_content(team, migrate):
    team.reports = {"a.txt": {"outcome": "gave up", "summary": "Two calls remain"}}
    code, printed = migrate()
    assert code == 1 and "gave up on a part: Two calls remain" in printed


def test_a_branch_on_which_nothing_lands_is_not_moved(team, checkout, migrate):
    checkout("branch", "migrated", "main~")
    team.commands = {"a.txt": "true"}
    assert migrate(find="git grep -l old a.txt")[0] == 1
    assert checkout("rev-parse", "migrated") == checkout("rev-parse", "main~")


def test_a_backup_is_not_taken_for_the_moved_file(team, checkout, migrate):
    team.commands = {"a.txt": "mv a.txt a.txt.bak; echo new > a.md"}
    assert migrate()[0] == 0 and changed(checkout) == ["a.md", "a.txt", "b.txt", "c.txt"]


def test_a_test_lost_in_its_own_place_is_named_and_a_repair_cannot_lose_one(
    team, checkout, migrate
):
    commit(checkout, {f"test_{name}.txt": "def test_old(): ...\n" for name in "ab"})
    team.commands = {
        "test_a.txt": "rm test_a.txt",
        "test_b.txt": "echo broken >> test_b.txt ;; unlink test_b.txt",
    }
    code, printed = migrate(find="git grep -l test_old")
    assert code == 1 and changed(checkout) == ["test_a.txt"]
    assert "in their own place:\n- test_a.txt" in printed and "a test in test_b.txt" in printed


def test_a_commit_that_is_taken_off_during_the_run_stays_off(team, model, checkout, migrate):
    team.commands = {"b.txt": "echo broken > b.txt ;; echo new > b.txt"}

    def with_a_user(request):
        if "could not land" in request.prompt and not request.tool_outputs:
            checkout("branch", "--force", "migrated", "migrated~")
        return team(request)

    model.reply = with_a_user
    code, printed = migrate()
    assert code == 1 and "stays off" in printed and changed(checkout) == ["a.txt", "b.txt"]


def test_a_resume_keeps_what_the_run_landed_with_merge_commits(team, model, checkout, migrate):
    """The first release's `cowo migrate` landed that way, and its agents had other prompts."""
    edit = cowo.task("Make this change in a.txt:", worktree=True)
    earlier = cowo.dag(edit >> cowo.land(into="migrated")).run(run_id="r").commit
    model.requests.clear()
    assert migrate()[0] == 0 and checkout("merge-base", earlier, "migrated") == earlier
    assert changed(checkout) == ["a.txt", "b.txt", "c.txt"]
    assert not any("a.txt" in prompt for prompt in model.prompts)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"check": "echo no; false"}, "already fails"),
        ({"check": "true {junit}"}, "no JUnit report"),
        ({"find": "git grep -l old | no-such-tool"}, "--find did not work"),
        ({"from_": Path("a.txt"), "find": None}, "not a report from `cowo review"),
        ({"quick_check": "no-such-tool {files}"}, "--quick-check did not work"),
        ({"quick_check": 'echo {files} "{files}"'}, "outside all quotes"),
        ({"quick_check": "sh -c 'cat {files}'"}, "outside all quotes"),
        ({"find": "yes a.txt | head -n 2000000"}, "prints too much"),
        ({"change": ""}, "say what to change"),
        ({"into": "main"}, "checked out"),
    ],
)
def test_what_cannot_work_costs_nothing(team, model, migrate, options, complaint):
    with pytest.raises(cowo.CowoError, match=complaint):
        migrate(**options)
    assert not model.requests


def test_a_migration_in_a_subfolder(team, checkout, migrate, monkeypatch):
    commit(checkout, {"app/é $(d).txt": "old\n", "app/e.txt": "old\n"})
    team.commands = {"é $(d).txt": "echo new > 'é $(d).txt'"}
    monkeypatch.chdir("app")
    code, printed = migrate(quick_check="grep new {files}")
    assert code == 0 and "2 landed" in printed and "outside" not in printed


@pytest.mark.parametrize("find", [(), ("--find", FIND)])
def test_a_rehearsal_makes_no_branch(team, model, checkout, find):
    ran = cowo_command("migrate", "Say new", *find, "--check", "false", "--rehearse", model=model)
    assert ran.returncode == 0, ran.stderr
    assert branches(checkout) == ["main"] and not model.requests
