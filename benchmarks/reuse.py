"""What a second review of a repository costs, after a few of its files have changed."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from benchmarks.harness import ROOT, Bench, table
from cowo import Usage
from cowo.testing import Reply, Request, shell

_OUTLINE = "rg -n '^(async )?(def|class) '"


def reuse(bench: Bench) -> None:
    """200 of cowo's own files, each with an agent that runs 5 commands on an instant model."""
    first, clone = bench.folder / "first", bench.folder / "clone"
    shutil.copytree(ROOT / "src", first / "src", ignore=shutil.ignore_patterns("__pycache__"))
    _commit(first)
    files = sorted(str(path.relative_to(first)) for path in first.rglob("*.py"))
    files = files[: bench.scaled(200)]
    bench.model.reply = _reviewer
    cache, rows = str(bench.folder / "cache"), []

    def review(case: str, folder: Path = first, **options: str) -> None:
        prompts = [f"Review {name}" for name in files]
        rows.append(
            (case, bench.trial("reviews.review", folder=str(folder), prompts=prompts, **options))
        )

    review("The first review", run_id="r", cache=cache)
    shutil.copytree(cache, f"{cache}-restored")
    review("Resumed, nothing changed", run_id="r")
    (first / "NOTES.md").write_text("No agent reads this.\n")
    review("Resumed, every command repeated", run_id="r")
    changed = [files[len(files) * quarter // 4] for quarter in (1, 2, 3)]
    for name in changed:
        with (first / name).open("a") as file:
            file.write("\n\ndef added() -> None: ...\n")
    _commit(first)
    review("Resumed, 3 files changed", run_id="r")
    subprocess.run(["git", "clone", "--quiet", first, clone], check=True)
    review("A new run in a fresh clone of that, with the cache", clone, cache=f"{cache}-restored")

    base = rows[0][1]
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
    read = [{name, _imported((first / name).read_text())} for name in files]
    usual = sum(len(names.intersection(files)) for names in read) / len(files)
    print(f"{sum(not names.isdisjoint(changed) for names in read)} agents read one of the 3 files.")
    print(f"On average, {usual:.2f} agents read a file.\n")


def _reviewer(request: Request) -> Reply:
    """Reads its file, and the outline of a module that this imports. Four bytes cost a token."""
    name, outputs = request.prompt.removeprefix("Review "), request.tool_outputs
    imported = _imported(outputs[0]) if outputs else None
    commands = [
        *(f"cat {name}", f"wc -l {name}", f"{_OUTLINE} {name}"),
        *(f"{_OUTLINE} {imported or name}", f"git log --oneline -3 -- {name}"),
    ]
    usage = Usage(input=len(json.dumps(request.body)) // 4, output=200)
    if len(outputs) < len(commands):
        return Reply(calls=[shell(commands[len(outputs)])], usage=usage)
    return Reply(f"No fault in {outputs[1].strip()}", usage=usage)


def _imported(source: str) -> str | None:
    found = re.search(r"^from (cowo\.\w+\.\w+) import", source, re.MULTILINE)
    return found and f"src/{found[1].replace('.', '/')}.py"


def _commit(folder: Path) -> None:
    identity = "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"
    for command in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "-m", "Work"]):
        subprocess.run(["git", *identity, *command], cwd=folder, check=True)
