"""What the tests of the views and their commands share."""

import json
import textwrap
from pathlib import Path

import cowo
from cowo._cli import main
from cowo.testing import Reply, shell
from tests.support import python

HOSTILE = '</script><img src=x onerror="window.hacked=1">[red]\x1b[2J\x9b"\\ &amp;\u202e'


def script(source, name="flow.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def command(capsys, *arguments):
    """A command in this process, which is quicker. Returns its exit code, stdout and stderr."""
    capsys.readouterr()
    code = 0
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as exit:
        code = exit.code
    return code, *capsys.readouterr()


def json_of(capsys, *arguments):
    code, output, errors = command(capsys, *arguments, "--json")
    assert code == 0, errors
    return json.loads(output)


def cowo_process(model, *arguments):
    """A command in a process of its own, whose journals this one can see."""
    return python(f"from cowo._cli import main; main({list(arguments)!r})", model)


def record_fixes(model):
    """The run "r": one fix passes its check, one after a repair, and one never."""
    thought = {"type": "summary_text", "text": "The tests will show what is wrong."}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [thought], "encrypted_content": "x"}

    def reply(request):
        name, is_repair = request.prompts[0].split()[-1], len(request.prompts) > 1
        if request.model == "large":
            return "Two of three are fixed."
        if request.tool_outputs:
            return "Done."
        if name == "easy" or (name == "tricky" and is_repair):
            return shell("echo fixed >> shared.txt")
        return Reply("Running the tests.", calls=[shell("seq 3000; exit 3")], items=[reasoning])

    def tests_pass(answer, folder):
        return None if "fixed" in (folder / "shared.txt").read_text() else "the tests fail"

    def fix(name):
        options = {"label": f"fix {name}", "worktree": True, "check": tests_pass, "repairs": 1}
        return cowo.task(f"Fix {name}", model="scripted", **options)

    model.reply = reply
    cowo.spent.set_price("scripted", input=1, output=1)
    cowo.spent.set_price("large", input=50, output=50)
    fixes = cowo.step(lambda ups: ["easy", "hopeless", "tricky"]) >> cowo.each(fix, label="fixes")
    summary = cowo.task("Sum up.", label="summary", model="large", join="succeeded")
    cowo.dag(fixes >> summary).run(run_id="r", concurrency=1)
