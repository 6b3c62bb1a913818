"""`cowo procedure` and `cowo mcp`."""

import asyncio
import importlib.util
import json as jsonlib
import os
import textwrap
from pathlib import Path
from typing import Any

from cyclopts import App

from cowo import Execution, Procedure, ProcedureResult, Toolbox
from cowo._cli.flags import NO_FLAGS, Flag, ModelFlags, RunFlags, SandboxFlag
from cowo._cli.output import print_json, stdout_to_stderr
from cowo._cli.running import supervised
from cowo._cli.user_code import import_file
from cowo._concurrency.bridges import run_blocking
from cowo._errors import InvalidArgument
from cowo._procedures import files
from cowo._procedures.builtin import analysis
from cowo._procedures.execution import execute
from cowo._procedures.prompts import Mode
from cowo._text import digest, headline, plain, printable
from cowo._views.words import counted

app = App(name="procedure", help="List or run procedures.")


@app.command(name="list")
def list_procedures(*paths: Path, json: Flag = False) -> None:
    """List the procedures in Python or Markdown files.

    Args:
        paths: Python files, which are imported, or Markdown ones. By default, the built-in one.
        json: Print each one's steps and input schema too, as JSON.
    """
    box = _load(*paths)
    if json:
        shown = ("name", "tool_name", "description", "mode", "steps", "input_schema")
        print_json([{key: getattr(procedure, key) for key in shown} for procedure in box])
        return
    width = max(len(procedure.name) for procedure in box)
    for procedure in box:
        count = counted(len(procedure.steps), "step")
        about = headline(procedure.description or procedure.steps[0], 72)
        print(printable(f"{procedure.name:<{width}}  {count:<8}  {about}"))


@app.command
def run(
    file: Path | None = None,
    data: str | None = None,
    *,
    name: str | None = None,
    data_file: Path | None = None,
    objective: str | None = None,
    mode: Mode | None = None,
    single_turn: Flag = False,
    json: Flag = False,
    sandbox: SandboxFlag = None,
    flags: RunFlags = NO_FLAGS,
) -> None:
    """Run one procedure. --model, --provider and --sandbox replace its own.

    Args:
        file: A Python file, which is imported, or a Markdown list of steps. With none, a
            built-in procedure analyses the data against --objective.
        data: Text or, for a procedure with an input model, JSON. By default, stdin is read.
        name: Which procedure, if the file has several.
        data_file: Read the data from this file.
        objective: What to achieve, for a procedure with no input model.
        mode: How the model writes.
        single_turn: Do all steps in one turn, which is cheaper.
        json: Print the output as JSON.
    """
    if file and objective and data is None and data_file is None and not os.path.lexists(file):
        raise InvalidArgument(
            f"there is no file {headline(str(file))!r}. To analyse that text, put --data before it"
        )
    chosen = _choose(_load(file) if file else _load(), name).with_options(
        mode=mode, single_turn=single_turn or None, sandbox=sandbox, **flags.agent_options()
    )
    if objective is not None and not chosen.input.is_free_form:
        raise InvalidArgument(f"{chosen.name!r} has an input model, so it takes no --objective")
    fields = {} if objective is None else {"objective": objective}
    with stdout_to_stderr():
        given = chosen.checked(_data(data, data_file), **fields)
        with supervised(flags, file.name if file else chosen.name):
            execution = run_blocking(execute(chosen, given))
    if json:
        print_json(plain(execution.output, str))
    else:
        print(printable(_in_words(execution)))


def mcp(
    file: Path, /, *more: Path, sandbox: SandboxFlag = None, flags: ModelFlags = NO_FLAGS
) -> None:
    """Serve procedures as MCP tools, on stdin and stdout. The flags replace their own options.

    Args:
        file: A Python file, which is imported, or a Markdown list of steps.
        more: Further files.
    """
    if importlib.util.find_spec("mcp") is None:
        raise InvalidArgument('this needs the extra "mcp": in cowo\'s folder, pip install ".[mcp]"')
    from cowo._procedures.serving import serve

    box = Toolbox(
        procedure.with_options(sandbox=sandbox, **flags.agent_options())
        for procedure in _load(file, *more)
    )
    asyncio.run(serve(box))


def _load(*paths: Path) -> Toolbox:
    """Load the procedures from Python or Markdown files, or the built-in one if none is given."""
    if not paths:
        return Toolbox([analysis()])
    return Toolbox(
        procedure
        for path in paths
        for procedure in (_from_python(path) if path.suffix == ".py" else [files.load(path)])
    )


def _from_python(path: Path) -> list[Procedure[Any]]:
    values = list(vars(import_file(path, f"_procedures_{digest(str(path))}")).values())
    boxed = [procedure for box in values if isinstance(box, Toolbox) for procedure in box]
    if found := boxed or [value for value in values if isinstance(value, Procedure)]:
        return found
    raise InvalidArgument(f"{path} has no procedure or Toolbox in a top-level variable")


def _choose(box: Toolbox, name: str | None) -> Procedure[Any]:
    if name is not None:
        return box.get(name)
    if len(box) > 1:
        raise InvalidArgument(f"choose one with --name: {', '.join(p.tool_name for p in box)}")
    return box.list()[0]


def _data(argument: str | None, file: Path | None) -> str:
    if argument is not None and file is not None:
        raise InvalidArgument("give the data as an argument or with --data-file, not both")
    if argument not in (None, "-"):
        return argument
    if argument is None and file is None and os.isatty(0):
        raise InvalidArgument("give the data as an argument, with --data-file, or on stdin")
    return files.read_text(file or files.STDIN)


def _in_words(execution: Execution[Any]) -> str:
    output = execution.output
    if not isinstance(output, ProcedureResult):
        return _readable(output)
    parts = [
        f"{step.number}. {headline(step.instruction, 72)}\n{textwrap.indent(step.report, '   ')}"
        for step in execution.steps
    ]
    if output.analysis != execution.steps[-1].report:
        parts.append(f"Analysis: {output.analysis}")
    if output.details:
        parts.append(f"Details: {_readable(output.details)}")
    parts.append(f"Decision: {output.decision}\nConfidence: {output.confidence:g}")
    return "\n\n".join(parts)


def _readable(value: Any) -> str:
    data = plain(value, str)
    return data if isinstance(data, str) else jsonlib.dumps(data, indent=2, ensure_ascii=False)
