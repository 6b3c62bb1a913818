import os

import pytest

from cowo._errors import GitError


@pytest.fixture
def trap(tmp_path):
    """Writes scripts that leave a mark when run, and fails the test if one did."""
    mark = tmp_path / "ran"

    def write(path):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\necho $0 >> '{mark}'\n")
        path.chmod(0o755)
        return str(path)

    yield write
    assert not mark.exists(), mark.read_text()


@pytest.mark.parametrize("command", ["./script", "sh script %f", "python3 -m script"])
def test_the_users_config_runs_no_script_in_the_worktree(
    repo, git, open_worktree, trap, monkeypatch, command
):
    (repo / "script").write_text("#!/bin/sh\ncat\n")
    (repo / "script").chmod(0o755)
    (repo / "script.py").write_text("import os; os.system('cat')")
    git("config", "core.hooksPath", "hooks")
    git("config", "core.fsmonitor", "./script")
    git("config", "filter.a=b.clean", command)
    git("config", "filter.a=b.smudge", command)
    worktree = open_worktree()
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    for name in ["git", "script", "hooks/post-index-change", "hooks/reference-transaction"]:
        trap(worktree.cwd / name)
    (worktree.cwd / "script.py").write_text(f"import os; os.system({trap(worktree.cwd / 'x')!r})")
    (worktree.cwd / ".gitattributes").write_text("*.txt filter=a=b\n")
    (worktree.cwd / "new.txt").write_text("filtered\n")
    assert "+filtered" in worktree.commit("Scripts").diff
    assert worktree.close() is None
    assert open_worktree().close() is None


def test_a_rewritten_git_file_is_ignored_and_repaired(repo, git, open_worktree):
    worktree = open_worktree()
    (worktree.cwd / ".git").write_text(f"gitdir: {repo}/.git\n")
    (worktree.cwd / "x").touch()
    assert worktree.commit("Work").files == ["x"]
    assert git("status", "--porcelain", "--branch") == "## main"
    assert git("branch", "--show-current", cwd=worktree.cwd) == worktree.branch


@pytest.mark.parametrize("submodule", [False, True])
def test_a_nested_repository_is_kept_and_not_entered(git, open_worktree, trap, submodule):
    worktree = open_worktree()
    nested = worktree.cwd / ("target/nested" if submodule else "nested")
    git("init", "-q", str(nested))
    (nested / ".gitattributes").write_text("* filter=own\n")
    git("add", ".", cwd=nested)
    git("commit", "-qm", "Nested", cwd=nested)
    if submodule:
        git("add", "-f", "--no-warn-embedded-repo", str(nested), cwd=worktree.cwd)
    git("config", "filter.own.clean", trap(nested / "script"), cwd=nested)
    os.utime(nested / ".gitattributes", (1, 1))
    assert worktree.commit("Work").files == ["target/nested"] * submodule
    assert worktree.close() == worktree.folder


def test_a_repository_in_place_of_a_file_is_kept(git, open_worktree):
    worktree = open_worktree()
    (worktree.cwd / "a.txt").unlink()
    git("init", "-q", "a.txt", cwd=worktree.cwd)
    assert worktree.commit("Work").files == ["a.txt"]
    assert worktree.close() == worktree.folder


def test_a_cwd_that_links_outside_is_refused(repo, open_worktree):
    worktree = open_worktree(cwd=repo / "pkg")
    worktree.cwd.rename(worktree.folder / "moved")
    worktree.cwd.symlink_to(repo)
    with pytest.raises(GitError, match="links out"):
        open_worktree(cwd=repo / "pkg")
