"""What it costs to review a repository again, when nothing or a few of its files have changed."""

import collections
import functools
import itertools
import json
import os
import random
import re
import shutil
import statistics
import subprocess
from pathlib import Path

from benchmarks.harness import ROOT, Bench, table
from benchmarks.trials import Figures, require
from cowo import Usage
from cowo.testing import Reply, Request, shell

_OUTLINE = "rg -n '^(async )?(def|class) '"
_SEED, _TRIPLES = 0, 5
_TARGET = 1 / 30


def reuse(bench: Bench) -> None:
    """200 of cowo's own files, each with an agent that runs 5 commands on an instant model."""
    first, files = _repository(bench)
    bench.model.reply = reviewer = _Reviewer()
    cache, rows = str(bench.folder / "cache"), []

    def review(case: str, folder: Path = first, **options: str) -> Figures:
        reviewer.tokens = collections.Counter()
        prompts = [f"Review {name}" for name in files]
        figures = bench.trial("reviews.review", folder=str(folder), prompts=prompts, **options)
        rows.append((case, figures))
        return figures

    def review_a_clone(case: str) -> None:
        clone = bench.folder / f"clone-{len(rows)}"
        subprocess.run(["git", "clone", "--quiet", first, clone], check=True)
        review(case, clone, cache=shutil.copytree(cache, f"{clone}-cache"))

    base = review("The first review", run_id="r", cache=cache)
    tokens, readers = reviewer.tokens, {name: set(reviewer.readers[name]) for name in files}
    review_a_clone("A fresh clone with the cache: every command repeated")
    (first / "NOTES.md").write_text("No agent reads this.\n")
    review("Resumed, a file that nobody read changed", run_id="r")

    chance, sampled = random.Random(_SEED), []
    for number in range(1, 2 if bench.quick else _TRIPLES + 1):
        changed = chance.sample(files, 3)
        for name in changed:
            with (first / name).open("a") as file:
                file.write(f"\n\ndef added_{number}() -> None: ...\n")
        _commit(first)
        affected = set().union(*map(readers.get, changed))
        again = review(f"Resumed, 3 random files changed that {len(affected)} read", run_id="r")
        require(affected - set(reviewer.tokens), set())
        sampled.append(again["tokens"] / base["tokens"])
        if number == 1:
            review_a_clone("A fresh clone of that, with the first review's cache")

    table(
        ["Case", "Agents that ran", "Tokens", "Of the first's", "Seconds", "Of the first's"],
        (
            [
                *(case, it["agents"], f"{it['tokens']:,}", f"{it['tokens'] / base['tokens']:.3f}"),
                *(f"{it['seconds']:.2f}", f"{it['seconds'] / base['seconds']:.2f}"),
            ]
            for case, it in rows
        ),
    )
    possible = [
        sum(map(tokens.get, a | b | c)) / base["tokens"]
        for a, b, c in itertools.combinations(readers.values(), 3)
    ]
    table(
        ["Share of the first's tokens", "Triples", "Mean", "Least", "Most", "Within a thirtieth"],
        (
            [
                *(case, f"{len(shares):,}"),
                *(f"1/{1 / pick(shares):.1f}" for pick in (statistics.fmean, min, max)),
                f"{sum(share <= _TARGET for share in shares) / len(shares):.0%}",
            ]
            for case, shares in (("Run", sampled), ("All, from the first review", possible))
        ),
    )


def resume(bench: Bench) -> None:
    """200 searches, resumed with nothing changed. `BASELINE=FOLDER` adds another checkout."""
    folder, files = _repository(bench)
    prompts = [f"rg -lF {Path(name).stem}" for name in files]
    checkouts = {"cowo": ROOT, "Baseline": os.environ.get("BASELINE")}
    bench.model.reply = lambda request: "Found" if request.tool_outputs else shell(request.prompt)

    trials = {}
    for name, checkout in checkouts.items():
        if checkout:
            env = {"PYTHONPATH": f"{checkout}/src{os.pathsep}{ROOT}"}
            given = {"env": env, "folder": str(folder), "prompts": prompts, "run_id": name}
            in_code = functools.partial(bench.trial, "reviews.in_plain_code", **given)
            trials[name, "A graph"] = functools.partial(bench.trial, "reviews.review", **given)
            trials[name, "Plain code, side by side"] = functools.partial(in_code, in_turn=False)
            trials[name, "Plain code, one after another"] = functools.partial(in_code, in_turn=True)
    for trial in trials.values():
        trial()
    samples = bench.interleave(trials, repeats=5)
    require(sum(it["in_flight"] for each in samples.values() for it in each), 0)
    table(
        ["Case", "Seconds", "Python's CPU"],
        (
            [f"{case} ({name})", it.spread(digits=3), it.spread("python_cpu", digits=3)]
            for (name, case), it in samples.items()
        ),
    )


class _Reviewer:
    """Reads its file, and the outline of a module that this imports. Four bytes cost a token."""

    def __init__(self) -> None:
        self.tokens: collections.Counter[str] = collections.Counter()
        self.readers: dict[str, set[str]] = collections.defaultdict(set)

    def __call__(self, request: Request) -> Reply:
        name, outputs = request.prompt.removeprefix("Review "), request.tool_outputs
        other = (outputs and _imported(outputs[0])) or name
        commands = [
            *(f"cat {name}", f"wc -l {name}", f"{_OUTLINE} {name}"),
            *(f"{_OUTLINE} {other}", f"git log --oneline -3 -- {name}"),
        ]
        usage = Usage(input=len(json.dumps(request.body)) // 4, output=200)
        self.tokens[name] += usage.total
        self.readers[other].add(name)
        if len(outputs) < len(commands):
            return Reply(calls=[shell(commands[len(outputs)])], usage=usage)
        return Reply(f"No fault in {outputs[1].strip()}", usage=usage)


def _imported(source: str) -> str | None:
    found = re.search(r"^from (cowo\.\w+\.\w+) import", source, re.MULTILINE)
    return found and f"src/{found[1].replace('.', '/')}.py"


def _repository(bench: Bench) -> tuple[Path, list[str]]:
    """A copy of cowo's source, and the files to review."""
    folder = bench.folder / "first"
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    _commit(folder)
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.py"))
    return folder, files[: max(3, bench.scaled(200))]


def _commit(folder: Path) -> None:
    identity = "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"
    for command in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "-m", "Work"]):
        subprocess.run(["git", *identity, *command], cwd=folder, check=True)
