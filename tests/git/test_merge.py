import subprocess
import sys

import pytest

import cowo
from cowo._api.merging import merge_branches
from cowo._errors import GitError, InvalidArgument


def test_a_conflict_stops_nothing_and_the_checkout_is_untouched(repo, git, change):
    items = [
        change("a", {"a.txt": "A\n"}),
        change("b", {"a.txt": "B\n"}),
        change("same", {}),
        change("c", {"c": ""}).branch,
    ]
    (repo / "a.txt").write_text("mine\n")
    before = git("status", "--porcelain=2", "--branch")
    merge = merge_branches(iter(items), into="all")
    assert merge.merged == ["cowo/r/a", "cowo/r/c"]
    assert merge.conflicts == {"cowo/r/b": ["a.txt"]}
    assert merge.commit == git("rev-parse", "all")
    assert git("diff", "--name-only", "main", "all").split() == ["a.txt", "c"]
    assert merge_branches(items, into="all", cwd=repo / "pkg") == merge
    assert git("status", "--porcelain=2", "--branch") == before


def test_processes_merging_at_once_lose_nothing(repo, git, change):
    script = "import sys, cowo; cowo.merge_branches(sys.argv[1:], into='all')"
    branches = [change(name, {name: ""}).branch for name in "wxyz"]
    merges = [subprocess.Popen([sys.executable, "-c", script, b], cwd=repo) for b in branches]
    assert [merge.wait() for merge in merges] == [0] * 4
    assert git("diff", "--name-only", "main", "all").split() == list("wxyz")


def test_a_branch_in_use_is_refused(repo, git, open_worktree):
    git("switch", "-qc", "rebasing")
    git("-c", "sequence.editor=echo break >", "rebase", "-qi", "HEAD")
    for branch in ["rebasing", open_worktree().branch]:
        with pytest.raises(GitError, match="checked out"):
            merge_branches([], into=branch, cwd=repo)


@pytest.mark.parametrize(
    ("items", "into"), [([None], "x"), ("main", "x"), (None, "x"), ([], "a b"), ([], "HEAD")]
)
def test_bad_arguments(repo, items, into):
    with pytest.raises(InvalidArgument):
        merge_branches(items, into=into, cwd=repo)


def test_old_git_is_named(repo, tmp_path, monkeypatch):
    script = f"#!/bin/sh\n[ $1 = version ] && echo git version 2.34.1 || echo '{repo}'\n"
    (tmp_path / "git").write_text(script)
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitError, match=r"2\.38 or newer.*2\.34\.1"):
        merge_branches([], into="all", cwd=repo)


def test_two_edits_of_one_submodule_are_merged_in_it(tmp_path, repo, git, change):
    git("clone", "-q", str(repo), str(tmp_path / "lib"))
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(tmp_path / "lib"), "lib")
    git("commit", "-qm", "Add a submodule")
    edits = {"a": {"lib/a.txt": "A"}, "b": {"lib/b": "B"}, "clash": {"lib/a.txt": "C"}}
    merge = merge_branches([change(name, files) for name, files in edits.items()], into="all")
    assert merge.conflicts == {"cowo/r/clash": ["lib"]}
    inner = git("rev-parse", "all:lib")
    assert git("show", f"{inner}:a.txt", f"{inner}:b", cwd=repo / "lib") == "AB"


def test_merges_that_a_resume_makes_in_another_order_lose_nothing(git, change):
    changes = [change(name, {name: ""}) for name in "xyz"]
    for order in (changes, changes[::-1], changes[1:] + changes[:1]):

        def merge_each(ups, order=order):
            for one in order:
                merge_branches([one], into="all")

        cowo.dag(cowo.step(merge_each)).run(run_id="r")
        assert git("diff", "--name-only", "main", "all").split() == list("xyz")
