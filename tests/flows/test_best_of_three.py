import re
import runpy
import sys

from cowo.testing import Fault, shell
from tests.support import ROOT


def test_the_judge_chooses_among_the_attempts_that_succeeded(model, checkout, monkeypatch, capsys):
    def reply(request):
        if request.schema:
            found = re.findall(r"## Branch (\S+)\n(?:[^#]*\n)\+(\w+)", request.prompts[0])
            assert sorted(added for _, added in found) == ["Find", "Make"]
            best = next(branch for branch, added in found if added == "Find")
            return {"reasons": "It lasts.", "branch": best if request.prompts[1:] else "made up"}
        word = request.prompt.splitlines()[1].split()[0]
        if word == "Write":
            return Fault(400)
        return "Done." if request.tool_outputs else shell(f"echo {word} > shared.txt")

    model.reply = reply
    monkeypatch.setattr(sys, "argv", ["best_of_three.py", "Fix the parser."])
    runpy.run_path(str(ROOT / "examples/best_of_three.py"))
    chosen = capsys.readouterr().out.removeprefix("It lasts.\nTo take it: git merge ").strip()
    assert checkout("show", f"{chosen}:shared.txt") == "Find"
    assert checkout("status", "--short", "--branch") == "## main"
