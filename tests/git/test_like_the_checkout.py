"""Filters, signing, sparse checkouts and submodules, with the real programs."""

import os
import subprocess

import pytest

from cowo._errors import GitError
from cowo._git import Repository, starting_point


def commit_all(git, **where):
    git("add", "--all", **where)
    git("commit", "-qm", "More", **where)


@pytest.mark.slow
def test_an_encrypting_filter_runs_both_ways(repo, git, open_worktree):
    git("config", "filter.crypt.clean", "base64")
    git("config", "filter.crypt.smudge", "base64 -d")
    (repo / ".gitattributes").write_text("*.env filter=crypt\n")
    (repo / "old.env").write_text("old")
    commit_all(git)
    worktree = open_worktree()
    assert (worktree.cwd / "old.env").read_text() == "old"
    (worktree.cwd / "new.env").write_text("secret")
    changes = worktree.commit("Secret")
    assert changes.files == ["new.env"] and git("show", f"{changes.commit}:new.env") == "c2VjcmV0"


def test_a_failing_filter_commits_nothing(git, open_worktree):
    git("config", "filter.crypt.clean", "false")
    worktree = open_worktree()
    (worktree.cwd / ".gitattributes").write_text("*.env filter=crypt\n")
    (worktree.cwd / "new.env").write_text("secret")
    with pytest.raises(GitError, match="crypt"):
        worktree.commit("Secret")
    assert worktree.close() == worktree.folder


def test_a_filter_that_opens_its_file_gets_the_worktrees(repo, git, change):
    (repo / "pkg/prefix").write_text("P")
    git("config", "filter.own.clean", "echo %f 100%%; cat pkg/prefix %f")
    changes = change("w", {".gitattributes": "b.txt filter=own", "pkg/b.txt": "agent's"})
    assert git("show", f"{changes.commit}:pkg/b.txt") == "pkg/b.txt 100%\nPagent's"


@pytest.mark.slow
def test_what_a_filter_strips_does_not_reach_the_next_agent(repo, git, change, open_worktree):
    git("config", "filter.strip.clean", "head -n1")
    (repo / ".gitattributes").write_text("a.txt filter=strip\n")
    commit_all(git)
    assert not change("first", {"a.txt": "one\noutput\n"}).changed
    assert (open_worktree().cwd / "a.txt").read_text() == "one\n"


@pytest.mark.slow
def test_git_crypt(repo, git, open_worktree):
    git("crypt", "init")
    (repo / ".gitattributes").write_text("*.env filter=git-crypt diff=git-crypt\n")
    (repo / "a.env").write_text("old secret\n" * 9)
    commit_all(git)
    worktree = open_worktree()
    assert (worktree.cwd / "a.env").read_text() == "old secret\n" * 9
    (worktree.cwd / "a.env").write_text("new secret\n" * 9)
    assert "+new secret" in git("diff", cwd=worktree.cwd)
    changes = worktree.commit("Rotate")
    blob = subprocess.check_output(["git", "cat-file", "blob", f"{changes.commit}:a.env"], cwd=repo)
    assert blob.startswith(b"\0GITCRYPT") and b"secret" not in blob
    assert worktree.close() is None and (repo / ".git/git-crypt/keys/default").exists()


@pytest.mark.slow
def test_git_lfs(repo, git, open_worktree):
    git("lfs", "install", "--local")
    git("lfs", "track", "*.bin")
    (repo / "a.bin").write_bytes(b"small")
    commit_all(git)
    worktree = open_worktree(start=starting_point(Repository.containing(repo), "refuse"))
    assert (worktree.cwd / "a.bin").read_bytes() == b"small"
    (worktree.cwd / "a.bin").write_bytes(large := os.urandom(100_000))
    changes = worktree.commit("Grow")
    assert changes.files == ["a.bin"] and "+size 100000" in changes.diff
    assert worktree.close() is None and git("status", "--porcelain", "--ignored") == ""
    git("merge", "-q", changes.branch)
    assert (repo / "a.bin").read_bytes() == large


def test_commits_are_signed_or_the_worktree_is_refused(tmp_path, repo, git, change, new_pool):
    git("config", "commit.gpgsign", "true")
    git("config", "gpg.format", "ssh")
    git("config", "user.signingkey", str(tmp_path / "key"))
    with pytest.raises(GitError, match="gpgsign"):
        change("w", {})
    subprocess.run(["ssh-keygen", "-qN", "", "-ted25519", "-f", tmp_path / "key"], check=True)
    (repo / "a.txt").write_text("uncommitted\n")
    snapshot = starting_point(Repository.containing(repo), "include")
    changes = change("w", {"x": ""}, start=snapshot, pool=new_pool())
    assert all("gpgsig" in git("cat-file", "commit", it) for it in (snapshot, changes.commit))
    assert starting_point(Repository.containing(repo), "include") == snapshot


def test_a_sparse_checkout_stays_sparse(repo, git, open_worktree):
    for name in ("far/c.txt", "far/d.txt"):
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_text("far\n")
    commit_all(git)
    git("sparse-checkout", "set", "pkg")
    for name in ("first", "second"):
        worktree = open_worktree(name)
        assert (worktree.cwd / "pkg/b.txt").exists() and not (worktree.cwd / "far").exists()
        (worktree.cwd / "far").mkdir()
        (worktree.cwd / "far/c.txt").write_text("edited\n")
        (worktree.cwd / "far/new.txt").touch()
        assert worktree.commit("Far").files == ["far/c.txt", "far/new.txt"]
        assert worktree.close() is None


@pytest.fixture
def submodule(tmp_path, repo, git):
    git("clone", "-q", str(repo), str(tmp_path / "lib"))
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(tmp_path / "lib"), "lib")
    commit_all(git)
    return repo / "lib"


def test_an_edit_in_a_submodule_is_committed_there(git, submodule, open_worktree, new_pool):
    (open_worktree().cwd / "lib/a.txt").write_text("fixed\n")
    worktree = open_worktree(pool=new_pool())  # After a crash.
    changes = worktree.commit("Fix")
    assert changes.files == ["lib"] and "-one\n+fixed" in changes.diff
    assert worktree.close() is None
    assert git("show", f"{changes.branch}:a.txt", cwd=submodule) == "fixed"
    assert git("status", "--porcelain") == ""
    assert len(git("worktree", "list", cwd=submodule).splitlines()) == 1
    assert (open_worktree("next", start=changes.commit).cwd / "lib/a.txt").read_text() == "fixed\n"


def test_an_edit_in_a_submodule_that_is_not_checked_out_is_kept(git, submodule, open_worktree):
    git("submodule", "deinit", "-q", "lib")
    worktree = open_worktree()
    (worktree.cwd / "lib/fix").touch()
    worktree.commit("Fix")
    assert worktree.close() == worktree.folder
