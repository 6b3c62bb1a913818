"""The row for what worktrees cost."""

from functools import partial

from benchmarks.harness import Bench, table

_WORKTREES = 64
_NAMES = {"plain_git": "plain git", "pooled": "cowo"}
# How many go at once, and how many are held open together. In each row, plain git's comes first.
_CASES = (
    [(16, 0), (16, 0), (64, 0), (16, 16)],
    [(64, 64), (64, 64)],
)


def worktrees(bench: Bench) -> None:
    """64 worktrees with one edit each, against `git worktree add`, `commit` and `remove`."""
    rows, count = [], bench.scaled(_WORKTREES)
    for files in map(bench.scaled, (2_000, 20_000)):
        repo = f"repo-{files}"
        bench.trial("worktrees.make_repository", repo=repo, files=files)
        for cases in _CASES:
            trials = {}
            for at_once, held in cases:
                side = "pooled" if trials else "plain_git"
                manner = f"{at_once} at once" + ", held open" * bool(held)
                name = f"{files:,} files, {manner}: {_NAMES[side]}"
                size = {"repo": repo, "count": count, "at_once": at_once, "held": min(held, count)}
                trials[name] = partial(bench.trial, f"worktrees.{side}", **size)
            samples = bench.interleave(trials, 3 if files < 10_000 else 1)
            plain = next(iter(samples.values()))
            for name, it in samples.items():
                ratios = (it.median(figure) / plain.median(figure) for figure in ("seconds", "cpu"))
                rows.append([name, it.spread(digits=1), *(f"{ratio:.2f}" for ratio in ratios)])
    table(["Case", "Seconds", "Of plain git's", "CPU, of plain git's"], rows)
