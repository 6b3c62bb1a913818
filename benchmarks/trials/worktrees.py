"""Worktrees that each get one edit and a commit, with no agent."""

import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.trials import Figures, require, timed

_FILES_IN_A_FOLDER = 25


def make_repository(repo: str, files: int) -> Figures:
    numbers = random.Random(0)
    for number in range(files):
        (file := _file(Path(repo), number)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"value_{n} = {numbers.random()}\n" for n in range(130)))
    time.sleep(1)  # As in a checkout in use, the index is newer than the files.
    for command in ("init", "config user.name x", "config user.email x@example.invalid"):
        _git(repo, *command.split())
    for command in ("config gc.auto 0", "add --all", "commit --message=Start", "gc"):
        _git(repo, *command.split())
    return {}


def plain_git(repo: str, count: int, at_once: int, held: int = 0) -> Figures:
    """The first `held` are all open before any is edited, as slow agents' would be."""
    together = threading.Barrier(max(held, 1))

    def one(number: int) -> None:
        folder = Path(f"plain-{number}").absolute()
        _git(repo, "worktree", "add", "-b", f"trial/{number}", str(folder))
        if number < held:
            together.wait()
        _edit(folder, number)
        _git(folder, "add", "--all")
        _git(folder, "commit", "--message=Edit")
        _git(repo, "worktree", "remove", str(folder))

    with timed() as figures, ThreadPoolExecutor(at_once) as threads:
        list(threads.map(one, range(count)))
    return _verified(repo, count, figures)


def pooled(repo: str, count: int, at_once: int, held: int = 0) -> Figures:
    """All that cowo does for an agent, from looking for uncommitted changes to the last removal."""
    from cowo import _git as git

    cwd = Path(repo).absolute()
    pool = git.WorktreePool(Path("folders").absolute(), Path("links").absolute())
    together = threading.Barrier(max(held, 1))

    def one(number: int) -> None:
        worktree = git.AgentWorktree(pool, cwd, f"trial/{number}", git.Worktree())
        worktree.open(git.starting_point(pool.locate(cwd)[0], "refuse"))
        if number < held:
            together.wait()
        _edit(worktree.cwd, number)
        require(worktree.close(worktree.commit("Edit")), None)

    with timed() as figures, ThreadPoolExecutor(at_once) as threads:
        list(threads.map(one, range(count)))
        pool.close()
    return _verified(repo, count, figures)


def _verified(repo: str, count: int, figures: Figures) -> Figures:
    for number in range(count):
        changed = _git(repo, "diff", "--name-only", "HEAD", f"trial/{number}")
        require(changed.strip(), str(_file(Path(), number)))
    _git(repo, "branch", "-D", *(f"trial/{number}" for number in range(count)))
    return {**figures, "cpu": figures["python_cpu"] + figures["codex_cpu"]}  # Here, that is git's.


def _file(top: Path, number: int) -> Path:
    return top / f"package{number // _FILES_IN_A_FOLDER}" / f"module{number}.py"


def _edit(top: Path, number: int) -> None:
    with _file(top, number).open("a") as file:
        file.write("edited = True\n")


def _git(cwd: str | Path, *arguments: str) -> str:
    # `git worktree` fails now and then when it meets the record that another is writing.
    for _ in range(5):
        done = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True, text=True)
        if not done.returncode or arguments[0] != "worktree":
            break
        arguments = tuple("-B" if it == "-b" else it for it in arguments)
    require(done.returncode and done.stderr, 0)
    return done.stdout
