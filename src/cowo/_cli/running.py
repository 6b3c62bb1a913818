"""The set-up that all commands which run agents share: the run, its limits and the live view."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator, Mapping

from cowo._agents.arguments.defaults import validated_defaults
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
    """Open one run under the flags' limits. All agents and graphs in the block join that run."""
    options = flags.agent_options()
    concurrency = flags.concurrency
    budget = flags.budget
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
        runtime.main_run = run
        notes = run.journal.wait_for(Journal.notes)
        apply_limits(runtime, run, notes, concurrency, budget)
        apply_safeguards(run, notes, flags.strict_budget, reserve)
        apply_choices(run, notes, options)
        if not flags.quiet:
            # Cache the run's summary now, while the live view has the price list loaded, so that
            # `cowo runs` need not load it.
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
    """Turn the names and numbers of `--redo` into task names, and check that they exist.

    This happens before the run is opened, so that a misspelt name does not mark it as failed.
    """
    if run_id is None:
        raise InvalidArgument("--redo goes with `cowo resume`, or an earlier run's --run-id")
    if any(numbers := [task.removeprefix("#").isdecimal() for task in tasks]):
        run = records.load(run_id)
        tasks = [
            run.task(task).name if number else task
            for task, number in zip(tasks, numbers, strict=True)
        ]
    with journals.opened(journals.find(run_id)) as journal:
        reuse.require_tasks(journal, run_id, tasks)
    return tasks


@contextlib.contextmanager
def _interrupted_by_cancel(run: Run) -> Iterator[None]:
    """Let `cowo cancel` interrupt the script's own code, where there is no task to cancel."""
    main = threading.get_ident()
    run.interrupt_script = lambda: signal.pthread_kill(main, signal.SIGTERM)
    try:
        yield
    finally:
        run.interrupt_script = None


@contextlib.contextmanager
def _terminating_gently() -> Iterator[None]:
    """Make SIGTERM, which a service manager or CI sends, act like Ctrl-C."""

    def interrupt(_: int, frame: object) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
