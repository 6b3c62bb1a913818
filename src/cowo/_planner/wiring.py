"""Working out a plan's edges, and checking them.

Each node of a plan reads and writes artifacts, which are named JSON values. An edge leads from
every writer of an artifact to every reader of it.
"""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cowo._planner.outline import PlanNode
from cowo._text import did_you_mean

MAX_NODES = 200
MAX_ARTIFACTS = 200


def writers(nodes: Sequence[PlanNode]) -> dict[str, list[str]]:
    """Return the names of the nodes that write each artifact."""
    found = defaultdict(list)
    for node in nodes:
        for artifact in node.writes:
            found[artifact].append(node.name)
    return dict(found)


def edges(nodes: Sequence[PlanNode]) -> list[tuple[str, str, str]]:
    """Return every edge as (writer, artifact, reader)."""
    written = writers(nodes)
    return [
        (writer, artifact, node.name)
        for node in nodes
        for artifact in node.reads
        for writer in written.get(artifact, ())
    ]


def faults(
    nodes: Sequence[PlanNode], results: Sequence[str], max_nodes: int = MAX_NODES
) -> list[str]:
    """Return what is wrong with the plan, in words that tell a model or a person what to mend."""
    artifacts = {*results, *(name for node in nodes for name in (*node.reads, *node.writes))}
    if not nodes:
        return ["there are no nodes"]
    if len(nodes) > max_nodes:
        return [f"there are {len(nodes):,} nodes, and the limit is {max_nodes}"]
    if len(artifacts) > MAX_ARTIFACTS:
        return [f"there are {len(artifacts):,} artifacts, and the limit is {MAX_ARTIFACTS}"]
    duplicates = list(_duplicates(nodes, results))
    # Nodes that share a name could be mistaken for a cycle.
    cycle = () if duplicates else _cycle(nodes)
    return [*duplicates, *_unwritten(nodes, results), *_dead_ends(nodes, results), *cycle]


def _duplicates(nodes: Sequence[PlanNode], results: Sequence[str]) -> Iterator[str]:
    for name in _repeated(node.name for node in nodes):
        yield f"more than one node is named {name!r}"
    for name in _repeated(results):
        yield f"the results list {name!r} more than once"
    for node in nodes:
        for verb, artifacts in (("reads", node.reads), ("writes", node.writes)):
            for name in _repeated(artifacts):
                yield f"the node {node.name!r} {verb} {name!r} more than once"


def _unwritten(nodes: Sequence[PlanNode], results: Sequence[str]) -> Iterator[str]:
    written = writers(nodes)
    users: dict[str, str] = dict.fromkeys(results, "the results list")
    users |= {name: f"the node {node.name!r} reads" for node in nodes for name in node.reads}
    for name, user in users.items():
        if name not in written:
            hint = did_you_mean(name, written, cutoff=0.75)
            yield f"{user} {name!r}, which no node writes{hint}"


def _dead_ends(nodes: Sequence[PlanNode], results: Sequence[str]) -> Iterator[str]:
    if not results:
        yield "the results list no artifact"
    used = {*results, *(name for node in nodes for name in node.reads)}
    for node in nodes:
        if not node.writes:
            yield f"the node {node.name!r} is a dead end: it writes no artifact"
    for name in writers(nodes):
        if name not in used:
            yield f"the artifact {name!r} is a dead end: no node reads it, and it is not a result"


def _cycle(nodes: Sequence[PlanNode]) -> Iterator[str]:
    written = writers(nodes)
    needs = {f"[{artifact}]": names for artifact, names in written.items()}
    needs |= {node.name: [f"[{artifact}]" for artifact in node.reads] for node in nodes}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield (
            f"there is a cycle: {' → '.join(error.args[1])}; "
            "a revised artifact needs a name of its own"
        )


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]
