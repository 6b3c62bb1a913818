"""Revising work that a gate has sent back to the agents that made it, its authors.

A gate is a task that waits for a person's approval, and a node is a task while its graph runs.

A revision is a copy of a node with the new result. It takes the original's place for the gate and
for all that comes after the gate. Other tasks keep the original, so that results do not depend on
timing. A task after the gate refuses any result that was made from the original.
"""

import functools
import graphlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from cowo._agents.follow_ups import follow_up
from cowo._errors import InvalidArgument
from cowo._flows.node import Input, Node, Skip, inputs_for
from cowo._flows.parallel import parallel
from cowo._flows.tasks import SKIPPED, AgentTask, Each, Gate, Step, Task
from cowo._runtime.scope import Scope

# This text is hashed into journal keys, so changing it would outdate recorded revisions.
_SENT_BACK = "A reviewer sent your work back:\n{}\n\nRevise it, and answer again in full."

_Versions = Mapping[Task[Any], frozenset[Node]]
"""The versions of each task's work that gates have approved."""


class Revisions:
    def __init__(self, perform: Callable[[Node, list[Input]], Awaitable[None]]) -> None:
        self._perform = perform
        self._approved: dict[Task[Any], _Versions] = {}
        """The approved versions that apply to each task that comes after an approval."""
        self._revised: dict[tuple[Node, Node, str], Node] = {}
        """The revisions by gate, author and feedback, kept in case a failed round is repeated."""

    def apply(self, node: Node, parent: Node | None) -> None:
        """Give a node whose upstream tasks have ended the versions that were approved before it."""
        if not self._approved:
            return
        before = filter(None, [*node.upstream, *(node.parts or ()), parent])
        if versions := _united(self._approved.get(up.task, {}) for up in before):
            self._approved[node.task] = versions
            _substitute(node, {up.task: _approved_version(up, versions) for up in _used(node)})
            if self._revised:
                self._refuse_old_versions(node, versions)

    def approve(self, gate: Node) -> None:
        seen = {node.task: frozenset([node]) for node in self._sources_of(gate)}
        self._approved[gate.task] = {**self._approved.get(gate.task, {}), **seen}

    def authors_of(self, gate: Node) -> list[Node]:
        """Return the agents whose results reach a gate, directly or through fan-outs and steps."""
        agents = [node for node in self._sources_of(gate) if isinstance(node.task, AgentTask)]
        return sorted((node for node in agents if node.done), key=lambda node: node.run.id)

    async def revise(self, gate: Node, feedback: str, to: str | None, scope: Scope) -> None:
        """Have the agents act on the feedback, and repeat the steps between them and the gate."""
        gate.run.move_to("running")
        authors = [author for author in self.authors_of(gate) if to in (None, author.run.name)]
        if not authors:  # The graph has been edited since the feedback was given.
            raise InvalidArgument("the agent that the feedback was for no longer reaches the gate")

        async def revised(author: Node) -> Node:
            asked = (gate, author, feedback)
            if asked not in self._revised:
                self._revised[asked] = await _revised(author, feedback)
            return self._revised[asked]

        answers = await parallel([functools.partial(revised, author) for author in authors])
        new = {node.task: node for node in answers}
        sources = self._sources_of(gate)
        for node in graphlib.TopologicalSorter(sources).static_order():
            changed = {up.task: new[up.task] for up in sources[node] if up.task in new}
            if changed and node is not gate:
                new[node.task] = await self._repeated(node, changed, scope)
        _substitute(gate, new)
        gate.inherit_effects(list(gate.upstream))

    def _refuse_old_versions(self, node: Node, versions: _Versions) -> None:
        """Raise if work that was sent back reaches `node` by way of other tasks' results."""
        for up, passes in node.upstream.items():
            if self._approved.get(up.task) is versions:
                continue
            if up.task not in versions:
                _require_current(up, versions)
            elif passes and isinstance(up.task, Gate) and not up.task.schema:
                for passed_on in _used(up):
                    _approved_version(passed_on, versions)

    def _sources_of(self, gate: Node) -> dict[Node, list[Node]]:
        """Return the nodes from a gate back to its agents, each with the nodes that feed it."""
        sources: dict[Node, list[Node]] = {}
        stack = [gate]
        while stack:
            if (node := stack.pop()) in sources:
                continue
            inputs = [source for source, passes in node.upstream.items() if passes]
            if node is gate:
                sources[node] = inputs
            elif isinstance(node.task, Step) and node.task.once is None and node.done:
                # A step that an earlier gate guards must not run on work which that gate never saw.
                guards = self._approved.get(node.task, {}).keys()
                sources[node] = [
                    up
                    for up in inputs
                    if not guards or guards <= self._approved.get(up.task, {}).keys()
                ]
            else:
                sources[node] = [part for part in node.parts or () if part]
            stack += sources[node]
        return sources

    async def _repeated(self, node: Node, new: dict[Task[Any], Node], scope: Scope) -> Node:
        copy = replace(node, run=replace(node.run), dependants=[], _digest=None)
        _substitute(copy, new)
        if copy.parts is not None:
            copy.inherit_effects([part for part in copy.parts if part])
            results = [part.outcome() if part else SKIPPED for part in copy.parts]
            copy.run.result = results if isinstance(copy.task, Each) else results[0]
            return copy
        copy.run = scope.run.add_task(f"{node.run.name} (again)", "step", parent=scope.task)
        if isinstance(inputs := inputs_for(copy), Skip):
            copy.run.move_to("skipped")
        else:
            await self._perform(copy, inputs)
        return copy


async def _revised(author: Node, feedback: str) -> Node:
    assert author.snapshot
    prompt = _SENT_BACK.format(feedback)
    name = f"{author.run.name} (revised)"
    result, snapshot = await follow_up(author.snapshot, author.run.result, prompt, name=name)
    copy = replace(author, run=replace(author.run, result=result), snapshot=snapshot, _digest=None)
    copy.inherit_effects([], own=snapshot.history_hash)
    return copy


def _used(node: Node) -> list[Node]:
    inputs = [up for up, passes in node.upstream.items() if passes]
    return [*inputs, *node.option_dependencies.values()]


def _require_current(source: Node, versions: _Versions) -> None:
    """Raise if `source` was made from a version of some work other than the approved one."""
    seen = {source}
    stack = [source]
    while stack:
        if not (node := stack.pop()).done:
            continue
        if node.task not in versions:
            new = {*_used(node), *filter(None, node.parts or ())} - seen
            stack += new
            seen |= new
        elif node not in versions[node.task]:
            raise InvalidArgument(
                f"{source.run.name!r} was made from a version of {node.run.name!r} that a gate "
                "sent back; put it after that gate, or give the gate its result"
            )


def _substitute(node: Node, new: Mapping[Task[Any], Node]) -> None:
    node.upstream = {new.get(up.task, up): passes for up, passes in node.upstream.items()}
    built_on = node.option_dependencies
    node.option_dependencies = {role: new.get(up.task, up) for role, up in built_on.items()}
    if node.parts is not None:
        node.parts = [part and new.get(part.task, part) for part in node.parts]


def _united(maps: Iterable[_Versions]) -> _Versions:
    distinct = list({id(versions): versions for versions in maps if versions}.values())
    if len(distinct) == 1:
        return distinct[0]
    united: dict[Task[Any], frozenset[Node]] = {}
    for versions in distinct:
        for task, nodes in versions.items():
            united[task] = united.get(task, nodes) | nodes
    return united


def _approved_version(source: Node, versions: _Versions) -> Node:
    version, *others = versions.get(source.task, [source])
    if others:
        raise InvalidArgument(
            f"its gates approved different versions of {source.run.name!r}, since one of them sent "
            "the work back; put one gate after the other"
        )
    return version
