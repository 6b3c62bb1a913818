"""What it costs to resume a run when nothing has changed."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.harness import ROOT, Bench, table
from benchmarks.trials import require
from cowo.testing import shell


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


def large_folders(bench: Bench) -> None:
    """Four agents whose command could read any file, beside many untracked or ignored files."""
    bench.model.reply = lambda request: "Done" if request.tool_outputs else shell(request.prompt)
    prompts = [f"sh -c 'echo {number}'" for number in range(4)]
    rows = []
    for kind in ("untracked", "ignored"):
        for count in map(bench.scaled, (6_000, 60_000)):
            folder = bench.folder / f"{kind}-{count}"
            (folder / "data").mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("data\n" if kind == "ignored" else "")
            _commit(folder)
            for number in range(count):
                (folder / "data" / str(number)).touch()
            given = {"folder": str(folder), "prompts": prompts, "run_id": "large"}
            first = bench.trial("reviews.review", **given)
            resumed = bench.trial("reviews.review", **given)
            require(resumed["agents"], 0)
            rows.append(
                [f"{count:,} {kind}", f"{first['seconds']:.2f}", f"{resumed['seconds']:.2f}"]
            )
    table(["Files", "The first run's seconds", "A resume's"], rows)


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
