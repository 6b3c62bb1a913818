"""The `cowo` command. A command's module is imported only when it is run."""

import io
import sys
from collections.abc import Sequence

import cyclopts

from cowo import _streams

_COMMANDS = {
    "demo": ("demo:demo", "Review some source files with a small graph of agents."),
    "doctor": ("doctor:doctor", "Check that agents can run here."),
    "login": ("login:login", "Sign in with the bundled codex."),
    "review": ("jobs:review", "Review files, and print the findings that a second agent upholds."),
    "migrate": ("jobs:migrate", "Make a change in many places, and land what passes on a branch."),
    "map": ("jobs:map_rows", "Add a model's answers to a table, as columns, and check them."),
    "new": ("new:new", "Write a job's script and its test, for you to change."),
    "skill": ("skill:app", "Teach codex to write and run cowo workflows."),
    "run": ("run:run", "Run a script or a plan."),
    "resume": ("run:resume", "Go on with a run, reusing its finished work."),
    "graph": ("graph:graph", "Print a script's graph, with no agent run."),
    "runs": ("history:runs", "List this project's runs."),
    "show": ("history:show", "Show a run, or one of its tasks."),
    "watch": ("watch:watch", "Follow a run live."),
    "report": ("history:report", "Write a run's report as one HTML page."),
    "prune": ("history:prune", "Delete old runs."),
    "set": ("control:set_limits", "Change a live run's concurrency or budget."),
    "pause": ("control:pause", "Start no more turns in a live run."),
    "unpause": ("control:unpause", "Let a paused run go on."),
    "cancel": ("control:cancel", "Cancel a live run, or one of its tasks."),
    "steer": ("control:steer", "Send a message to a running agent."),
    "approve": ("gates:approve", "Approve a gate that a run is waiting at."),
    "reject": ("gates:reject", "Reject a gate that a run is waiting at."),
    "plan": ("planner:plan", "Turn a goal into a plan."),
    "solve": ("planner:solve", "Plan a goal, run the plan and compile the result."),
    "procedure": ("procedures:app", "List or run procedures."),
    "mcp": ("procedures:mcp", "Serve procedures over MCP."),
    "worker": ("worker:worker", "Run a fleet's turns on this machine."),
}
_RUN_AGENTS = {"run", "resume", "plan", "solve", "procedure"}

app = cyclopts.App(
    name="cowo",
    help="Declarative DAGs of agents on one codex app-server.",
    suppress_keyboard_interrupt=False,
)
for _position, (_name, (_target, _summary)) in enumerate(_COMMANDS.items()):
    app.command(f"cowo._cli.{_target}", name=_name, help=_summary, sort_key=_position)


def main(arguments: Sequence[str] | None = None) -> None:
    _streams.make_dependable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape characters that the locale cannot encode, as stderr does, so that printing never
        # fails.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    # The top-level help has no Markdown, and loading the renderer would take a fifth of its time.
    app.help_format = "plaintext" if _COMMANDS.keys().isdisjoint(arguments) else "markdown"
    try:
        if _RUN_AGENTS.intersection(arguments[:1]):
            # The runtime must exist before any of the user's files is imported.
            from cowo._cli.runtimes import command_runtime

            command_runtime()
        app(arguments)
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        from cowo._cli.exits import exit_code, explain

        explain(error)
        sys.exit(exit_code(error))
