"""What every command that runs agents has around its work."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator, Mapping

from cowo._agents.defaults import validated_defaults
from cowo._api import reuse
from cowo._checks import require_concurrency
from cowo._cli.caps import apply_limits, apply_safeguards, parse_reserve
from cowo._cli.choices import apply_choices
from cowo._cli.flags import RunFlags
from cowo._cli.pilot import piloting
from cowo._cli.runtimes import command_runtime
from cowo._errors import InvalidArgument
from cowo._journal.journal import Journal
from cowo._reuse.run_reuse import Reuse
from cowo._runs import journals, records
from cowo._runtime import commands
from cowo._runtime.run import Run
from cowo._views.live import showing


@contextlib.contextmanager
def supervised(flags: RunFlags, title: str) -> Iterator[Run]:
    """One run, with the live view, that all of the block's agents and graphs join."""
    options, concurrency, budget = flags.agent_options(), flags.concurrency, flags.budget
    validated_defaults(options)
    if concurrency is not None:
        require_concurrency(concurrency)
    if budget is not None:
        commands.parse_budget(budget)
    reserve = parse_reserve(flags.reserve)
    if flags.pilot is not None and flags.pilot < 1:
        raise InvalidArgument(f"--pilot must be 1 or more, not {flags.pilot}")

    runtime = command_runtime()
    runtime.reuse = _reuse(flags, runtime.env)
    with (
        _terminating_gently(),
        showing(False if flags.quiet else None, lines=True, title=title),
        runtime.open_run_blocking(flags.run_id) as run,
    ):
        runtime.main_run, notes = run, run.journal.wait_for(Journal.notes)
        apply_limits(runtime, run, notes, concurrency, budget)
        apply_safeguards(run, notes, flags.strict_budget, reserve)
        apply_choices(run, notes, options)
        if not flags.quiet:  # The view loads the price list anyway. `cowo runs` then need not.
            run.at_end.append(lambda: records.recent(1))
        with piloting(run, flags.pilot):
            with _interrupted_by_cancel(run), run.reuse.choosing(runtime.reuse):
                yield run
            if run.cancelled:  # The work may have swallowed the error.
                raise run.cancelled.for_agent(None)
            for refusal in list(run.refused.values()):
                raise refusal.for_agent(None)


def _reuse(flags: RunFlags, env: Mapping[str, str]) -> Reuse:
    redo = flags.redo and _task_names(flags.run_id, flags.redo)
    given = reuse.checked({"cache": flags.cache, "outdated": flags.outdated, "redo": redo})
    return dataclasses.replace(Reuse.from_env(env), **given)


def _task_names(run_id: str | None, tasks: list[str]) -> list[str]:
    """Checked before the run is opened, so that a misspelt name does not mark it as failed."""
    if run_id is None:
        raise InvalidArgument("--redo goes with `cowo resume`, or an earlier run's --run-id")
    if any(numbers := [task.removeprefix("#").isdecimal() for task in tasks]):
        run = records.load(run_id)
        tasks = [
            run.task(it).name if number else it for it, number in zip(tasks, numbers, strict=True)
        ]
    with journals.opened(journals.find(run_id)) as journal:
        reuse.require_tasks(journal, run_id, tasks)
    return tasks


@contextlib.contextmanager
def _interrupted_by_cancel(run: Run) -> Iterator[None]:
    """Between graphs there is no task to cancel, only the script's own code."""
    main = threading.get_ident()
    run.interrupt_script = lambda: signal.pthread_kill(main, signal.SIGTERM)
    try:
        yield
    finally:
        run.interrupt_script = None


@contextlib.contextmanager
def _terminating_gently() -> Iterator[None]:
    """SIGTERM, as a service manager or CI sends it, acts like Ctrl-C."""

    def interrupt(_: int, frame: object) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
