"""`parallel` and `pipeline`, which run many calls at once from ordinary async code."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, TypeVar, overload

from cowo._concurrency.bridges import close_if_unstarted, required_arguments, settled
from cowo._concurrency.sync_calls import cancelled_with_sync_caller
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import CowoError, InvalidArgument, combined, name_run
from cowo._reuse.claims import branch

T = TypeVar("T")
Thunk = Callable[[], Awaitable[T]] | Awaitable[T]


@overload
async def parallel(
    thunks: Iterable[Thunk[T]], *, return_exceptions: Literal[False] = ..., fail_fast: bool = ...
) -> list[T]: ...
@overload
async def parallel(
    thunks: Iterable[Thunk[T]], *, return_exceptions: bool, fail_fast: bool = ...
) -> list[T | Exception]: ...
async def parallel(
    thunks: Iterable[Any], *, return_exceptions: bool = False, fail_fast: bool = False
) -> list[Any]:
    """Call every thunk at once, and return their results in order.

    If some fail, the others finish, and one error carries all failures and results by index.
    """
    require_one_policy(return_exceptions, fail_fast)
    work = list(thunks)
    for thunk in work:
        if not callable(thunk) and not inspect.isawaitable(thunk):
            raise InvalidArgument(
                f"parallel takes functions such as `lambda: agent(...)`, not {type(thunk).__name__}"
            )
    results: dict[int, Any] = {}
    failures: dict[int, Exception] = {}

    async def call(index: int, thunk: Any) -> None:
        try:
            with branch(index):
                results[index] = await settled(thunk() if callable(thunk) else thunk)
        except (Exception, asyncio.CancelledError) as error:
            failure = error if isinstance(error, Exception) else group.stray_cancellation()
            if failure is None:
                raise
            failures[index] = failure
            if fail_fast:
                group.cancel()

    try:
        with cancelled_with_sync_caller():
            async with TaskGroup() as group:
                for index, thunk in enumerate(work):
                    group.start(call(index, thunk))
    finally:
        for thunk in work:
            close_if_unstarted(thunk)

    if failures and not return_exceptions:
        raise one_error(failures, results)
    outcomes = results | failures
    return [outcomes[index] for index in range(len(work))]


async def pipeline(
    items: Iterable[Any],
    *stages: Callable[..., Any],
    return_exceptions: bool = False,
    fail_fast: bool = False,
) -> list[Any]:
    """Pass each item through the stages at its own pace, and return the results in order.

    A stage gets the previous value, then the item and its index if it requires them.
    """
    if isinstance(items, str):
        raise InvalidArgument("pipeline takes a list of items, not one string")
    arities = [_arity(stage) for stage in stages]

    async def flow(item: Any, index: int) -> Any:
        value = item
        for stage, arity in zip(stages, arities, strict=True):
            value = await settled(stage(*(value, item, index)[:arity]))
        return value

    flows = [functools.partial(flow, item, index) for index, item in enumerate(items)]
    return await parallel(flows, return_exceptions=return_exceptions, fail_fast=fail_fast)


def require_one_policy(return_exceptions: bool, fail_fast: bool) -> None:
    if return_exceptions and fail_fast:
        raise InvalidArgument("choose one of return_exceptions and fail_fast")


def _arity(stage: Any) -> int:
    if not callable(stage) or required_arguments(stage) > 3:
        raise InvalidArgument(f"a stage must be a function of (value, item, index), not {stage!r}")
    return max(1, required_arguments(stage))


def one_error(failures: dict[int, Exception], results: dict[int, Any]) -> CowoError:
    error = combined(dict(sorted(failures.items())), dict(sorted(results.items())))
    for failure in failures.values():
        if isinstance(failure, CowoError) and failure.run_id:
            name_run(error, failure.run_id)
    return error
