import os
import subprocess

import pytest

from cowo._git import AgentWorktree, Worktree, WorktreePool


@pytest.fixture
def git(tmp_path, monkeypatch):
    """Plain git with no config but the repository's, run there unless told otherwise."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    env = dict(os.environ)

    def run(*args, cwd=tmp_path / "my repo"):
        command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *args]
        return subprocess.check_output(command, cwd=cwd, env=env, text=True).strip()

    return run


@pytest.fixture
def repo(tmp_path, git):
    root = tmp_path / "my repo"
    (root / "pkg").mkdir(parents=True)
    (root / "a.txt").write_text("one\n")
    (root / "pkg/b.txt").write_text("two\n")
    (root / ".gitignore").write_text("*.log\n*.pyc\nnode_modules\ntarget\n")
    git("init", "-qb", "main")
    git("add", ".")
    git("commit", "-qm", "First")
    return root


@pytest.fixture
def new_pool(tmp_path):
    """Each call stands for a new process."""
    pools = []

    def made():
        pools.append(WorktreePool(tmp_path / "trees", tmp_path / "links"))
        return pools[-1]

    yield made
    for pool in pools:
        pool.close()


@pytest.fixture
def pool(new_pool):
    return new_pool()


@pytest.fixture
def open_worktree(repo, git, pool):
    def opened(name="w", cwd=repo, start="main", base=None, pool=pool, **recipe):
        worktree = AgentWorktree(pool, cwd, f"cowo/r/{name}", Worktree(**recipe))
        return worktree.open(git("rev-parse", start, cwd=cwd), base)

    return opened


@pytest.fixture
def change(open_worktree):
    """Write files in a worktree of their own, commit and close it."""

    def changed(name, files, **options):
        worktree = open_worktree(name, **options)
        for path, text in files.items():
            (worktree.cwd / path).write_text(text)
        changes = worktree.commit(name)
        assert worktree.close() is None
        return changes

    return changed
