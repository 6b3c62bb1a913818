"""`cowo.run` and `cowo.arun`, which run a coroutine as one run, with one id and one journal."""

import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any, TypeVar, Unpack

from cowo._admission import scopes
from cowo._admission.limiter import Limiter
from cowo._api import reuse
from cowo._api.controls import Limits
from cowo._api.results import announce_result
from cowo._checks import require_concurrency
from cowo._concurrency.bridges import close_if_unstarted, loop_is_running, run_blocking
from cowo._errors import InvalidArgument
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import Scope, enclosing_scope, run_scope
from cowo._views.live import showing

T = TypeVar("T")


def run(
    main: Coroutine[Any, Any, T],
    *,
    run_id: str | None = None,
    concurrency: int | None = None,
    budget: int | str | None = None,
    live: bool = False,
    **choices: Unpack[reuse.ReuseOptions],
) -> T:
    """Run a coroutine as one run, and close the server. It works inside a running loop too.

    A `run_id` that this project has seen before resumes that run. `budget` caps this call, in
    tokens or like "5usd". `live` shows the live view.
    `cache` names a folder in which runs share their results. `redo` names tasks to repeat.
    `outdated` is "redo" or "keep", for agents that acted and are outdated.
    """
    _require_coroutine(main, "run")
    try:
        with showing(live) if live else contextlib.nullcontext(), blocking_call() as own_limit:
            limit = own_limit if concurrency is None else concurrency
            return run_blocking(
                arun(main, run_id=run_id, concurrency=limit, budget=budget, **choices)
            )
    finally:
        close_if_unstarted(main)


async def arun(
    main: Coroutine[Any, Any, T],
    *,
    run_id: str | None = None,
    concurrency: int | None = None,
    budget: int | str | None = None,
    **choices: Unpack[reuse.ReuseOptions],
) -> T:
    """Run a coroutine as `run` does, from code that already has an event loop."""
    _require_coroutine(main, "arun")
    try:
        limiter = None if concurrency is None else Limiter(require_concurrency(concurrency))
        given = reuse.checked(choices)
        name = getattr(main, "__qualname__", type(main).__name__)
        async with (
            budgeted_run(run_id, limiter, budget, name) as scope,
            reuse.reusing(scope.run, given),
        ):
            result = await main
            announce_result(scope, result)
            return result
    finally:
        close_if_unstarted(main)


@contextlib.asynccontextmanager
async def budgeted_run(
    run_id: str | None, limiter: Limiter | None, budget: int | str | None, call: object
) -> AsyncIterator[Scope]:
    """Enter `run_scope`, under a budget of its own if one is given.

    `call` identifies that budget among the run's others, so that a resume can find its spending.
    """
    with contextlib.nullcontext() if budget is None else Limits(budget=budget) as limits:
        async with run_scope(run_id, limiter) as scope:
            if limits:
                scope.run.spend.recognise(scopes.current_accounts()[-1], call)
            yield scope


@contextlib.contextmanager
def blocking_call() -> Iterator[int | None]:
    """Yield the concurrency for a call that blocks a running event loop, or None if it needs none.

    A slot is a place in a concurrency limit. The blocked loop's tasks cannot give back their slots,
    so the call needs slots of its own, or it could wait for ever.
    """
    if not loop_is_running():
        yield None
        return
    scope = enclosing_scope()
    shared = (scope.limiter if scope else current_runtime().limiter).root
    with scopes.with_slots_of_its_own():
        yield max(1, int(shared.limit)) if shared.in_use else None


def _require_coroutine(main: object, name: str) -> None:
    if not isinstance(main, Coroutine):
        hint = f"cowo.{name}(main())" if callable(main) else f"dag(...).{name}() for a graph"
        raise InvalidArgument(
            f"{name}() takes a coroutine, not {type(main).__name__}: write {hint}"
        )
