"""Running async code from code that is not."""

import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar, Unpack

from cowo._admission.limiter import Limiter
from cowo._api import reuse
from cowo._api.results import announce_result
from cowo._checks import require_concurrency
from cowo._concurrency.bridges import close_if_unstarted, loop_is_running, run_blocking
from cowo._errors import InvalidArgument
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import enclosing_scope, run_scope
from cowo._views.live import showing

T = TypeVar("T")


def run(
    main: Coroutine[Any, Any, T],
    *,
    run_id: str | None = None,
    concurrency: int | None = None,
    live: bool = False,
    **choices: Unpack[reuse.ReuseOptions],
) -> T:
    """Run a coroutine as one run, and close the server. It works inside a running loop too.

    A `run_id` that this project has seen before resumes that run. `live` shows the live view.
    `cache` names a folder in which runs share their results. `redo` names tasks to repeat.
    `outdated` is "redo" or "keep", for agents whose edits have since been undone.
    """
    if not isinstance(main, Coroutine):
        hint = "cowo.run(main())" if callable(main) else "dag(...).run() for a graph"
        raise InvalidArgument(f"run() takes a coroutine, not {type(main).__name__}: write {hint}")

    async def in_run(limit: int | None) -> T:
        limiter = None if limit is None else Limiter(require_concurrency(limit))
        given = reuse.checked(choices)
        async with run_scope(run_id, limiter) as scope, reuse.reusing(scope.run, given):
            result: T = await main
            announce_result(scope, result)
            return result

    try:
        with showing(live) if live else contextlib.nullcontext():
            limit = limit_for_blocking_call() if concurrency is None else concurrency
            return run_blocking(in_run(limit))
    finally:
        close_if_unstarted(main)


def limit_for_blocking_call() -> int | None:
    """A limit of its own for work that blocks a loop, whose tasks cannot give back their slots."""
    scope = enclosing_scope()
    shared = (scope.limiter if scope else current_runtime().limiter).root
    return max(1, int(shared.limit)) if shared.in_use and loop_is_running() else None
