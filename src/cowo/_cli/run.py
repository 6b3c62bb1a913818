"""`cowo run` and `cowo resume`."""

import contextlib
import difflib
import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from cowo import _events as events
from cowo._api.listeners import listen
from cowo._cli.detach import detached
from cowo._cli.flags import (
    NO_FLAGS,
    Detach,
    Flag,
    Rehearse,
    ResumeFlags,
    RunFlags,
    RunId,
    ScriptArgument,
)
from cowo._cli.output import print_json, stdout_to_stderr
from cowo._cli.running import supervised
from cowo._cli.runtimes import command_runtime
from cowo._cli.scripts import execute, is_plan, job_script
from cowo._cli.user_code import require_file
from cowo._errors import InvalidArgument
from cowo._journal.projects import project_root, relocated
from cowo._runs import journals
from cowo._runs.board import Board
from cowo._runs.data import as_data
from cowo._runtime.run import status_of

_SAFEGUARDS = (
    "--rehearse",
    "--budget",
    "--strict-budget",
    "--reserve",
    "--pilot",
    "--concurrency",
    "--detach",
)


def run(
    file: Path,
    /,
    *arguments: ScriptArgument,
    rehearse: Rehearse = False,
    approve_gates: Flag = False,
    detach: Detach = False,
    json: Flag = False,
    flags: RunFlags = NO_FLAGS,
) -> None:
    """Run a script or a plan, as one run.

    Args:
        file: A Python script, or a plan's .json file.
        arguments: Passed on to it. After `--`, so are those that look like cowo's own.
        approve_gates: In a rehearsal, approve every gate, so that the steps behind it run.
        json: Print the outcome as JSON, and send the script's own output to stderr.
    """
    file = require_file(file)
    _refuse_misspelt_flags(arguments)
    if approve_gates and not rehearse:
        raise InvalidArgument("--approve-gates goes with --rehearse; in a run, use `cowo approve`")
    if detach and rehearse:
        raise InvalidArgument("a rehearsal keeps no run to watch, so it cannot --detach")
    starter = detached(json=json) if detach else None
    if rehearse:
        from cowo._cli.rehearsal import rehearsing

        around = rehearsing(file.name, approve_gates=approve_gates, json=json)
    else:
        around = _reporting(json)
    with around:
        _run_file(file, list(arguments), flags, starter)


def resume(
    run: RunId,
    /,
    *,
    partial: Flag = False,
    detach: Detach = False,
    json: Flag = False,
    flags: ResumeFlags = NO_FLAGS,
) -> None:
    """Start a run's script again, in the same folder and with the same arguments and options.

    Args:
        partial: If a plan's nodes fail, report on what did finish.
        json: Print the outcome as JSON, and send the script's own output to stderr.
    """
    path = journals.find(run)
    with journals.opened(path) as journal:
        notes = journal.notes()
    if (command := notes.get("command")) is None:
        raise InvalidArgument(
            f"the run {path.stem!r} was not started by `cowo run`, so cowo does not know its "
            f"command; repeat that with COWO_RUN_ID={path.stem} in its environment"
        )
    if root := command.get("root") or notes.get("project"):  # The project may have moved since.
        command = relocated(command, root, str(project_root()))
    if not (folder := Path(command["cwd"])).is_dir():
        raise InvalidArgument(f"the run's folder, {str(folder)!r}, is gone")

    file = job_script(command["job"]) if "job" in command else require_file(Path(command["file"]))
    arguments = command["arguments"]
    if partial and not is_plan(file):
        raise InvalidArgument(f"--partial is for a plan, and {file.name} is a script")
    this_time = ["--partial"] if partial and "--partial" not in arguments else []
    starter = detached(json=json) if detach else None
    unset = [name for name in ("env_file", "cache") if getattr(flags, name) is None]
    earlier = {name: Path(command[name]) for name in unset if name in command}
    paths = {"env_file": None, **earlier, **_paths(flags)}  # A pipe must not be opened again.
    flags = RunFlags(**{**vars(flags), **paths, "run_id": command["run_id"]})
    with contextlib.chdir(folder), _reporting(json):
        _run_file(file, arguments, flags, starter, this_time)


def _refuse_misspelt_flags(arguments: Sequence[str]) -> None:
    """Raise if an argument looks like a misspelling of a flag such as `--budget`.

    It would otherwise be passed to the script, which may ignore it and spend without a limit.
    """
    passed_on = sys.argv[sys.argv.index("--") :] if "--" in sys.argv else []
    for argument in arguments:
        name = argument.partition("=")[0]
        meant = difflib.get_close_matches(name, _SAFEGUARDS, n=1, cutoff=0.8)
        if meant and name.startswith("-") and argument not in passed_on:
            raise InvalidArgument(
                f"there is no option {name}; did you mean {meant[0]}? "
                "If it is the script's own, put it after --"
            )


def _paths(flags: ResumeFlags) -> dict[str, Path]:
    """Return the path flags that a resume uses again, made absolute.

    A pipe, as from `--env-file <(...)`, is left out because it cannot be read twice.
    """
    paths = {"cache": flags.cache}
    if flags.env_file and flags.env_file.is_file():
        paths["env_file"] = flags.env_file
    return {name: path.expanduser().absolute() for name, path in paths.items() if path}


def _run_file(
    file: Path,
    arguments: list[str],
    flags: RunFlags,
    starter: BinaryIO | None,
    unrecorded: Sequence[str] = (),
) -> None:
    """Run a script or a plan, and record its command line for `cowo resume`.

    `starter` is the pipe on which a detached run reports its id. `unrecorded` holds extra arguments
    for a plan, which a later resume does not repeat.
    """
    work: Callable[[], object] = functools.partial(execute, file, arguments)
    if is_plan(file):  # A faulty plan is refused here, before it can be recorded in a run.
        from cowo._cli.planner import prepare_saved

        work = prepare_saved(file, [*arguments, *unrecorded])
    command = {"file": str(file), "arguments": arguments, "cwd": str(Path.cwd())}
    if file == job_script(file.stem):
        # Record a built-in job by name, since cowo may be installed elsewhere by the time of a
        # resume.
        command["job"] = file.stem
    command |= {name: str(path) for name, path in _paths(flags).items()}
    with supervised(flags, file.name) as run:
        run.note_command({**command, "run_id": run.id, "root": str(project_root())})
        if starter:
            with starter:
                starter.write(os.fsencode(run.id))
        work()


@contextlib.contextmanager
def _reporting(json: bool) -> Iterator[None]:
    """Print the block's outcome as JSON if `json` is set, and send its own output to stderr."""
    if not json:
        yield
        return
    runtime = command_runtime()
    runs: list[str] = []
    board = Board("")
    tasks: Counter[str] = Counter()

    def note(event: events.Event) -> None:
        if isinstance(event, events.RunEnded):
            runs.append(event.run_id)  # The outermost run ends last.
        elif isinstance(event, events.TaskChanged) and event.state not in ("running", "waiting"):
            tasks[event.state] += 1
        elif isinstance(event, events.ItemsCounted):
            board.apply(event)

    try:
        with listen(note, text=False), stdout_to_stderr():
            yield
    finally:
        ledger = runtime.budget.ledger
        failure = sys.exception()
        outcome = {"id": runs[-1] if runs else None, "status": status_of(failure), "counts": tasks}
        spend = {"usage": as_data(ledger.usage), "usd": ledger.usd()}
        rows = {"rows": as_data(board.rows)} if board.rows else {}
        print_json({**outcome, **rows, **spend, "error": as_data(failure)})
