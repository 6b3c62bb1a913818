"""Deciding which upstream task wins a `join="first"`, and cancelling what is then not needed.

The competing tasks are rivals. The winner is recorded in the journal, so that a resumed run picks
the same one.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from cowo._concurrency.bridges import result_of
from cowo._errors import fatal_part
from cowo._flows.graph import Wiring
from cowo._flows.node import Node
from cowo._flows.tasks import AgentTask, Task
from cowo._journal.journal import Journal, Record
from cowo._runtime.run import Run
from cowo._text import digest


@dataclass(slots=True)
class _Race:
    key: str
    rivals: list[Task[Any]]
    recorded: Task[Any] | None = None
    """The winner from before the run was resumed. It runs alone, unless it fails this time."""
    running: dict[Node, None] = field(default_factory=dict)
    """The rivals that have entered and not lost. Once one has won, only that one."""
    put_off: dict[Task[Any], bool] = field(default_factory=dict)
    """The edges from the rivals that the recorded winner has displaced."""
    saved: Future[None] | None = None
    """The pending write of the winner to the journal."""


class Races:
    """The races of one graph. A race ends by removing the losers' edges from the joining task."""

    def __init__(self, wiring: Wiring, run: Run, cancel: Callable[[Node, str], None]) -> None:
        self.terminals: set[Task[Any]] = set()
        self.dropped: set[Node] = set()
        """The nodes that were cancelled because nothing needs them."""
        self._wiring = wiring
        self._run = run
        self._cancel = cancel
        self._races: dict[Task[Any], _Race] = {}
        self._identities: dict[Task[Any], str] = {}

    async def prepare(self, tasks: Sequence[Task[Any]]) -> None:
        """Look up earlier winners, before any of the tasks can start."""
        new = []
        for task in tasks:
            if task.join == "first" and task not in self._races and (rivals := self._rivals(task)):
                content = digest("first", self._identity(task), list(map(self._identity, rivals)))
                key = digest(content, self._run.occurrences.claim(content))
                new.append(self._races.setdefault(task, _Race(key, rivals)))
        if new:
            records = await self._run.journal.call(
                lambda journal: [journal.record(race.key) for race in new]
            )
            for race, record in zip(new, records, strict=True):
                race.recorded = race.rivals[record.answer] if record else None

    def begin(self, node: Node) -> None:
        """Start the node's race, if it has one, once the node has been given its edges."""
        if (race := self._races.get(node.task)) is None or node.ended:
            return
        rivals = set(race.rivals)
        race.running = {source: None for source in node.upstream if source.task in rivals}
        recorded = next((rival for rival in race.running if rival.task is race.recorded), None)
        if recorded:
            race.put_off = {
                source.task: node.upstream[source] for source in race.running if source != recorded
            }
            self._keep_only(recorded, node, race)
        elif done := [source for source in race.running if source.done]:
            self._keep_only(min(done, key=lambda source: source.run.ended_at or 0), node, race)

    def notice_success(self, source: Node, dependant: Node) -> None:
        if (race := self._races.get(dependant.task)) and source in race.running:
            self._keep_only(source, dependant, race)

    def losers(self, node: Node) -> list[Node]:
        """Return the node's rivals if none won. Its upstream tasks must all have ended."""
        race = self._races.get(node.task)
        return [] if not race or any(rival.done for rival in race.running) else list(race.running)

    def reopen(self, node: Node) -> dict[Task[Any], bool]:
        """Return the edges from the rivals that may try now that the recorded winner has lost."""
        race = self._races[node.task]
        if any(fatal_part(rival.run.error) for rival in race.running):
            return {}
        edges = race.put_off
        race.put_off = {}
        race.recorded = None
        return edges

    async def record_winner(self, node: Node) -> None:
        """Wait until the winner of the node's race is in the journal."""
        if (race := self._races.get(node.task)) and race.saved:
            await result_of(race.saved)

    def _rivals(self, task: Task[Any]) -> list[Task[Any]]:
        """Return the upstream tasks that pass `task` a result or, if none does, all of them.

        Its `context` and `worktree` tasks are always needed, so they are never rivals.
        """
        needed = self._wiring.option_dependencies(task).values()
        edges = {up: passes for up, passes in task.upstream.items() if up not in needed}
        return [up for up, passes in edges.items() if passes] or list(edges)

    def _identity(self, task: Task[Any]) -> str:
        """Return a hash of the task that is stable across resumes, however fan-outs are ordered."""
        known = self._identities
        for ancestor in self._wiring.ancestry([task], known=known):
            prompt = ancestor.prompt if isinstance(ancestor, AgentTask) else None
            before = [known[up] for up in self._wiring.upstream(ancestor)]
            known[ancestor] = digest(
                ancestor.heading, prompt if isinstance(prompt, str) else None, before
            )
        return known[task]

    def _keep_only(self, winner: Node, node: Node, race: _Race) -> None:
        losers = [source for source in race.running if source is not winner]
        race.running = {winner: None}
        # Record the winner now, as the joining task may have long to wait for other things.
        record = Record("accepted", race.rivals.index(winner.task))
        race.saved = self._run.journal.queue(Journal.save, race.key, record)
        for loser in losers:
            del node.upstream[loser]
            if not loser.ended:
                loser.dependants.remove(node)
                node.waiting_for -= 1
        self._drop(losers, f"Cancelled: {winner.run.name!r} came first for {node.run.name!r}.")

    def _drop(self, nodes: Iterable[Node], reason: str) -> None:
        stack = list(nodes)
        while stack:
            node = stack.pop()
            if node.ended or node in self.dropped or node.task in self.terminals:
                continue
            if all(other.ended or other in self.dropped for other in node.dependants):
                self.dropped.add(node)
                self._cancel(node, reason)
                stack += [*node.upstream, *filter(None, node.parts or ())]
