"""What every command that runs agents has around its work."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from cowo._agents.options import validated_defaults
from cowo._checks import require_concurrency
from cowo._cli.caps import limited
from cowo._cli.choices import chosen
from cowo._runtime import commands
from cowo._runtime.run import Run
from cowo._runtime.scope import process_wide, run_scope
from cowo._views.live import showing


@contextlib.contextmanager
def supervised(
    *,
    run_id: str | None = None,
    concurrency: int | None = None,
    budget: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    quiet: bool = False,
    title: str = "cowo",
) -> Iterator[Run]:
    """One run, with the live view, that all of the block's agents and graphs join."""
    options = {"model": model, "provider": provider}
    validated_defaults(options)
    if concurrency is not None:
        require_concurrency(concurrency)
    if budget is not None:
        commands.parse_budget(budget)

    with (
        _terminating_gently(),
        showing(False if quiet else None, lines=True, title=title),
        run_scope(run_id) as scope,
        process_wide(scope),
        limited(scope.run, concurrency, budget),
    ):
        with chosen(scope.run, options), _interrupted_by_cancel(scope.run):
            yield scope.run
        if scope.run.cancelled:  # The work may have swallowed the error.
            raise scope.run.cancelled.for_agent(None)
        for refusal in list(scope.run.refused.values()):
            raise refusal.for_agent(None)


@contextlib.contextmanager
def _interrupted_by_cancel(run: Run) -> Iterator[None]:
    """Between graphs there is no task to cancel, only the script's own code."""
    if threading.current_thread() is threading.main_thread():
        main = threading.get_ident()
        run.runtime.interrupters[run] = lambda: signal.pthread_kill(main, signal.SIGTERM)
    try:
        yield
    finally:
        run.runtime.interrupters.pop(run, None)


@contextlib.contextmanager
def _terminating_gently() -> Iterator[None]:
    """SIGTERM, as a service manager or CI sends it, acts like Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(_: int, frame: object) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
