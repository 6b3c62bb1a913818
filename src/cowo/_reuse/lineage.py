"""This module reads from a run's recorded events which answers follow from which others."""

from collections import defaultdict
from collections.abc import Iterable

from cowo import _events as events
from cowo._events import encoding
from cowo._journal.journal import Journal

_Node = tuple[int, int]
"""A task, given by the number of the run's start in which it was added, and its id there."""
_SHORTEST_QUOTE = 20


class Lineage:
    """The dependencies between a run's answers.

    An answer follows from the answers upstream in its graph, from the earlier turns of its session,
    and from any answer that its prompt quotes.
    """

    def __init__(self, journal: Journal, turns: Iterable[tuple[str, str]]) -> None:
        """Read the journal, which blocks. `turns` pairs the keys of consecutive session turns."""
        self._next_turns: dict[str, set[str]] = defaultdict(set)
        for earlier, later in turns:
            self._next_turns[earlier].add(later)
        self._dependants: dict[_Node, list[_Node]] = defaultdict(list)
        self._children: dict[_Node, list[_Node]] = defaultdict(list)
        self._parents: dict[_Node, _Node] = {}
        self._keys: dict[_Node, str] = {}
        self._nodes: dict[str, set[_Node]] = defaultdict(set)
        self._prompts: dict[str, str] = {}
        self._answers: dict[str, str] = {}
        sitting = 0
        for _, batch in journal.events():
            for event in encoding.decode("", batch):
                sitting += isinstance(event, events.RunStarted)
                if isinstance(event, events.TaskEvent):
                    self._read(event, (sitting, event.task_id))

    def followers(self, key: str) -> set[str]:
        """Return the keys of all the answers that follow from this one, directly or not."""
        found: set[str] = set()
        visited: set[_Node] = set()
        pending = [key]
        while pending:
            current = pending.pop()
            direct = {*self._downstream(current, visited), *self._next_turns.get(current, ())}
            if len(answer := self._answers.get(current, "").strip()) >= _SHORTEST_QUOTE:
                direct.update(later for later, prompt in self._prompts.items() if answer in prompt)
            pending += direct - found
            found |= direct
        return found - {key}

    def _downstream(self, key: str, visited: set[_Node]) -> set[str]:
        pending: list[_Node] = []
        sources = list(self._nodes.get(key, ()))
        for node in sources:
            pending += self._dependants.get(node, ())
            # The result of a parent task, such as a step, may hold the answers of its agents.
            if node in self._parents:
                sources.append(self._parents[node])
        keys: set[str] = set()
        while pending:
            if (node := pending.pop()) not in visited:
                visited.add(node)
                if self._keys.get(node):
                    keys.add(self._keys[node])
                pending += [*self._dependants.get(node, ()), *self._children.get(node, ())]
        return keys

    def _read(self, event: events.TaskEvent, node: _Node) -> None:
        sitting, _ = node
        match event:
            case events.TaskAdded(upstream=upstream, parent=parent):
                for source in upstream:
                    self._dependants[sitting, source].append(node)
                if parent is not None:
                    self._parents[node] = sitting, parent
                    self._children[sitting, parent].append(node)
            case events.TaskChanged(key=str(key)):
                self._keys[node] = key
                self._nodes[key].add(node)
            case events.TurnStarted(prompt=str(prompt)) if node in self._keys:
                self._prompts.setdefault(self._keys[node], prompt)
            case events.TurnEnded(answer=str(answer)) if node in self._keys:
                self._answers[self._keys[node]] = answer
