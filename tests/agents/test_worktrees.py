import importlib
import subprocess
import sys

import pytest

import cowo
from cowo import agent, dag, session, task
from cowo._agents.follow_ups import follow_up
from cowo._agents.worktrees.run_worktrees import worktrees_of
from cowo._runtime.scope import current_scope
from cowo.testing import Fault, shell
from tests.support import NEVER, eventually, python


@pytest.fixture
def model(scripted_model, checkout):
    """Runs each prompt as a shell command."""
    scripted_model.reply = lambda r: (
        f"ran{r.tool_outputs[-1]}" if r.tool_outputs else shell(r.prompt)
    )
    return scripted_model


def worktrees(checkout):
    return len(checkout("worktree", "list").splitlines()) - 1


async def test_changes_come_back_as_a_branch(model, checkout, tmp_path):
    changes = await agent("echo new > shared.txt", worktree=True, label="Edit it")
    assert (changes.value, changes.files) == ("ran", ["shared.txt"])
    assert "-original\n+new" in changes.diff and "edit-it" in changes.branch.lower()
    assert checkout("show", f"{changes.branch}:shared.txt") == "new"
    assert (tmp_path / "shared.txt").read_text() == "original\n"

    untouched = await agent("true", worktree=True)
    assert untouched.branch is None
    assert worktrees(checkout) == 0 and len(checkout("branch").splitlines()) == 2


def test_a_dependant_continues_and_a_resume_replays(model, checkout):
    def graph():
        first = task("echo 1 > a", worktree=True)
        second = task("cp a b", worktree=first, check=lambda _, cwd: (cwd / "b").exists())
        return dag(task("cat b", worktree=second))

    fresh = graph().run(run_id="r")
    assert (fresh.value, fresh.files) == ("ran1\n", ["a", "b"])
    checkout("merge", fresh.branch)
    assert graph().run(run_id="r") == fresh and len(model.requests) == 6


def test_uncommitted_changes_are_never_passed_over(model, tmp_path):
    (tmp_path / "shared.txt").write_text("edited\n")
    with pytest.raises(cowo.GitError, match=r"shared\.txt"):
        dag(task("true") >> task("true", worktree=True)).run()
    assert not model.requests
    for choice, seen in [("include", "edited"), ("ignore", "original")]:
        changes = dag(task("cat shared.txt", worktree=True, uncommitted=choice)).run()
        assert changes.value == f"ran{seen}\n"


async def test_a_failed_agents_changes_are_kept(model, checkout):
    model.reply = lambda r: Fault(400) if r.tool_outputs else shell("echo half > a")
    with pytest.raises(cowo.RequestRejected) as raised:
        await agent("go", worktree=True)
    branch = raised.value.__notes__[0].split()[-1]
    assert checkout("show", f"{branch}:a") == "half" and worktrees(checkout) == 0


def test_work_survives_kill_9(model, checkout):
    model.reply = lambda r: NEVER if r.tool_outputs else shell("echo once >> a")
    script = "import cowo; cowo.run(cowo.agent('go', worktree=True), run_id='r')"
    with python(script, model) as process:
        model.wait_until(lambda: len(model.requests) == 2)
        eventually(lambda: process.poll() is not None or worktrees(checkout))
    model.reply = lambda request: "done"
    changes = cowo.run(agent("go", worktree=True), run_id="r")
    assert checkout("show", f"{changes.branch}:a") == "once" and worktrees(checkout) == 0


def test_a_session_keeps_one_worktree_and_resumes_in_it(model, checkout):
    async def work(last):
        async with session(worktree=True) as chat:
            await chat.send("echo 1 > a")
            return await chat.send(f"cp a {last}")

    assert cowo.run(work("b"), run_id="r").files == ["a", "b"]
    assert cowo.run(work("c"), run_id="r").files == ["a", "c"]
    assert len(model.requests) == 6 and worktrees(checkout) == 0


def test_an_interrupted_session_goes_on_in_its_worktree(model, checkout):
    async def work():
        async with session(worktree=True) as chat:
            await chat.send("echo 1 > a")
            return await chat.send("echo once >> b")

    run_shell = model.reply
    model.reply = lambda r: (
        Fault.usage_limit() if r.tool_outputs and ">>" in r.prompt else run_shell(r)
    )
    with pytest.raises(cowo.UsageLimitReached):
        cowo.run(work(), run_id="r")
    model.reply = lambda request: "done"
    changes = cowo.run(work(), run_id="r")
    assert changes.files == ["a", "b"] and model.requests[-1].tool_outputs


def test_an_agent_that_has_only_read_goes_on_where_it_was(model):
    model.reply = lambda r: Fault.usage_limit() if r.tool_outputs else shell("cat shared.txt")
    with pytest.raises(cowo.UsageLimitReached):
        cowo.run(agent("go", worktree=True), run_id="r")
    model.reply = lambda request: request.tool_outputs[0]
    assert cowo.run(agent("go", worktree=True), run_id="r").value == "original\n"


async def test_a_branch_named_cowo_is_not_in_the_way(model, checkout):
    checkout("branch", "cowo")
    changes = await agent("echo new > shared.txt", worktree=True)
    assert checkout("show", f"{changes.branch}:shared.txt") == "new"


def test_a_prepared_worktree_is_inherited_and_a_check_leaves_nothing(model, checkout, tmp_path):
    (tmp_path / ".env").write_text("secret\n")

    def litters(answer, cwd):
        (cwd / "junit.xml").touch(exist_ok=False)
        return (cwd / "b").exists() or "touch b"

    model.reply = lambda r: (
        f"ran{r.tool_outputs[-1]}" if r.tool_outputs else shell(r.prompt.split("\n")[-3:][0])
    )
    first = task(
        "touch a", worktree=cowo.Worktree(setup="cp .env made", copy=".env"), check=litters
    )
    changes = dag(task("cat made", worktree=first)).run()
    assert (changes.value, changes.files, changes.kept) == ("ransecret\n", ["a", "b"], None)
    assert checkout("log", "-1", "--format=%B", changes.commit).startswith(
        "touch a\n\nran\n\nA a\nA b\n\nCowo"
    )


def test_a_failing_set_up_stops_the_graph_before_any_request(model):
    graph = dag(task("true") >> task("true", worktree=cowo.Worktree(setup="echo why; false")))
    with pytest.raises(cowo.GitError, match=r"exited with 1\.\nwhy"):
        graph.run()
    assert not model.requests


def test_a_worktree_that_an_each_function_never_uses_refuses_nothing(model, tmp_path):
    (tmp_path / "shared.txt").write_text("uncommitted")
    model.reply = lambda request: {"value": ["look"]} if request.prompt == "find" else "done"
    tree = cowo.Worktree(setup="false")
    tasks = cowo.each(lambda item: task(item, worktree=tree if item == "edit" else None))
    assert dag(task("find", schema=list[str]) >> tasks).run() == ["done"]


def test_a_set_up_is_not_tried_in_the_wrong_folder(model, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/.env").touch()
    model.reply = lambda request: {"value": ["app"]} if request.prompt == "find" else "done"
    tree = cowo.Worktree(copy=".env")
    fixes = task("find", schema=list[str]) >> cowo.each(lambda it: task(it, worktree=tree, cwd=it))
    assert [changes.value for changes in dag(fixes).run()] == ["done"]


@pytest.fixture
def project(model, checkout, tmp_path, monkeypatch):
    """A module of the checkout that this process can import."""
    (tmp_path / "own_app.py").write_text("X = 1\n")
    checkout("add", "--all")
    checkout("commit", "-qm", "App")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("own_app", None)


async def test_a_check_cannot_pass_on_the_checkouts_module(project):
    def imports(answer, cwd):
        import own_app

        return own_app.X == 1

    assert (await agent("touch other", worktree=True, check=imports)).files == ["other"]
    breaks = "echo 'X = (' > own_app.py"
    with pytest.raises(cowo.InvalidArgument, match=r"cannot see the worktree's own_app\.py"):
        await agent(breaks, worktree=True, check=imports)


def test_a_check_that_imports_nothing_is_free_of_what_the_program_did(project):
    importlib.import_module("own_app")
    fix = task("echo 'X = 2' > own_app.py", worktree=True)
    assert dag(fix >> cowo.land(into="out", check=lambda cwd: cwd.exists())).run().landed


async def test_a_check_cannot_leave_a_worktrees_module_to_the_next(project, monkeypatch):
    def imports(answer, cwd):
        monkeypatch.syspath_prepend(cwd)
        importlib.import_module("own_app")

    with pytest.raises(cowo.InvalidArgument, match="imports own_app from a worktree"):
        await agent("true", worktree=True, check=imports)


async def test_a_failed_check_gives_the_work(model):
    with pytest.raises(cowo.CheckFailed) as raised:
        await agent("touch a", worktree=True, check=lambda _: False, repairs=0)
    assert (raised.value.changes.value, raised.value.changes.files) == ("ran", ["a"])


def test_commands_and_checks_import_the_worktrees_code(model, checkout, tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/app.py").write_text("print('checkout')")
    (tmp_path / ".gitignore").write_text(".venv\n__pycache__\n")
    checkout("add", "--all")
    checkout("commit", "-qm", "App")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (next(tmp_path.glob(".venv/lib/*/site-packages")) / "app.pth").write_text(f"{tmp_path}/src")
    monkeypatch.setenv("PATH", f"{tmp_path}/.venv/bin", prepend=":")

    def imports(answer, cwd):
        assert subprocess.check_output(["python", "-c", "import app"], cwd=cwd) == b"42\n"

    edit = "echo 'print(42)' > src/app.py; python -c 'import app'; rg -c 42 src/app.py"
    assert cowo.run(agent(edit, worktree=True, check=imports, repairs=0)).value == "ran42\n1\n"


def test_git_works_in_the_sandbox_under_lfs(model, checkout, tmp_path):
    checkout("lfs", "install", "--local")
    checkout("lfs", "track", "*.bin")
    (tmp_path / "a.bin").write_bytes(b"large")
    checkout("add", "--all")
    checkout("commit", "-qm", "Data")
    line = "echo more >> shared.txt; git status -s && git diff --stat >/dev/null && cat a.bin"
    assert cowo.run(agent(line, worktree=True)).value == "ran M shared.txt\nlarge"


def test_an_edited_task_replaces_its_merged_version(model, checkout):
    def run(version):
        def merge(ups):
            return cowo.merge_branches(ups, into="out")

        first = task(f"echo {version} > shared.txt", worktree=True) >> cowo.step(merge)
        return dag(task("touch other", worktree=True) >> cowo.step(merge).after(first)).run(
            run_id="r"
        )

    run("abandoned")
    merged = run("corrected")
    assert checkout("show", "out:shared.txt") == "corrected" and checkout("show", "out:other") == ""
    assert "abandoned" not in checkout("log", "out") and run("corrected") == merged

    checkout("branch", "-f", "out", checkout("commit-tree", "out^{tree}", "-pout", "-mOwn"))
    with pytest.raises(cowo.WorkFailed, match="dropped or made anew, under the later commit"):
        run("third")


def test_a_follow_up_continues_the_conversation_and_the_work(model):
    async def work():
        changes = await agent("touch a", worktree=True)
        author = worktrees_of((await current_scope()).run).authors[changes.commit]
        for name in "bc":
            changes, author = await follow_up(author, changes, f"touch {name}; exit", name=name)
        return changes

    changes = cowo.run(work(), run_id="r")
    assert changes.files == ["a", "b", "c"] and len(model.requests[-1].prompts) == 3
    assert cowo.run(work(), run_id="r") == changes and len(model.requests) == 6


def test_a_copied_file_stays_out_of_the_snapshot(model, checkout, tmp_path):
    (tmp_path / ".env").write_text("secret\n")
    (tmp_path / "draft").touch()
    tree = cowo.Worktree(copy=".env")
    changes = cowo.run(agent("cat .env draft; touch a", worktree=tree, uncommitted="include"))
    assert changes.value == "ransecret\n"
    assert checkout("diff", "--name-only", "main", changes.commit).split() == ["a", "draft"]

    tree = cowo.Worktree(copy=".env", start=changes.branch)
    assert cowo.run(agent("cat .env a", worktree=tree)).value == "ransecret\n"


def test_a_subfolder_is_prepared_and_can_read_the_rest(model, checkout, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/.env").write_text("secret\n")
    tree = cowo.Worktree(copy=".env", setup="cp .env made")
    fix = task("cat made ../shared.txt > a", worktree=tree, cwd="app")
    landing = dag(
        fix >> cowo.land(into="out", check=cowo.command("cat made a ../shared.txt"))
    ).run()
    assert checkout("show", f"{landing.commit}:app/a") == "secret\noriginal"
