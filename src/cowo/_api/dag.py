"""`cowo.dag` and `Dag`: a graph of tasks, to inspect and to run.

The terminals are the tasks that a graph ends in, and whose results it returns.
"""

import contextlib
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, Unpack, cast, overload

from cowo._admission.limiter import Limiter
from cowo._agents.arguments.defaults import applying, current_defaults, validated_defaults
from cowo._agents.arguments.options import AgentOptions
from cowo._api import reuse
from cowo._api.controls import within_ceiling
from cowo._api.results import announce_result
from cowo._api.running import blocking_call, budgeted_run
from cowo._checks import require_concurrency
from cowo._concurrency.bridges import run_blocking
from cowo._errors import InvalidArgument, combined, fatal_part
from cowo._events import Kind
from cowo._flows.graph import Names, Wiring, require_sound
from cowo._flows.node import Node
from cowo._flows.parallel import require_one_policy
from cowo._flows.scheduler import Scheduler
from cowo._flows.tasks import Task, as_tasks
from cowo._public import public
from cowo._runs import answers
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import enclosing_scope
from cowo._runtime.task_run import TaskRun
from cowo._text import printable
from cowo._usage import Usage
from cowo._views.diagrams import dot, mermaid
from cowo._views.live import showing
from cowo._views.questions import ask_if_attended

log = logging.getLogger("cowo")

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class RunOptions(reuse.ReuseOptions, total=False):
    concurrency: int | None
    budget: int | str | None
    run_id: str | None
    fail_fast: bool


@public
class Dag(Generic[T]):
    """A graph of tasks, made by `cowo.dag()`.

    Its states and results are those of its latest run.
    """

    def __init__(
        self, terminals: list[Task[Any]], several: bool, defaults: Mapping[str, Any]
    ) -> None:
        self._terminals = terminals
        self._several = several
        self._defaults = defaults
        self._scheduler: Scheduler | None = None
        self._concurrency: int | None = None
        self._limiter: Limiter | None = None
        self._running = threading.Lock()
        self.run_id: str | None = None
        require_sound(self.tasks, 0, set())

    @property
    def tasks(self) -> list[Task[Any]]:
        """The tasks, in an order in which they could run. Tasks that `each` has made come last."""
        static = Wiring(self._defaults).ancestry(self._terminals)
        return list(dict.fromkeys([*static, *self._nodes()]))

    @property
    def edges(self) -> list[tuple[Task[Any], Task[Any]]]:
        return [(upstream, task) for upstream, task, _ in self._edges()]

    def mermaid(self) -> str:
        return mermaid(*self._outline())

    def dot(self) -> str:
        return dot(*self._outline())

    @property
    def concurrency(self) -> int:
        """The most turns that run at once. Set it at any time, from any thread; 0 pauses."""
        if self._limiter is None and self._concurrency is not None:
            return self._concurrency
        return int((self._limiter or current_runtime().limiter).limit)

    @concurrency.setter
    def concurrency(self, limit: int) -> None:
        self._concurrency = require_concurrency(limit)
        if limiter := self._limiter:
            limiter.limit = within_ceiling("concurrency", limit)
            current_runtime().announce_concurrency()

    @overload
    def run(self, *, live: bool | None = ..., **options: Unpack[RunOptions]) -> T: ...
    @overload
    def run(
        self, *, return_exceptions: bool, live: bool | None = ..., **options: Unpack[RunOptions]
    ) -> Any: ...
    def run(
        self,
        *,
        return_exceptions: bool = False,
        live: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Run the graph as `arun` does, from code that is not async, even inside a running loop.

        On a terminal it shows the live view, unless `live` is False or COWO_LIVE is "off".
        """
        with showing(live), blocking_call() as own_limit:
            if options.get("concurrency") is None and self._concurrency is None:
                options["concurrency"] = own_limit
            return run_blocking(self.arun(return_exceptions=return_exceptions, **options))

    @overload
    async def arun(self, **options: Unpack[RunOptions]) -> T: ...
    @overload
    async def arun(self, *, return_exceptions: bool, **options: Unpack[RunOptions]) -> Any: ...
    async def arun(
        self,
        *,
        concurrency: int | None = None,
        budget: int | str | None = None,
        run_id: str | None = None,
        return_exceptions: bool = False,
        fail_fast: bool = False,
        **choices: Unpack[reuse.ReuseOptions],
    ) -> Any:
        """Run the graph, and return the terminal's result, or a list for several.

        If a task fails, independent ones finish, and one error carries all failures and results.
        A `run_id` that this project has seen before resumes that run. For `cache`, `outdated` and
        `redo`, see `cowo.run`.
        """
        given = reuse.checked(choices)
        require_one_policy(return_exceptions, fail_fast)
        current_runtime().on_graph_start(self)
        if concurrency is not None:
            require_concurrency(concurrency)
        if not self._running.acquire(blocking=False):
            raise InvalidArgument("this graph is already running; make another with dag()")
        standing = self._concurrency
        try:
            self._concurrency = standing if concurrency is None else concurrency
            return await self._run(run_id, budget, return_exceptions, fail_fast, given)
        finally:
            self._limiter = None
            if concurrency is not None:  # The argument applied to this run alone.
                self._concurrency = standing
            self._running.release()

    @overload
    def __getitem__(self, task: Task[U]) -> TaskRun[U]: ...
    @overload
    def __getitem__(self, task: str) -> TaskRun: ...
    def __getitem__(self, task: Task[Any] | str) -> TaskRun:
        """Return a task's state, result and usage, given the task or its name."""
        if self._scheduler is None:
            raise InvalidArgument("this graph has not run yet")
        nodes = self._scheduler
        return (nodes.by_name[task] if isinstance(task, str) else nodes.nodes[task]).run

    @property
    def states(self) -> dict[str, str]:
        return {task.name: task.state for task in self._task_runs()}

    @property
    def results(self) -> dict[str, Any]:
        return {task.name: task.result for task in self._task_runs() if task.state == "done"}

    @property
    def failures(self) -> dict[str, Exception]:
        return {
            node.run.name: node.run.error
            for node in self._nodes().values()
            # A skipped task, or a failed each(), only repeats another's failure.
            if node.run.error and node.run.state != "skipped" and node.parts is None
        }

    @property
    def usage(self) -> Usage:
        return sum((task.usage for task in self._task_runs()), Usage())

    @property
    def reused(self) -> int:
        """The number of results that were reused from the journal."""
        return sum(task.reused for task in self._task_runs())

    def approve(
        self, gate: Task[Any] | str | None = None, *, value: object = answers.NO_VALUE
    ) -> None:
        """Approve a waiting gate, from any thread. With only one, it need not be named."""
        answers.approve(*self._address(gate), value=value)

    def reject(
        self,
        gate: Task[Any] | str | None = None,
        *,
        feedback: str | None = None,
        to: str | None = None,
    ) -> None:
        """Skip what follows a gate or, with `feedback`, send the work back to its agents."""
        answers.reject(*self._address(gate), feedback=feedback, to=to)

    def __repr__(self) -> str:
        return f"<dag of {len(self.tasks)} tasks>"

    def _repr_svg_(self) -> str:
        """Draw the graph for Jupyter, coloured by the states of its latest run."""
        from cowo._runs.board import TaskRecord
        from cowo._views.drawing import svg

        wiring = Wiring(self._defaults)
        names = Names()
        runs = {task: node.run for task, node in self._nodes().items()}
        ids = {task: run.id for task, run in runs.items()}
        ids = ids or {task: number for number, task in enumerate(self.tasks, 1)}
        records = {}
        for task, id in ids.items():
            upstream = tuple(ids[up] for up in wiring.upstream(task) if up in ids)
            records[id] = TaskRecord(id, names.unique(task.label), task.kind, upstream, None, 0)
            if run := runs.get(task):
                records[id].parent = run.parent_id
                records[id].state = run.state
        return svg(records)

    async def _run(
        self,
        run_id: str | None,
        budget: int | str | None,
        return_exceptions: bool,
        fail_fast: bool,
        choices: dict[str, Any],
    ) -> Any:
        outer = enclosing_scope() or current_runtime()
        self._limiter = Limiter(self._concurrency, parent=outer.limiter)
        async with contextlib.AsyncExitStack() as stack:
            labels = budget is not None and [task.label for task in self._terminals]
            scope = await stack.enter_async_context(
                budgeted_run(run_id, self._limiter, budget, labels)
            )
            await stack.enter_async_context(reuse.reusing(scope.run, choices))
            stack.enter_context(applying(self._defaults))
            self.run_id = scope.run.id
            wiring = Wiring(current_defaults())
            scheduler = Scheduler(wiring, scope, ask_if_attended, fail_fast=fail_fast)
            self._scheduler = scheduler
            await scheduler.run(self._terminals)

            ends = [scheduler.nodes[task] for task in self._terminals]
            failures = self.failures
            fatal = any(map(fatal_part, failures.values()))
            unfinished = any(end.run.error or end.run.state == "cancelled" for end in ends)
            if failures and not return_exceptions:
                error = combined(failures, self.results)
                if fatal or unfinished:
                    raise error
                log.warning("The graph went on with what succeeded: %s", printable(str(error)))
            outcomes = [end.outcome() for end in ends]
            result = outcomes if self._several else outcomes[0]
            announce_result(scope, result)
            return result

    def _nodes(self) -> dict[Task[Any], Node]:
        """Return a copy of the latest run's nodes, since another thread may be adding to them."""
        return self._scheduler.nodes.copy() if self._scheduler else {}

    def _task_runs(self) -> list[TaskRun]:
        return [node.run for node in self._nodes().values()]

    def _outline(self) -> tuple[list[tuple[str, Kind]], list[tuple[int, int, bool]]]:
        position = {task: at for at, task in enumerate(self.tasks)}
        names = Names()
        return (
            [(names.unique(task.label), task.kind) for task in position],
            [(position[tail], position[head], passes) for tail, head, passes in self._edges()],
        )

    def _edges(self) -> Iterable[tuple[Task[Any], Task[Any], bool]]:
        wiring = Wiring(self._defaults)
        nodes = self._nodes()
        for task in self.tasks:
            yield from ((up, task, passes) for up, passes in wiring.upstream(task).items())
            parts = nodes[task].parts if task in nodes else None
            yield from ((part.task, task, True) for part in parts or () if part)

    def _address(self, gate: Task[Any] | str | None) -> tuple[str, str | int | None]:
        if self.run_id is None:
            raise InvalidArgument("this graph has not run yet")
        # This graph's own gates go by number, since another graph in the run may use the same name.
        is_own = isinstance(gate, Task) or gate in self.states
        return self.run_id, self[gate].id if gate and is_own else cast("str | None", gate)


@overload
def dag(terminal: Task[U], /, **defaults: Unpack[AgentOptions]) -> Dag[U]: ...  # type: ignore[overload-overlap]
@overload
def dag(
    *terminals: Task[Any] | Sequence[Task[Any]], **defaults: Unpack[AgentOptions]
) -> Dag[list[Any]]: ...
def dag(*terminals: Any, **defaults: Any) -> Dag[Any]:
    """Make a graph of the terminals and all their ancestors.

    Agent options given here are the tasks' defaults.
    """
    if not terminals:
        raise InvalidArgument("dag() needs the task, or tasks, that the graph ends in")
    for name in defaults.keys() & {"concurrency", "run_id"}:
        raise InvalidArgument(f"{name} goes to the run: dag(...).run({name}=...)")
    tasks = [task for group in terminals for task in as_tasks(group)]
    several = len(terminals) > 1 or not isinstance(terminals[0], Task)
    return Dag(tasks, several, validated_defaults(defaults))
