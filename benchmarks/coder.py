"""A scripted coding agent with a real one's bills, pace and kinds of command, and its project.

The bills and seconds are those of one recorded review by GPT-6 Sol at high effort
(github.com/kamui/code-review-bench). Three of its steps are patches here, which a review lacks.
"""

import subprocess
from pathlib import Path

from benchmarks.trials import ANSWER
from cowo import Usage
from cowo.testing import Call, Reply, Request, shell

_MODULES = 64
# The tokens in, how many of them were cached, the tokens out, and the seconds of each request.
REQUESTS = [
    (12_667, 3_840, 150, 6),
    (13_648, 12_544, 118, 4),
    (18_483, 13_440, 445, 10),
    (22_989, 18_304, 129, 5),
    (24_831, 22_784, 219, 6),
    (27_074, 24_704, 96, 3),
    (28_187, 26_880, 321, 8),
    (29_370, 28_032, 393, 9),
    (31_143, 29_184, 802, 20),
    (33_440, 30_976, 226, 6),
    (35_120, 33_280, 263, 6),
    (37_246, 34_944, 1_837, 42),
]
SECONDS = sum(seconds for *_, seconds in REQUESTS)


def make_project(folder: Path) -> None:
    """A git repository with an AGENTS.md, on a branch that adds small modules."""

    def git(*arguments: str) -> None:
        identity = "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)

    if (folder / "AGENTS.md").exists():
        return
    (folder / "AGENTS.md").write_text("Keep functions short. Run the tests before you answer.\n")
    (folder / "common.py").write_text("def scale(value):\n    return value * 2\n")
    git("init", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--message=Start")
    git("switch", "--create", "work")
    for number in range(_MODULES):
        source = f"from common import scale\n\n\ndef part_{number}(x):\n    return scale(x) + 1\n"
        (folder / f"part_{number}.py").write_text(source)
    git("add", "--all")
    git("commit", "--message=Add the parts")


def reply(request: Request, number: int, pace: float) -> Reply:
    """The next step of agent `number`, after `pace` times the seconds that the real one took."""
    done = len(request.tool_outputs)
    tokens, cached, output, seconds = REQUESTS[done]
    calls = _steps(number)[done : done + 1]
    # The last command prints what the patches wrote. Under load, codex may report no output.
    if not calls and request.tool_outputs[-1].strip() not in ("LIMIT = 3", ""):
        raise RuntimeError(f"a step failed: {request.tool_outputs}")
    usage = Usage(tokens, cached, output)
    return Reply(None if calls else ANSWER, calls=calls, delay=seconds * pace, usage=usage)


def _steps(number: int) -> list[Call]:
    module = f"part_{number % _MODULES}.py"
    new = f"limit_{number}.py"
    outline = f"import ast\nprint(ast.dump(ast.parse(open('{module}').read())))"

    def patch(change: str) -> Call:
        return Call("apply_patch", f"*** Begin Patch\n*** {change}\n*** End Patch")

    return [
        shell("git status --short; git diff --stat main...HEAD; find . -name AGENTS.md | head -50"),
        shell(f"nl -ba {module} | sed -n '1,240p'; rg -n scale . | head -100"),
        shell(f"sed -n '1,80p' common.py; rg -n 'part_{number}\\(' . | head -40; ls -la | head"),
        shell(f"git diff main...HEAD -- {module}; git log --oneline -5"),
        shell(f"python3 - <<'END'\n{outline}\nEND"),
        patch(f"Add File: {new}\n+LIMIT = 1"),
        shell(f"rg -n LIMIT {new}; git diff --stat"),
        patch(f"Update File: {new}\n@@\n-LIMIT = 1\n+LIMIT = 2"),
        shell(f"python3 -B {new}; git status --short | head -20"),
        patch(f"Update File: {new}\n@@\n-LIMIT = 2\n+LIMIT = 3"),
        shell(f"cat {new}; rm {new}"),
    ]
