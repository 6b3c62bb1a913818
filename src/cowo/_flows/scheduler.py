"""Starting each task of a graph the moment its inputs are ready and there is room for it.

A node is a task while its graph runs. `each` and `merge_tree` nodes expand into further nodes,
their parts. A race is a `join="first"`, whose losers are cancelled. A slot is a place in a
concurrency limit.
"""

import asyncio
import math
from collections import deque
from collections.abc import Iterable
from typing import Any, cast

from cowo._admission.limiter import Limiter, Slot
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import InvalidArgument, combined
from cowo._events import Noted
from cowo._flows import expansions, gates
from cowo._flows.agent_nodes import options_of, refuse_early, run_agent, text_for
from cowo._flows.copies import own_copy
from cowo._flows.early_worktrees import try_worktrees
from cowo._flows.graph import Names, Wiring, require_sound
from cowo._flows.node import Input, Node, Skip, inputs_for
from cowo._flows.operations import Operation
from cowo._flows.races import Races
from cowo._flows.ready_queue import ReadyQueue
from cowo._flows.revisions import Revisions
from cowo._flows.step_nodes import run_step
from cowo._flows.tasks import AgentTask, Each, Gate, MergeTree, Step, Task
from cowo._reuse.claims import branch
from cowo._runtime.base import THREADS
from cowo._runtime.scope import Scope, entered


class Scheduler:
    def __init__(self, wiring: Wiring, scope: Scope, ask: gates.Ask, *, fail_fast: bool) -> None:
        self.nodes: dict[Task[Any], Node] = {}
        self.by_name: dict[str, Node] = {}
        self._wiring = wiring
        self._scope = scope
        self._ask = ask
        self._fail_fast = fail_fast
        self._names = Names()
        self._once_keys: set[str] = set()
        self._group = TaskGroup()
        self._agents = ReadyQueue(scope.limiter, self._group, self._execute)
        self._threads = ReadyQueue(Limiter(THREADS), self._group, self._execute)
        self._others = ReadyQueue(Limiter(math.inf), self._group, self._execute)
        self._forkable: list[str] = []
        self._known: set[Task[Any]] = set()
        """The tasks that have a node. A race's loser gets a new node if it is needed again."""
        self._parents: dict[Node, Node] = {}
        self._executing: dict[Node, asyncio.Task[None]] = {}
        self._races = Races(wiring, scope.run, self._drop)
        self._revisions = Revisions(self._perform_again)

    async def run(self, terminals: list[Task[Any]]) -> None:
        tasks = self._wiring.ancestry(terminals)
        self._races.terminals.update(terminals)
        await self._prepare(tasks)
        try:
            async with self._group:
                self._advance(self._start(self._add(tasks)))
        finally:
            for node in self.nodes.values():
                if not node.ended:
                    node.run.move_to("cancelled")
            for conversation in self._forkable:
                self._scope.run.runtime.release_soon(conversation)

    async def _prepare(self, tasks: list[Task[Any]]) -> None:
        await refuse_early(tasks, self._scope)
        if not self._scope.run.resumed:
            await try_worktrees(tasks, self._scope)
        for task in tasks:
            if isinstance(task, Operation):
                await task.refuse_early(self._scope)
        await self._races.prepare(tasks)

    def _add(self, tasks: list[Task[Any]], parent: Node | None = None) -> list[Node]:
        """Make nodes of tasks given in dependency order."""
        require_sound(tasks, len(self.nodes), self._once_keys)
        added = [self._node(task, parent) for task in tasks]
        for node in reversed(added):
            below = max((d.depth for d in node.dependants), default=parent.depth if parent else 0)
            node.depth = below + (not isinstance(node.task, Gate))
        return added

    def _start(self, added: list[Node]) -> list[Node]:
        """Begin the new nodes' races, and return the nodes that wait for no other."""
        for node in reversed(added):
            self._races.begin(node)
        return [node for node in added if not node.waiting_for]

    def _node(self, task: Task[Any], parent: Node | None) -> Node:
        nodes = self.nodes
        name = self._names.unique(task.label)
        upstream = {nodes[up]: passes for up, passes in self._wiring.upstream(task).items()}
        option_dependencies = {
            role: nodes[up] for role, up in self._wiring.option_dependencies(task).items()
        }
        ids = tuple(source.run.id for source in upstream)
        run = self._scope.run.add_task(
            name, task.kind, ids, parent.run if parent else self._scope.task
        )
        node = Node(task, run, upstream, option_dependencies)
        nodes[task] = node
        self.by_name[name] = node
        node.effects = parent.effects if parent else ""
        self._known.add(task)
        if parent:
            self._parents[node] = parent
        self._wait_for(upstream, node)
        # What an each() will build on is not known yet, but it is mostly what feeds it.
        if isinstance(task, Each):
            for source in upstream:
                source.forkable = True
        if context := option_dependencies.get("context"):
            context.forkable = True
        return node

    def _wait_for(self, sources: Iterable[Node], node: Node) -> None:
        for source in sources:
            if not source.ended:
                source.dependants.append(node)
                node.waiting_for += 1

    def _advance(self, unblocked: Iterable[Node]) -> None:
        """Queue or settle nodes that wait for nothing, and those that settling them frees."""
        queue = deque(unblocked)
        while queue and not self._group.cancelled:
            if (node := queue.popleft()).ended:  # The node has lost a race.
                continue
            if (losers := self._races.losers(node)) and (rivals := self._races.reopen(node)):
                queue += self._race_again(node, rivals)
            elif self._settles(node, losers):
                queue += self._freed_by(node)

    def _settles(self, node: Node, losers: list[Node]) -> bool:
        """End the node and return True if it has nothing to run. Otherwise queue it."""
        try:
            self._revisions.apply(node, self._parents.get(node))
        except InvalidArgument as error:
            node.run.fail(error)
            return True
        if node.parts is not None:
            self._collect(node)
            return True
        causes = (loser.run.error for loser in losers if loser.run.error)
        inputs = Skip(next(causes, None)) if losers else inputs_for(node)
        if isinstance(inputs, Skip):
            node.run.error = inputs.cause
            node.run.move_to("skipped")
            return True
        self._enqueue(node, inputs)
        return False

    def _race_again(self, node: Node, rivals: dict[Task[Any], bool]) -> list[Node]:
        added = self._add(self._wiring.ancestry(rivals, known=self._known), self._parents.get(node))
        edges = {self.nodes[task]: passes for task, passes in rivals.items()}
        node.upstream |= edges
        self._wait_for(edges, node)
        return self._start([*added, node])

    def _freed_by(self, node: Node) -> list[Node]:
        for dependant in node.dependants:
            dependant.waiting_for -= 1
            if dependant.task.join == "first" and node.done:
                self._races.notice_success(node, dependant)
        return [dependant for dependant in node.dependants if not dependant.waiting_for]

    def _enqueue(self, node: Node, inputs: list[Input]) -> None:
        task = node.task
        if isinstance(task, AgentTask):
            self._agents.add(node, inputs, options_of(task).get("priority", 0))
        elif isinstance(task, Step) and not task.is_async:
            self._threads.add(node, inputs, task.priority)
        else:
            self._others.add(node, inputs, 0)

    async def _execute(self, node: Node, inputs: list[Input], slot: Slot) -> None:
        if node.ended:  # It lost a race while it was queued.
            return
        unblocked: list[Node] = []
        self._executing[node] = cast("asyncio.Task[None]", asyncio.current_task())
        try:
            with entered(self._scope.inside(node.run)) as scope, branch(node.run.name):
                async with node.run.attempting():
                    try:
                        unblocked = await self._perform(node, inputs, scope, slot)
                    except asyncio.CancelledError as error:
                        raise self._group.stray_cancellation() or error from None
        except Exception:
            if self._fail_fast:
                self._group.cancel()
        finally:
            del self._executing[node]
        self._advance(self._freed_by(node) if node.ended else unblocked)

    def _drop(self, node: Node, reason: str) -> None:
        """Cancel a node that nothing needs. That is no failure."""
        self._scope.run.emit(Noted(self._scope.run.id, node.run.id, node.run.name, reason))
        self._known.discard(node.task)
        if isinstance(node.task, Step) and node.task.once:
            self._once_keys.discard(node.task.once)
        if executing := self._executing.get(node):
            executing.cancel()
        else:
            node.run.move_to("cancelled")
            for queue in (self._agents, self._threads, self._others):
                queue.withdraw(node)

    async def _perform_again(self, node: Node, inputs: list[Input]) -> None:
        with entered(self._scope.inside(node.run)) as scope:
            async with node.run.attempting():
                await self._perform(node, inputs, scope, Slot(self._others.limiter))

    async def _perform(
        self, node: Node, inputs: list[Input], scope: Scope, slot: Slot
    ) -> list[Node]:
        """End the node or, if it expands, return the nodes that can start."""
        inputs = inputs if _only_quotes_inputs(node.task) else own_copy(inputs)
        task = node.task
        ups = [value for _, value in inputs]
        node.inherit_effects(list(node.upstream))
        if task.join == "first":
            await self._races.record_winner(node)
        if task.when and not await slot.release_and_await(task.when(list(ups))):
            node.run.move_to("skipped")
            return []

        match task:
            case AgentTask():
                prompt = await slot.release_and_await(text_for(task.prompt, inputs))
                node.run.succeed(await run_agent(node, prompt, scope, slot, self._forkable))
            case Step():
                with node.tracking_effects(repeated=task.once is None):
                    result = await run_step(task, ups, node.run, scope, slot)
                node.run.succeed(result)
            case Gate():
                gate = gates.GateRun(node, scope, self._ask, self._revisions)
                try:
                    await gate.run(inputs)
                finally:
                    if node in self._races.dropped:
                        gate.withdraw()
            case Operation():
                node.run.move_to("running")
                node.run.succeed(await task.perform(node, inputs, scope))
            case Each():
                ends = await expansions.fan_out(task, ups[0], len(self.nodes))
                return await self._expand(node, ends)
            case MergeTree():
                return await self._expand(node, [expansions.merge_levels(task, inputs)])
        return []

    async def _expand(self, node: Node, ends: list[Task[Any] | None]) -> list[Node]:
        terminals = [task for task in ends if task]
        await self._prepare(self._wiring.ancestry(terminals, known=self._known))
        # Look again, since another expansion may have added some of them meanwhile.
        tasks = self._wiring.ancestry(terminals, known=self._known)
        self._refuse_deadlock(
            node, [*terminals, *(up for t in tasks for up in self._wiring.upstream(t))]
        )
        added = self._add(tasks, node)
        node.parts = [self.nodes[task] if task else None for task in ends]
        node.run.move_to("running")
        self._wait_for({part: None for part in node.parts if part}, node)
        unblocked = self._start(added)
        return unblocked if node.waiting_for else [*unblocked, node]

    def _refuse_deadlock(self, node: Node, needed: list[Task[Any]]) -> None:
        """Raise if the node's expansion needs a task that is itself waiting for the node."""
        pending = {self.nodes[t] for t in needed if t in self._known and not self.nodes[t].ended}
        seen = {node}
        stack = [node]
        while stack and pending:
            if (current := stack.pop()) in pending:
                raise InvalidArgument(
                    f"the graph has a cycle: its tasks need {current.run.name!r}, which needs them"
                )
            fresh = set(current.dependants) - seen
            stack += fresh
            seen |= fresh

    def _collect(self, node: Node) -> None:
        assert node.parts is not None
        parts = [part for part in node.parts if part]
        node.inherit_effects(parts)
        if failures := {part.run.name: part.run.error for part in parts if part.run.error}:
            results = {part.run.name: part.run.result for part in parts if part.done}
            node.run.fail(combined(failures, results))
        elif isinstance(node.task, Each):
            node.run.succeed(node.outcome())
        elif parts[0].done:
            node.run.succeed(parts[0].run.result)
        else:
            node.run.move_to("skipped")


def _only_quotes_inputs(task: Task[Any]) -> bool:
    return isinstance(task, AgentTask) and isinstance(task.prompt, str) and not task.when
