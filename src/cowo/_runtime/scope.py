"""A scope names the run, concurrency limiter and task that the current code works for.

Calls made outside any run join their event loop's implicit run.
"""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace

from cowo._admission import scopes
from cowo._admission.limiter import Limiter
from cowo._concurrency.sync_calls import cancelled_with_sync_caller
from cowo._runtime.run import Run
from cowo._runtime.runtime import current_runtime
from cowo._runtime.task_run import TaskRun


@dataclass(frozen=True, slots=True)
class Scope:
    run: Run
    limiter: Limiter
    tasks: tuple[TaskRun, ...] = ()
    """The tasks whose code led here, the innermost last."""
    since: float = -math.inf
    """The time at which this scope joined an implicit run.

    Such a run may outlive the cause of a fatal error, so errors that halted it earlier are ignored.
    """

    @property
    def task(self) -> TaskRun | None:
        return self.tasks[-1] if self.tasks else None

    def inside(self, task: TaskRun) -> "Scope":
        return Scope(self.run, self.limiter, (*self.tasks, task), self.since)

    @property
    def is_implicit(self) -> bool:
        return self.since > -math.inf


_scope: ContextVar[Scope | None] = ContextVar("cowo_scope", default=None)


def enclosing_scope() -> Scope | None:
    runtime = current_runtime()
    scope = _scope.get()
    # A run of another runtime is not joined: `scripted_model` must never reach a real model.
    if scope and not scope.run.ended and scope.run.runtime is runtime:
        return scope
    run = runtime.main_run
    return Scope(run, run.controls.default) if run and not run.ended else None


async def current_scope() -> Scope:
    if scope := enclosing_scope():
        return scope
    since = time.monotonic()
    run = await current_runtime().implicit_run()
    return Scope(run, run.controls.default, since=since)


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    if not scope.run.controls.governs(scope.limiter):
        # Pausing the run must also pause a limiter that was made elsewhere.
        with (
            scope.run.controls.governing(scope.limiter) as governed,
            entered(replace(scope, limiter=governed)) as scope,
        ):
            yield scope
        return
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


@contextlib.asynccontextmanager
async def run_scope(
    run_id: str | None = None, limiter: Limiter | None = None
) -> AsyncIterator[Scope]:
    """Join the enclosing run, or open one if there is none or `run_id` names another."""
    outer = enclosing_scope()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(cancelled_with_sync_caller())
        if outer and run_id in (None, outer.run.id):
            scope = outer
        else:
            opening = current_runtime().open_run(run_id, outer.run if outer else None, limiter)
            run = await stack.enter_async_context(opening)
            # A run that this block did not name may cover much more than the block, so its earlier
            # spending is not counted here.
            if run_id is not None:
                run.spend.count_earlier_in(scopes.current_accounts())
            scope = Scope(run, outer.limiter if outer else run.controls.default)
        yield stack.enter_context(entered(replace(scope, limiter=limiter or scope.limiter)))
