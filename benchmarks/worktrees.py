"""The row for what worktrees cost."""

from functools import partial

from benchmarks.harness import Bench, table

_WORKTREES = 64


def worktrees(bench: Bench) -> None:
    """64 worktrees with one edit each, against `git worktree add`, `commit` and `remove`."""
    rows = []
    for files in map(bench.scaled, (2_000, 20_000)):
        repo = f"repo-{files}"
        bench.trial("worktrees.make_repository", repo=repo, files=files)
        for at_once in (4, 16, 64):
            size = {"repo": repo, "count": bench.scaled(_WORKTREES), "at_once": at_once}
            names = "plain_git", "pooled"
            trials = {name: partial(bench.trial, f"worktrees.{name}", **size) for name in names}
            plain, pooled = bench.interleave(trials, 3 if files < 10_000 else 1).values()
            ratio = f"{pooled.median() / plain.median():.2f}"
            rows.append(
                [f"{files:,}", at_once, plain.spread(digits=1), pooled.spread(digits=1), ratio]
            )
    table(["Files", "At once", "Plain git, s", "cowo, s", "Of plain git's"], rows)
