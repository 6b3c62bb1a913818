import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cowo._errors import GitError
from cowo._git._command import Git
from cowo._text import digest


def test_changes_go_to_a_branch_and_the_folder_goes(repo, git, open_worktree, pool):
    worktree = open_worktree(cwd=repo / "pkg")
    (worktree.cwd / "b.txt").write_text("three\n")
    changes = worktree.commit("Edit\0 \ud800")
    assert worktree.commit("Again") == changes
    assert worktree.close() is worktree.close() is None
    pool.close()
    assert not any(worktree.folder.parent.iterdir()) and not any(repo.glob(".git/cowo/*"))
    assert (changes.base, changes.commit) == tuple(git("rev-parse", "main", "cowo/r/w").split())
    assert changes.files == ["pkg/b.txt"]
    assert str(replace(changes, value="Done")) == "Done\n\n(changes are on git branch cowo/r/w)"
    assert git("status", "--porcelain") == ""
    with pytest.raises(GitError, match="is gone"):
        worktree.commit("Late")


def test_no_changes_leave_no_trace(git, change):
    changes = change("w", {})
    assert (changes.changed, changes.branch, changes.diff, changes.files) == (False, None, "", [])
    assert git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(git("worktree", "list").splitlines()) == 1


def test_the_user_is_the_author_if_known(git, change, new_pool):
    assert git("log", "-1", "--format=%an", change("a", {"x": ""}).commit) == "cowo"
    git("config", "user.name", "Grace")
    git("config", "user.email", "grace@example.com")
    changes = change("b", {"x": ""}, pool=new_pool())
    assert git("log", "-1", "--format=%an", changes.commit) == "Grace"


def test_odd_names_and_binary_files(open_worktree):
    worktree = open_worktree()
    names = ["-rf", ":(glob)*", "new\nline", 'quo"te', "語"]
    for name in names:
        (worktree.cwd / name).write_bytes(b"\0\xff")
    (worktree.cwd / "a.txt").write_bytes(b"caf\xe9\r\n")
    changes = worktree.commit("Odd")
    assert changes.files == sorted([*names, "a.txt"])
    assert "Binary files /dev/null and b/語" in changes.diff
    assert "+caf\ufffd\r\n" in changes.diff
    assert worktree.close() is None


def test_files_and_folders_can_change_kind(open_worktree):
    worktree = open_worktree()
    (worktree.cwd / "a.txt").unlink()
    (worktree.cwd / "pkg").rename(worktree.cwd / "a.txt")
    (worktree.cwd / "pkg").symlink_to("a.txt")
    assert worktree.commit("Swap").files == ["a.txt", "a.txt/b.txt", "pkg", "pkg/b.txt"]
    assert worktree.close() is None


def test_the_diff_ignores_the_users_config(git, change):
    changes = change("w", {"a.txt": "new\n"})
    plain = changes.diff
    for setting in ["diff.noprefix true", "color.ui always", "diff.external no", "core.abbrev 20"]:
        git("config", *setting.split())
    assert changes.diff == plain
    assert plain.endswith("--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+new\n")


def test_inherited_variables_are_ignored(tmp_path, change, monkeypatch):
    for name in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY"]:
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    assert change("w", {"x": ""}).files == ["x"]


def test_git_is_outside_our_process_group(repo):
    git = Git(repo, config={"alias.group": "!python3 -c 'import os; print(os.getpgrp())'"})
    assert int(git("group")) != os.getpgrp()


def test_a_dependant_can_measure_from_the_first_base(change):
    first = change("a", {"x": ""})
    assert change("b", {"y": ""}, start=first.commit).files == ["y"]
    assert change("c", {"y": ""}, start=first.commit, base=first.base).files == ["x", "y"]


def test_thirty_at_once(git, change):
    with ThreadPoolExecutor(30) as pool:
        results = pool.map(lambda n: change(f"w{n}", {f"f{n}": ""} if n % 2 else {}), range(30))
    assert [changes.files for changes in results] == [[f"f{n}"] * (n % 2) for n in range(30)]
    assert len(git("branch", "--list", "cowo/*").split()) == 15
    assert len(git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("move", ["status", "switch -qc own", "switch -qd", "branch -m own"])
def test_an_agents_own_commits_are_kept(git, open_worktree, move):
    worktree = open_worktree()
    git(*move.split(), cwd=worktree.cwd)
    (worktree.cwd / "a.txt").write_text("own\n")
    git("commit", "-qam", "Own", cwd=worktree.cwd)
    (worktree.cwd / "x").touch()
    assert worktree.commit("Rest").files == ["a.txt", "x"]
    assert git("status", "--porcelain", cwd=worktree.cwd) == ""
    assert worktree.close() is None
    assert git("log", "--format=%s", worktree.branch).split() == ["Rest", "Own", "First"]


@pytest.mark.parametrize("content", ["#!/bin/sh\necho one\n", "wholly different\n"])
def test_a_moved_file_stays_executable(git, open_worktree, content):
    worktree = open_worktree()
    script = worktree.cwd / "run.sh"
    script.write_text("#!/bin/sh\necho one\n")
    script.chmod(0o755)
    worktree.commit("Add")
    script.unlink()
    (worktree.cwd / "tools").mkdir()
    (worktree.cwd / "tools/run.sh").write_text(content)
    assert git("ls-tree", worktree.commit("Move").commit, "tools/run.sh").startswith("100755")
    assert worktree.close() is None


def test_a_git_that_could_run_hooks_is_refused(git, open_worktree, tmp_path, monkeypatch):
    old = tmp_path / "old/git"
    old.parent.mkdir()
    claim = '[ "$1" = version ] && exec echo git version 2.30.2'
    old.write_text(f'#!/bin/sh\n{claim}\nexec {shutil.which("git")} "$@"\n')
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{old.parent}:{os.environ['PATH']}")
    with pytest.raises(GitError, match=r"needs git 2\.33 or newer, and found git version 2\.30"):
        open_worktree()
    assert len(git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize(
    ("path", "kept"),
    [
        ("results.log", True),
        ("target/app", False),
        ("pkg/.git/HEAD", True),
        ("pkg/__pycache__/b.pyc", False),
        ("node_modules/x/index.js", False),
        ("target/CACHEDIR.TAG", False),
    ],
)
def test_only_caches_and_build_output_are_thrown_away(open_worktree, path, kept):
    worktree = open_worktree()
    (worktree.cwd / path).parent.mkdir(parents=True, exist_ok=True)
    (worktree.cwd / path).touch()
    assert not worktree.commit("Nothing").changed
    assert worktree.close() == (worktree.folder if kept else None)
    assert (worktree.cwd / path).exists() == kept


@pytest.mark.parametrize("path", ["a.txt", "new"])
def test_uncommitted_work_is_kept(git, open_worktree, path):
    worktree = open_worktree()
    (worktree.cwd / path).write_text("eno\n")
    assert worktree.close() == worktree.folder
    assert git("branch", "--list", worktree.branch)


@pytest.mark.parametrize("lost", ["nothing", "folder", "record", "link", "branch"])
def test_an_earlier_attempt_goes_on(repo, git, open_worktree, lost):
    first = open_worktree()
    (first.cwd / "saved").touch()
    first.commit("Saved")
    (first.cwd / "unsaved").touch()
    (record,) = (repo / ".git/worktrees").iterdir()
    git("commit", "-q", "--allow-empty", "-m", "Moved")
    if lost == "branch":
        git("update-ref", "-d", "refs/heads/cowo/r/w")
    else:
        (repo / ".git/refs/heads/cowo/r/w.lock").touch()
    (record / "HEAD.lock").touch()
    if lost == "link":
        (first.folder / ".git").unlink()
    elif lost in ("folder", "record"):
        shutil.rmtree(first.folder if lost == "folder" else record)

    second = open_worktree()
    changes = second.commit("Resumed")
    assert changes.base == git("rev-parse", "main~")
    assert changes.files == (["saved"] if lost == "folder" else ["saved", "unsaved"])
    assert second.close() is None


def test_a_crash_after_any_git_command_is_survived(git, change, new_pool, monkeypatch):
    class Crash(BaseException):
        pass

    run, countdown = Git.run, 0

    def crashing(self, *args, **options):
        nonlocal countdown
        done = run(self, *args, **options)
        countdown -= args[0] in {
            "update-ref",
            "worktree",
            "read-tree",
            "write-tree",
            "ls-files",
        }
        if countdown == 0:
            countdown = -1
            raise Crash
        return done

    monkeypatch.setattr(Git, "run", crashing)
    for point in range(1, 10):
        countdown = point
        with pytest.raises(Crash):
            change(f"w{point}", {})
        assert change(f"w{point}", {"x": ""}, pool=new_pool()).files == ["x"]
    assert len(git("worktree", "list").splitlines()) == 1


def test_a_folder_that_the_first_release_left_goes_on(tmp_path, git, open_worktree):
    folder = tmp_path / "links" / digest("cowo/r/w")[:16]
    (folder / "theirs").mkdir(parents=True)
    with pytest.raises(GitError, match="not the worktree"):
        open_worktree()
    (folder / "theirs").rmdir()
    git("worktree", "add", "-qb", "cowo/r/w", str(folder))
    git("update-ref", "refs/cowo/base/cowo/r/w", "main")
    (folder / "unsaved").touch()
    worktree = open_worktree()
    assert worktree.commit("Resumed").files == ["unsaved"] and worktree.close() is None
    assert not any(folder.parent.iterdir()) and len(git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("count", [1, 101])
def test_an_edit_that_keeps_the_size_and_time_is_seen(repo, git, open_worktree, count):
    names = sorted(f"f,{number}" for number in range(count))
    for name in names:
        (repo / name).write_text("old")
    git("add", ".")
    git("commit", "-qm", "More")

    def rewrite(file):
        before = file.stat()
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    for turn in ("fresh", "used again"):
        worktree = open_worktree(turn.split()[0])
        assert {(worktree.cwd / name).read_text() for name in names} == {"old"}
        for name in names:
            rewrite(worktree.cwd / name)
        assert worktree.commit("First").files == names
        (worktree.cwd / "a.txt").write_text("eno\n")
        changes = worktree.commit("Second")
        assert changes.files == ["a.txt", *names] and worktree.close(changes) is None


def test_git_accepts_the_record_of_a_worktree(git, open_worktree):
    worktree = open_worktree()
    git("worktree", "prune")
    git("fsck")
    assert f"branch refs/heads/{worktree.branch}" in git("worktree", "list", "--porcelain")
    assert git("status", "--porcelain", "--branch", cwd=worktree.cwd) == f"## {worktree.branch}"
