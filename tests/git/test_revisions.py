from concurrent.futures import ThreadPoolExecutor

import pytest

from cowo import task
from cowo._errors import GitError, InvalidArgument
from cowo._git import Repository, branch_name, has_commit, resolve, starting_point


def start_in(folder, uncommitted):
    return starting_point(Repository.containing(folder), uncommitted)


@pytest.mark.parametrize("uncommitted", ["refuse", "include", "ignore"])
def test_a_clean_checkout_starts_from_head(repo, git, uncommitted):
    (repo / "ignored.log").touch()
    assert start_in(repo / "pkg", uncommitted) == git("rev-parse", "HEAD")


def test_uncommitted_files_are_refused_with_the_ways_out(repo, git):
    git("config", "status.showUntrackedFiles", "no")
    for number in range(7):
        (repo / f"new{number}").touch()
    with pytest.raises(GitError, match=r'new0.* and 2 more. Commit.*"include".*"ignore"'):
        start_in(repo / "pkg", "refuse")
    assert start_in(repo, "ignore") == git("rev-parse", "HEAD")


def test_a_snapshot_is_shared_and_touches_nothing(repo, git):
    (repo / "a.txt").write_text("staged\n")
    git("add", "a.txt")
    (repo / "a.txt").write_text("edited\n")
    (repo / "new").touch()
    (repo / "pkg/b.txt").unlink()
    index = (repo / ".git/index").read_bytes()
    with ThreadPoolExecutor(8) as pool:
        (snapshot,) = set(pool.map(start_in, [repo / "pkg"] * 8, ["include"] * 8))
    assert (repo / ".git/index").read_bytes() == index
    assert git("diff", "--name-only", "HEAD", snapshot).split() == ["a.txt", "new", "pkg/b.txt"]
    assert git("show", f"{snapshot}:a.txt") == "edited"
    assert git("log", "-1", "--format=%at %ct", snapshot) == git("log", "--format=%ct %ct")


def test_a_snapshot_says_what_it_leaves_out(repo, git, caplog):
    git("init", "-q", "nested")
    assert start_in(repo, "include") == git("rev-parse", "HEAD")
    assert "nested/" in caplog.text


def test_errors_name_their_cause(tmp_path, git, monkeypatch):
    folder = tmp_path / "plain"
    with pytest.raises(GitError, match="folder exists"):
        start_in(folder, "refuse")
    folder.mkdir()
    with pytest.raises(GitError, match="not in a git repository"):
        start_in(folder, "refuse")
    git("init", "-q", cwd=folder)
    with pytest.raises(GitError, match="no commits"):
        start_in(folder, "refuse")
    with pytest.raises(InvalidArgument, match="'yes'"):
        task("Edit.", worktree=True, uncommitted="yes")
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(GitError, match="Install git"):
        start_in(folder, "refuse")


@pytest.mark.parametrize("revision", ["nope", "--all", "-h", "^main", "", "a\0b", "0" * 40])
def test_only_commits_resolve(repo, revision):
    assert has_commit(repo, resolve(repo, "main"))
    assert not has_commit(repo, revision)
    with pytest.raises(GitError, match="not a branch or commit"):
        resolve(repo, revision)


def test_branch_names_are_valid_readable_and_distinct(repo, git):
    assert branch_name("r1", "fix src/a.py", "0123456789") == "cowo/r1/fix-src-a-py-01234567"
    texts = ["", "..", "a b", "a-b", "-x.lock", "@{~^:?*[\\\0\n", "\ud800", "語" * 300, "語" * 301]
    for text in texts:
        git("branch", branch_name(text, text, text))
    assert len({branch_name(text, "label", "key") for text in texts}) == len(texts)
