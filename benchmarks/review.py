"""What `cowo review --cache` costs after one more commit, in a fresh clone."""

import hashlib
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ROOT, Bench, table
from cowo.testing import Request, shell

_SEED = 0
_FILES = 60
_EDITS = 8


def review(bench: Bench) -> None:
    """A branch that adds 60 files is reviewed, and then again with one of them edited."""
    chance = random.Random(_SEED)
    own = chance.sample(sorted((ROOT / "src").rglob("*.py")), _FILES)
    real = {str(path.relative_to(ROOT)): path.read_text() for path in own}
    tiny = {f"pkg{n % 4}/m{n}.py": f"def f{n}(x):\n    return x + {n}\n" for n in range(_FILES)}
    cases = {
        "Drawn from cowo's source": (real, []),
        "The same, with two findings": (real, chance.sample(sorted(real), 2)),
        "Two lines each": (tiny, []),
    }
    rows = []
    for number, (case, (files, faulty)) in enumerate(cases.items()):
        edited = chance.sample(sorted(files), 1 if bench.quick else _EDITS)
        first, *later = _requests(bench, bench.folder / str(number), files, faulty, edited)
        mean = sum(later) / len(later)
        spread = f"{mean:.1f} ({min(later)} to {max(later)})"
        rows.append(
            [case, f"{sum(map(len, files.values())):,}", first, spread, f"{mean / first:.2f}"]
        )
        if bench.quick:
            break
    table(["The files", "Characters", "First review", "Second review", "Of the first's"], rows)


class _Reviewer:
    """Runs commands of the shapes that a real model's reviews have, and counts the requests."""

    def __init__(self, faulty: list[str]) -> None:
        self.faulty = faulty
        self.requests: list[None] = []

    def __call__(self, request: Request) -> object:
        self.requests.append(None)
        if request.prompt.startswith("Below are numbered claims"):
            return []
        files = re.findall(r"^(?:###|-) (\S+) \(added", request.prompt, re.MULTILINE)
        commands = [
            "git status --short; git diff --stat origin/main...HEAD; find . -name AGENTS.md | head",
            f"nl -ba {files[0]} | sed -n '1,240p'; rg -n 'import' . | head -100",
            f"sed -n '1,80p' util.py; rg -n '{Path(files[0]).stem}' . | head -40; ls -la | head",
            f"python3 - <<'PY'\nimport ast\nprint(ast.parse(open('{files[0]}').read()))\nPY",
        ]
        has_shell = not request.prompt.startswith("Review a large change")
        if has_shell and len(request.tool_outputs) < len(commands):
            return shell(commands[len(request.tool_outputs)])
        if request.prompt.startswith("Try to refute"):
            return None
        claims = [
            {
                "file": file,
                "line": 1,
                "end_line": 1,
                "title": file,
                "detail": "",
                "suggestion": None,
            }
            for file in self.faulty
            if f"### {file} " in request.prompt
        ]
        # A real model's notes differ whenever its part does.
        notes = {"notes": hashlib.sha256(request.prompt.encode()).hexdigest()}
        return {"claims": claims} | (notes if "one part of a larger" in request.prompt else {})


def _requests(
    bench: Bench, folder: Path, files: dict[str, str], faulty: list[str], edited: list[str]
) -> list[int]:
    """Those of the first review, and of a second for each edit, which has the first's cache."""

    def review_a_clone(name: str, edit: dict[str, str]) -> int:
        clone = folder / name
        _git(folder, "clone", "--quiet", "origin", name)
        if edit:
            _commit(clone, edit, "Follow the review")
            shutil.copytree(folder / "first.cache", f"{clone}.cache")
        bench.model.reply = reviewer = _Reviewer(faulty)
        command = "review", "--since", "origin/main", "--cache", f"{clone}.cache", "--quiet"
        subprocess.run(
            [sys.executable, "-m", "cowo", *command],
            cwd=clone,
            env=bench.env,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return len(reviewer.requests)

    (origin := folder / "origin").mkdir(parents=True)
    _git(origin, "init", "--quiet", "--initial-branch=main")
    _commit(origin, {"util.py": "def helper(x):\n    return x\n"}, "Start")
    _git(origin, "switch", "--quiet", "--create", "work")
    _commit(origin, files, "Add modules")
    edits = [{file: f"{files[file]}\n\ndef added() -> None: ...\n"} for file in edited]
    first = review_a_clone("first", {})
    return [first, *(review_a_clone(f"second-{n}", edit) for n, edit in enumerate(edits))]


def _commit(folder: Path, files: dict[str, str], message: str) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    _git(folder, "add", "--all")
    _git(folder, "commit", "--quiet", "--message", message)


def _git(folder: Path, *arguments: str) -> None:
    identity = "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)
