"""`map`: one question for many items, as a list, a stream or a node of a graph."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Mapping,
    Sized,
)
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, Unpack, overload

from cowo import _checks as checks
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import AgentOptions, WorktreeFrom, validated
from cowo._agents.calls import as_task, checked_name
from cowo._agents.items import ItemAnswer, Question
from cowo._errors import InvalidArgument, fatal_part
from cowo._flows.map_items import Items, checked_items
from cowo._flows.mapper import Mapper, PendingItem
from cowo._flows.node import Input, Node
from cowo._flows.operations import Operation
from cowo._flows.parallel import one_error, require_one_policy
from cowo._flows.tasks import SKIPPED, Join, Task, TaskOptions, Ups
from cowo._public import public
from cowo._runtime.scope import Scope

T = TypeVar("T")
_UPSTREAM: Any = object()


@dataclass(frozen=True, slots=True)
class _MapSettings:
    name: str
    prompt: str
    defaults: Mapping[str, Any]
    given: Mapping[str, Any]
    batch: int
    return_exceptions: bool
    fail_fast: bool
    same_batch: bool

    def question(self, scope: Scope) -> Question:
        defaults = {**current_defaults(), **self.defaults}
        return Question(
            self.prompt, self.batch, defaults, self.given, scope, same_batch=self.same_batch
        )

    async def all_of(self, items: Items, scope: Scope, *, raise_fatal: bool = False) -> list[Any]:
        results: dict[int, Any] = {}
        failures: dict[int, Exception] = {}

        def deliver(entry: PendingItem) -> None:
            mapper.make_room()
            if isinstance(entry.outcome, ItemAnswer):
                results[entry.index] = entry.outcome.value
            elif entry.outcome is not None:
                failures[entry.index] = entry.outcome
                if self.fail_fast:
                    mapper.cancel()

        mapper = Mapper(self.question(scope), scope, deliver)
        await mapper.run(items)
        is_fatal = raise_fatal and any(fatal_part(error) for error in failures.values())
        if failures and (is_fatal or not self.return_exceptions):
            raise one_error(failures, results)
        outcomes = results | failures
        return [outcomes[index] for index in range(len(outcomes))]


@public
class Map(Coroutine[Any, Any, list[T]], Generic[T]):
    """The result of `cowo.map`. Await it for all values, or take each in turn with `async for`."""

    def __init__(self, plan: _MapSettings, items: Items) -> None:
        self._plan = plan
        self._items: Items | None = items
        self._awaited: Coroutine[Any, Any, list[T]] | None = None

    def __await__(self) -> Generator[Any, None, list[T]]:
        return self._coroutine().__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine().send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine().throw(*error)

    def close(self) -> None:
        if self._awaited:
            self._awaited.close()

    async def __aiter__(self) -> AsyncGenerator[T]:
        plan = self._plan
        items = self._take_items()
        ready: dict[int, ItemAnswer | Exception | None] = {}
        changed = asyncio.Event()
        failures: dict[int, Exception] = {}
        mapper: Mapper

        def deliver(entry: PendingItem) -> None:
            outcome = entry.outcome
            ready[entry.index] = outcome
            changed.set()
            if isinstance(outcome, Exception) and (
                not plan.return_exceptions or fatal_part(outcome)
            ):
                failures[entry.index] = outcome
                if plan.fail_fast:
                    mapper.cancel()
                else:
                    mapper.stop_reading()

        async def produce(scope: Scope) -> None:
            nonlocal mapper
            mapper = Mapper(plan.question(scope), scope, deliver)
            await mapper.run(items)
            if failures:
                answers = {
                    index: result.value
                    for index, result in ready.items()
                    if isinstance(result, ItemAnswer)
                }
                raise one_error(failures, answers)

        # The map has its own task, so that the caller's loop body does not run as a part of it.
        producer = asyncio.create_task(as_task(plan.name, produce, "map"))
        producer.add_done_callback(lambda _: changed.set())
        index = 0
        try:
            while (index in ready and index not in failures) or not producer.done():
                if index not in ready or index in failures:
                    changed.clear()
                    await changed.wait()
                    continue
                outcome: Any = ready.pop(index)
                index += 1
                mapper.make_room()
                yield outcome.value if isinstance(outcome, ItemAnswer) else outcome
            producer.result()
        finally:
            producer.cancel()
            await asyncio.gather(producer, return_exceptions=True)

    def _coroutine(self) -> Coroutine[Any, Any, list[T]]:
        if self._awaited is None:
            plan = self._plan
            items = self._take_items()
            self._awaited = as_task(plan.name, lambda scope: plan.all_of(items, scope), "map")
        return self._awaited

    def _take_items(self) -> Items:
        items = self._items
        self._items = None
        if items is None:
            raise InvalidArgument(
                "a map can be awaited or iterated only once", agent=self._plan.name
            )
        return items


class MapTask(Operation[list[T]]):
    kind = "map"
    __slots__ = ("_plan",)

    def __init__(self, plan: _MapSettings, when: Callable[[Ups], Any] | None, join: Join) -> None:
        super().__init__(plan.name, when, join)
        self._plan = plan

    async def refuse_early(self, scope: Scope) -> None:
        self._plan.question(scope)

    async def perform(self, node: Node, inputs: list[Input], scope: Scope) -> list[Any]:
        # A `join=` may have dropped other upstream results, so the edges are counted too.
        has_one_source = sum(node.upstream.values()) == len(inputs) == 1
        items = checked_items(inputs[0][1] if has_one_source else [value for _, value in inputs])
        if not inputs or not (isinstance(items, Sized) and isinstance(items, Iterable)):
            raise InvalidArgument("map() with no items needs an upstream task that gives a list")
        asked = [item for item in items if item is not SKIPPED]
        with node.tracking_effects():
            # What follows must not take a list that a spent budget cut short for a finished one.
            values = iter(await self._plan.all_of(asked, scope, raise_fatal=True))
        return [item if item is SKIPPED else next(values) for item in items]


@overload
def map(
    prompt: str,
    items: Items,
    *,
    schema: None = None,
    batch: int = 1,
    return_exceptions: Literal[False] = False,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Unpack[AgentOptions],
) -> Map[str]: ...
@overload
def map(
    prompt: str,
    items: Items,
    *,
    schema: type[T],
    batch: int = 1,
    return_exceptions: Literal[False] = False,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Unpack[AgentOptions],
) -> Map[T]: ...
@overload
def map(
    prompt: str,
    items: Items,
    *,
    schema: object = None,
    batch: int = 1,
    return_exceptions: bool = False,
    worktree: "WorktreeFrom | bool | None" = None,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Unpack[AgentOptions],
) -> Map[Any]: ...
@overload
def map(
    prompt: str,
    *,
    schema: None = None,
    batch: int = 1,
    return_exceptions: Literal[False] = False,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Unpack[TaskOptions],
) -> Task[list[str]]: ...
@overload
def map(
    prompt: str,
    *,
    schema: type[T],
    batch: int = 1,
    return_exceptions: Literal[False] = False,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Unpack[TaskOptions],
) -> Task[list[T]]: ...
@overload
def map(
    prompt: str,
    *,
    schema: object = None,
    batch: int = 1,
    return_exceptions: bool = False,
    worktree: "WorktreeFrom | bool | None" = None,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Unpack[TaskOptions],
) -> Task[list[Any]]: ...
def map(
    prompt: str,
    items: Items = _UPSTREAM,
    *,
    batch: int = 1,
    return_exceptions: bool = False,
    fail_fast: bool = False,
    same_batch: bool = False,
    **options: Any,
) -> Map[Any] | Task[Any]:
    """Ask `prompt` of each item, `batch` items to a request, with lean agents by default.

    `await` gives the values in order, and `async for` gives them one by one while it reads `items`
    lazily. With no `items` it is a task, which maps over its upstream list. The items of a
    pandas, polars or Arrow table are its rows. With `same_batch`, an answer is reused only if such
    a map recorded it at this batch size, so that batch sizes can be compared.
    """
    require_one_policy(return_exceptions, fail_fast)
    checks.positive("batch", batch)
    checks.flag("same_batch", same_batch)
    if items is _UPSTREAM:
        when = options.pop("when", None)
        join = options.pop("join", "all")
    given = validated(options)
    name = checked_name(prompt, given.get("label"))
    policies = return_exceptions, fail_fast, same_batch
    plan = _MapSettings(name, prompt, current_defaults(), given, batch, *policies)
    return MapTask(plan, when, join) if items is _UPSTREAM else Map(plan, checked_items(items))
