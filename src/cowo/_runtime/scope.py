"""Which run, limiter and task the current code is working for."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace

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
    """A halt from before this moment does not apply. A loop can outlive the cause of one."""

    @property
    def task(self) -> TaskRun | None:
        return self.tasks[-1] if self.tasks else None

    def inside(self, task: TaskRun) -> "Scope":
        return Scope(self.run, self.limiter, (*self.tasks, task), self.since)

    @property
    def is_implicit(self) -> bool:
        return self.since > -math.inf


_scope: ContextVar[Scope | None] = ContextVar("cowo_scope", default=None)
_process_wide: list[Scope] = []


def enclosing_scope() -> Scope | None:
    for scope in (_scope.get(), *reversed(_process_wide)):
        # A run of another runtime is not joined: `scripted_model` must never reach a real model.
        if scope and not scope.run.ended and scope.run.runtime is current_runtime():
            return scope
    return None


def current_scope() -> Scope:
    if scope := enclosing_scope():
        return scope
    run = current_runtime().implicit_run()
    return Scope(run, run.controls.default, since=time.monotonic())


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    if not scope.run.controls.governs(scope.limiter):  # Whoever made it, a pause must reach it.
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


@contextlib.contextmanager
def process_wide(scope: Scope) -> Iterator[None]:
    """Have threads that inherit no context work for `scope` too."""
    _process_wide.append(scope)
    try:
        yield
    finally:
        _process_wide.remove(scope)


@contextlib.contextmanager
def run_scope(run_id: str | None = None, limiter: Limiter | None = None) -> Iterator[Scope]:
    """Join the enclosing run, or open one if there is none or `run_id` names another."""
    runtime, outer = current_runtime(), enclosing_scope()
    with cancelled_with_sync_caller(), contextlib.ExitStack() as stack:
        if outer and run_id in (None, outer.run.id):
            scope = outer
        else:
            run = stack.enter_context(runtime.open_run(run_id))
            scope = Scope(run, run.controls.default)
            if outer and outer.run is not run:
                run.nest_in(outer.run)
                limiter = limiter or outer.limiter
        yield stack.enter_context(entered(replace(scope, limiter=limiter or scope.limiter)))
