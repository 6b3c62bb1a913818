"""What a worktree is prepared with, and that nothing leaks from it."""

import json
import os
import subprocess
import sys
import threading

import pytest

from cowo._errors import GitError, InvalidArgument
from cowo._git import AgentWorktree, Worktree, redirecting_subprocesses


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def contents(top):
    files = (it for it in top.rglob("*") if it.name != ".git")
    return {str(it.relative_to(top)): it.is_file() and it.read_text() for it in files}


def output(worktree, line):
    env = os.environ | worktree.prepared.environment
    done = subprocess.run(
        line, shell=True, cwd=worktree.cwd, env=env, capture_output=True, text=True
    )
    return done.stdout.strip() or done.stderr.strip()


@pytest.fixture
def commit(repo, git):
    def committed(files):
        write(repo, files)
        git("add", "--all")
        git("commit", "-qm", "More")

    return committed


@pytest.mark.slow
def test_the_preparation_is_seen_and_is_no_part_of_the_change(repo, git, commit, open_worktree):
    commit({"lock": "a\nb\nc\nd\ne\n", "data/.gitkeep": "", ".gitignore": "AGENTS.md\n"})
    write(repo, {".env": "secret", "data/big": "1", "models/m": "2", "pkg/AGENTS.md": "Rules"})
    setup = "mkdir gen; cp .env gen/x", "sed -i.bak s/a/A/ lock; rm a.txt"
    worktree = open_worktree(setup=setup, copy=[".e*"], link=["data", "models/"])
    assert output(worktree, "cat gen/x data/big models/m pkg/AGENTS.md lock").startswith(
        "secret12RulesA"
    )
    assert not worktree.commit("Nothing").changed

    write(
        worktree.cwd, {".env": "edited", "gen/own": "", "lock": "A\nb\nc\nd\nE\n", ".gitignore": ""}
    )
    changes = worktree.commit("Work")
    assert changes.files == [".gitignore", "gen/own", "lock"]
    assert git("show", f"{changes.commit}:lock") == "a\nb\nc\nd\nE"
    assert worktree.close() is None
    assert (repo / "data/big").exists() and (repo / ".env").read_text() == "secret"


@pytest.mark.slow
def test_a_folder_is_used_again_with_nothing_of_the_last_agent(tmp_path, repo, open_worktree):
    write(repo, {".env": "first"})
    setup = f"echo >> '{tmp_path}/runs'; mkdir node_modules; echo lib > node_modules/lib.js"

    def turn(name, line):
        worktree = open_worktree(name, setup=setup, copy=".env")
        found = contents(worktree.folder)
        output(worktree, line)
        assert worktree.close(worktree.commit(name)) is None
        return found, len((tmp_path / "runs").read_text())

    litter = (
        "echo eno > a.txt; rm pkg/b.txt; mkdir -p empty new/deep pkg/__pycache__; "
        "touch new/deep/x pkg/__pycache__/b.pyc node_modules/added.js x.pyc"
    )
    fresh, _ = turn("litters", litter)
    assert turn("spoils", "echo bil > node_modules/lib.js") == (fresh, 1)
    assert turn("idles", "true") == (fresh, 2)
    write(repo, {".env": "second"})
    assert turn("follows", "true") == ({**fresh, ".env": "second"}, 3)


@pytest.mark.slow
def test_the_set_up_runs_nothing_that_an_agent_wrote(git, commit, open_worktree):
    commit({"setup.sh": "echo users > made\n"})
    first = open_worktree("first")
    write(first.cwd, {"setup.sh": "echo agents > made\n"})
    changes = first.commit("Work")
    second = open_worktree("second", start=changes.commit, setup="sh setup.sh")
    assert output(second, "cat made setup.sh") == "users\necho agents > made"
    git("merge", "-q", changes.branch)
    assert output(open_worktree("third", setup="sh setup.sh"), "cat made") == "agents"


@pytest.mark.parametrize(
    ("recipe", "complaint"),
    [
        ({"setup": "echo why >&2; exit 3"}, "exited with 3.\nwhy"),
        ({"setup": "sleep 60", "timeout": 0.1}, "took over 0.1 s"),
        ({"copy": "missing"}, "there is no 'missing'"),
        ({"link": "../*"}, "not inside the checkout"),
    ],
)
def test_a_failed_preparation_leaves_nothing(tmp_path, git, open_worktree, recipe, complaint):
    with pytest.raises(GitError, match=complaint):
        open_worktree(**recipe)
    assert git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(git("worktree", "list").splitlines()) == 1 and not any(tmp_path.glob("trees/*-*"))


def test_a_set_up_can_be_stopped(repo, git, pool):
    threading.Timer(0.2, (stop := threading.Event()).set).start()
    with pytest.raises(GitError, match="was stopped"):
        AgentWorktree(pool, repo, "b", Worktree(setup="sleep 60")).open(
            git("rev-parse", "@"), None, stop
        )


@pytest.mark.parametrize(
    "recipe",
    [
        {"setup": ""},
        {"setup": [1]},
        {"copy": "/etc"},
        {"link": [".git"]},
        {"copy": "."},
        {"timeout": 0},
    ],
)
def test_bad_recipes(recipe):
    with pytest.raises(InvalidArgument, match=next(iter(recipe))):
        Worktree(**recipe)


@pytest.mark.parametrize("crash", [False, True])
def test_what_a_check_does_is_undone(open_worktree, new_pool, crash):
    worktree = open_worktree()
    write(worktree.cwd, {"new": "agent's", "a.txt": "agent's", "target/own": ""})
    before = contents(worktree.folder)
    worktree.prepared.remember_before_check()
    output(
        worktree, "echo x > new; rm -r pkg a.txt .gitignore; ln -s / node_modules; touch junit.xml"
    )
    write(worktree.cwd, {"test.log": "", "target/more": "", "out/report": ""})
    if crash:
        worktree = open_worktree(pool=new_pool())
    assert worktree.commit("Work").files == ["a.txt", "new"]
    assert contents(worktree.folder) == before


def test_a_killed_process_leaves_only_unsaved_work(tmp_path, repo, git, new_pool):
    script = """if True:
        import os, sys, pathlib, cowo._git as git
        top, repo, start = pathlib.Path(sys.argv[1]), pathlib.Path.cwd(), sys.argv[2]
        pool = git.WorktreePool(top / "trees", top / "links")
        spare, busy = (git.AgentWorktree(pool, repo, it, git.Worktree()).open(start) for it in "ab")
        spare.close()
        print(busy.folder, end="", flush=True)
        os._exit(0)
    """
    command = [sys.executable, "-c", script, tmp_path, git("rev-parse", "@")]
    busy = subprocess.check_output(command, cwd=repo, text=True)
    new_pool().locate(repo)
    assert list(map(str, tmp_path.glob("trees/*"))) == [busy]
    assert len(list(repo.glob(".git/cowo/*"))) == 1


FINDER = """
import sys, importlib.util as util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "app":
            return util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder)
"""


@pytest.fixture(params=["path", "finder"])
def editable(request, repo, commit, monkeypatch):
    """An active virtualenv in the checkout, with the two kinds of editable install."""
    ignored = ".venv\n__pycache__\n_version.py\n*.so\n"
    commit({"src/app/__init__.py": "X = 'checkout'", "src/app/old.py": "", ".gitignore": ignored})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    site = next(repo.glob(".venv/lib/*/site-packages"))
    write(repo, {"src/app/_version.py": ""})
    write(site, {"dep.py": "", "__editable___app.py": FINDER.format(f"{repo}/src/app/__init__.py")})
    write(
        site, {"app.pth": f"{repo}/src" if request.param == "path" else "import __editable___app"}
    )
    script = f'#!/bin/sh\n"exec" "{repo}/.venv/bin/python" "$0" "$@"\n{SHOW}'
    write(repo, {".venv/bin/tool": script})
    (repo / ".venv/bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin:{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)


SHOW = "import dep, app._version; print(app.X)"


def test_python_imports_the_worktrees_code(repo, editable, open_worktree):
    worktree = open_worktree()
    write(worktree.cwd, {"src/app/__init__.py": "X = 'worktree'"})
    (worktree.cwd / "src/app/old.py").unlink()
    pythons = "python", "cd /; python", "PYTHONPATH=. python", ".venv/bin/python -I"
    for python in (*pythons, f"'{repo}/.venv/bin/python'"):
        assert output(worktree, f"{python} -c '{SHOW}'") == "worktree"
    assert output(worktree, "PYTHONPATH= tool") == "worktree"
    assert "ModuleNotFoundError" in output(worktree, "python -c 'import app.old'")
    with redirecting_subprocesses():
        seen = [subprocess.check_output("tool", cwd=cwd) for cwd in (worktree.cwd / "pkg", repo)]
    assert seen == [b"worktree\n", b"checkout\n"] and "PYTHONPATH" not in os.environ
    assert worktree.commit("Edit").files == ["src/app/__init__.py", "src/app/old.py"]
    assert worktree.close() is None


@pytest.mark.parametrize("editable", ["path"], indirect=True)
def test_the_projects_virtualenv_need_not_be_active(editable, open_worktree, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(":")[2])
    worktree = open_worktree()
    write(worktree.cwd, {"src/app/__init__.py": "X = 'worktree'"})
    assert output(worktree, ".venv/bin/tool") == "worktree"


@pytest.mark.parametrize("editable", ["path"], indirect=True)
@pytest.mark.slow
def test_compiled_code_needs_a_set_up(repo, editable, open_worktree):
    write(repo, {"src/app/fast.so": ""})
    with pytest.raises(GitError, match=r'fast\.so.*Worktree\(setup="python -m pip install -e \."'):
        open_worktree()
    install = 'python -c \'import site; open(site.getsitepackages()[0] + "/new.py", "w")\''
    assert output(open_worktree(setup=install), "python -c 'import new, dep; print(1)'") == "1"
    assert not any(repo.glob(".venv/**/new.py"))


def test_node_imports_the_worktrees_packages(repo, commit, open_worktree, new_pool):
    commit({"packages/a/index.js": "module.exports = 'checkout'"})
    write(repo, {"node_modules/dep/index.js": "module.exports = 'dep'"})
    (repo / "node_modules/@own").mkdir()
    (repo / "node_modules/@own/a").symlink_to("../../packages/a")
    for name, recipe in {"plain": {}, "linked": {"link": "node_modules"}}.items():
        worktree = open_worktree(name, **recipe)
        write(worktree.cwd, {"packages/a/index.js": "module.exports = 'worktree'"})
        assert output(worktree, "node -p \"require('dep') + require('@own/a')\"") == "depworktree"
        assert worktree.commit("Edit").files == ["packages/a/index.js"]

    manifest = json.dumps({"peerDependencies": {"@own/a": "*"}})
    write(repo, {"node_modules/dep/package.json": manifest})
    with pytest.raises(GitError, match=r'dep uses @own/a.*setup="npm ci"'):
        open_worktree(pool=new_pool())


def test_plug_n_play_needs_a_set_up(repo, commit, open_worktree):
    commit({".gitignore": ".pnp.*"})
    write(repo, {".pnp.cjs": ""})
    with pytest.raises(GitError, match='setup="yarn install"'):
        open_worktree()
