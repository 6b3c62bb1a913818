"""`cowo plan`, `cowo solve`, and `cowo run` for a saved plan."""

import asyncio
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import cowo
from cowo._agents.arguments.options import AgentOptions, Effort, validated
from cowo._cli.artifacts import require_writable_folder, write_artifacts
from cowo._cli.flags import NO_FLAGS, Flag, OutputFile, RunFlags, SandboxFlag
from cowo._cli.output import stdout_to_stderr
from cowo._cli.running import supervised
from cowo._cli.user_code import import_file, tools_in
from cowo._masking import masked
from cowo._planner.entry import DEFAULT_MAX_NODES, checked_goal
from cowo._procedures.files import STDIN, read_text
from cowo._runtime.runtime import current_runtime
from cowo._text import headline

Format = Literal["text", "markdown", "json"]

_FORMATS: dict[str, Format] = {".json": "json", ".md": "markdown"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Offer:
    """What the plan's agents may use. By default they change nothing.

    Args:
        tools: A Python file whose public functions are offered as tools.
        mcp: An MCP server of codex's config, offered with all its tools. May be repeated. By
            default, every server's read-only tools are offered.
        network: Let commands use the network.
        cwd: The project's folder.
        effort: How hard the model thinks.
    """

    tools: Path | None = None
    mcp: Annotated[list[str] | None, Parameter(negative="--no-mcp")] = None
    sandbox: SandboxFlag = None
    network: Flag = False
    cwd: Path | None = None
    effort: Effort | None = None

    def options(self) -> AgentOptions:
        module = self.tools and import_file(self.tools, "__cowo_tools__")
        options = AgentOptions(
            tools=tools_in(module, str(self.tools), procedures=True) if module else None,
            mcp=self.mcp,
            sandbox=self.sandbox,
            network=self.network or None,
            cwd=self.cwd,
            effort=self.effort,
        )
        validated(options)  # Refuse bad options before a run is opened.
        return options


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reporting:
    """The result.

    Args:
        partial: If nodes fail, report on what did finish. The exit code is still 1.
        format: By default text, or what the ending of --output suggests.
        json: The same as --format json.
        output: Write the result to this file, instead of printing it.
        artifacts: Also write each artifact to a file in this folder.
    """

    partial: Flag = False
    format: Format | None = None
    json: Flag = False
    output: OutputFile = None
    artifacts: Path | None = None

    def check(self, plan_file: Path | None = None) -> None:
        if self.json and self.format not in (None, "json"):
            raise cowo.InvalidArgument(f"--json contradicts --format {self.format}")
        _require_writable(self.output)
        if self.artifacts:
            require_writable_folder(self.artifacts)
        if self.output and plan_file and self.output.resolve() == plan_file.resolve():
            raise cowo.InvalidArgument("--output would overwrite the plan; give it another name")

    def deliver(self, solution: cowo.Solution) -> None:
        implied = _FORMATS.get(self.output.suffix.lower()) if self.output else None
        form = "json" if self.json else self.format or implied or "text"
        forms = {"text": solution.to_text, "markdown": solution.to_markdown}
        text = masked(forms.get(form, solution.to_json)())
        if self.output and not current_runtime().rehearsal:
            # A rehearsal's made-up result must not overwrite a real report.
            self.output.write_text(text + "\n", encoding="utf-8")
        else:
            print(text)
        if self.artifacts and not current_runtime().rehearsal:
            for path in write_artifacts(solution.artifacts, self.artifacts):
                print(f"Wrote {path}", file=sys.stderr)
        if not solution.metadata.complete:
            raise cowo.WorkFailed("some of the work did not finish, so the result is partial")


_OFFER = Offer()
_REPORTING = Reporting()


def plan(
    goal: str,
    /,
    *,
    output: OutputFile = None,
    json: Flag = False,
    max_nodes: int = DEFAULT_MAX_NODES,
    offer: Offer = _OFFER,
    flags: RunFlags = NO_FLAGS,
) -> None:
    """Turn a goal into a plan, and show it. No node is run.

    Args:
        goal: What to achieve, in plain words. With "-", it is read from standard input.
        output: Save the plan to this file, for `cowo run`.
        json: Print the plan as it is saved.
        max_nodes: The most nodes that the plan may have.
    """
    goal = checked_goal(_text_of(goal), max_nodes)
    options = offer.options()
    _require_writable(output)
    with stdout_to_stderr(), supervised(flags, headline(goal)) as run:
        made = asyncio.run(cowo.plan(goal, max_nodes=max_nodes, **options))
        if output:
            made.save(output)
    print(made.to_json() if json else made, flush=True)
    if not output and not json and run.is_on_disk:
        print(f"\nTo save it at no cost, add: --run-id {run.id} -o plan.json", file=sys.stderr)


def solve(
    goal: str,
    /,
    *,
    max_nodes: int = DEFAULT_MAX_NODES,
    reporting: Reporting = _REPORTING,
    offer: Offer = _OFFER,
    flags: RunFlags = NO_FLAGS,
) -> None:
    """Plan a goal, run the plan and compile the result.

    Args:
        goal: What to achieve, in plain words. With "-", it is read from standard input.
        max_nodes: The most nodes that the plan may have.
    """
    goal = checked_goal(_text_of(goal), max_nodes)
    options = offer.options()
    reporting.check()
    with supervised(flags, headline(goal)):
        solving = cowo.solve(goal, max_nodes=max_nodes, partial=reporting.partial, **options)
        with stdout_to_stderr():
            solution = asyncio.run(solving)
        reporting.deliver(solution)


def prepare_saved(path: Path, args: list[str]) -> Callable[[], None]:
    """Check a saved plan and its options, and return a function that runs the plan."""

    def prepare(*, reporting: Reporting = _REPORTING, offer: Offer = _OFFER) -> Callable[[], None]:
        """Run a saved plan and compile the result."""
        saved = cowo.Plan.load(path)
        options = offer.options()
        reporting.check(path)

        def run() -> None:
            with stdout_to_stderr():
                solution = saved.run(partial=reporting.partial, **options)
            reporting.deliver(solution)

        return run

    app = App(
        name="cowo run PLAN",
        default_command=prepare,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
        version_flags=(),
    )
    work: Callable[[], None] | None = app(args)
    if work is None:  # The app printed its help instead.
        sys.exit()
    return work


def _text_of(goal: str) -> str:
    return read_text(STDIN) if goal == "-" else goal


def _require_writable(path: Path | None) -> None:
    """Raise if `path` cannot be written, so that no result is paid for and then lost."""
    if path is None:
        return
    allowed = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not allowed:
        raise cowo.InvalidArgument(f"cannot write a file at {str(path)!r}")
