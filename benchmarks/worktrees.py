"""The row for what worktrees cost."""

from functools import partial

from benchmarks.harness import Bench, table

_WORKTREES = 64
_NAMES = "plain git", "cowo", "cowo, all open together"


def worktrees(bench: Bench) -> None:
    """64 worktrees with one edit each, against `git worktree add`, `commit` and `remove`."""
    rows = []
    for files in map(bench.scaled, (2_000, 20_000)):
        repo = f"repo-{files}"
        bench.trial("worktrees.make_repository", repo=repo, files=files)
        for at_once in (16, 64):
            size = {"repo": repo, "count": bench.scaled(_WORKTREES), "at_once": at_once}
            trials = {
                "plain": partial(bench.trial, "worktrees.plain_git", **size),
                "brief": partial(bench.trial, "worktrees.pooled", overlap=False, **size),
                "overlapping": partial(bench.trial, "worktrees.pooled", overlap=True, **size),
            }
            plain, *ours = bench.interleave(trials, 3 if files < 10_000 else 1).values()
            for name, it in zip(_NAMES, (plain, *ours), strict=True):
                time, cpu = (
                    it.median(figure) / plain.median(figure) for figure in ("seconds", "cpu")
                )
                rows.append(
                    [
                        f"{files:,} files, {at_once} at once: {name}",
                        it.spread(digits=1),
                        f"{time:.2f}",
                        f"{cpu:.2f}",
                    ]
                )
    table(["Case", "Seconds", "Of plain git's", "CPU, of plain git's"], rows)
