"""`cowo graph`, which runs a script only until it starts its first graph, and prints that graph."""

from pathlib import Path
from typing import Any, Literal, cast

import cowo
from cowo._api.dag import Dag
from cowo._cli.flags import Flag, ScriptArgument
from cowo._cli.output import print_json, stdout_to_stderr
from cowo._cli.runtimes import OfflineRuntime, export
from cowo._cli.scripts import execute, is_plan
from cowo._cli.user_code import require_file
from cowo._errors import InvalidArgument
from cowo._runtime import children
from cowo._runtime.runtime import install


def graph(
    file: Path,
    /,
    *arguments: ScriptArgument,
    format: Literal["mermaid", "dot"] = "mermaid",
    json: Flag = False,
) -> None:
    """Print a script's graph. No agent or step runs, but the script's code before the graph does.

    Args:
        file: A Python script, or a plan's .json file.
        arguments: Passed on to the script.
        format: The diagram's language.
        json: Print the tasks and edges as JSON instead.
    """
    file = require_file(file)
    if is_plan(file):
        found: Dag[Any] = cowo.Plan.load(file).dag()
    else:
        found = _first_graph(file, list(arguments))

    if json:
        nodes, edges = found._outline()
        tasks = [{"id": at, "name": name, "kind": kind} for at, (name, kind) in enumerate(nodes)]
        links = [{"from": a, "to": b, "passes_result": passes} for a, b, passes in edges]
        print_json({"tasks": tasks, "edges": links})
    else:
        print(found.dot() if format == "dot" else found.mermaid())


def _first_graph(file: Path, arguments: list[str]) -> Dag[Any]:
    runtime = OfflineRuntime()
    install(runtime)
    export({children.DRY_RUN: "graph", "COWO_JOURNAL": "off"})
    found = runtime.graphs
    with stdout_to_stderr():
        try:
            names = execute(file, arguments)
            found += [value for value in names.values() if isinstance(value, Dag)]
        except BaseException as error:
            # The runtime stops the script by raising, and the script may turn that into any error.
            if isinstance(error, KeyboardInterrupt) or not (found or runtime.wanted_an_agent):
                raise
    if found:
        return cast("Dag[Any]", found[0])
    problem = "calls an agent before it runs a graph" if runtime.wanted_an_agent else "has no graph"
    raise InvalidArgument(f"{file.name} {problem}; `cowo run --rehearse` shows all that it does")
