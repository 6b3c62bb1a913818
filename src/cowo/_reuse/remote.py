"""This module tracks the state of a fleet worker's folder, on which that worker's answers depend.

A *state* is a digest of the commit and of all that differs from it. A *step* leads from one state
to the next, and is known to be the work of an agent's turn. An answer holds while the folder is in
a state that the run's own steps lead to. An *opaque* command may write files that it does not name.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cowo._backend import FolderQuestion, Json, Observed, ThreadSpec
from cowo._journal.facts import Facts
from cowo._journal.projects import project_root
from cowo._reuse.folder import GIT_STATE, FolderScanner, Found, absolute
from cowo._reuse.repository import ABSENT
from cowo._reuse.shell import Reach, is_within, paths_in, reach_of, script_of

_TURNS_REMEMBERED = 10_000


@dataclass
class TurnTrace:
    """The changes to the folder during one turn. The times are by the worker's clock."""

    state: str
    """The state in which the turn found the folder."""
    began: float
    ended: float | None = None
    steps: list[list[str]] = field(default_factory=list)
    """The states before and after each change that the turn made."""
    disturbed: bool = False
    """True if a change of unknown cause was made during the turn."""
    may_have_written: bool = False
    """True if any change may be the turn's work."""


class WatchedTurn:
    """The files that a running turn may be writing. `observe` is called on the worker's loop."""

    def __init__(self, trace: TurnTrace, *, can_write: bool) -> None:
        self.trace = trace
        self._can_write = can_write
        self._reaches: list[Reach] = []
        self._expected: list[Reach] = []

    def observe(self, seen: Observed) -> None:
        if seen.kind == "command":
            self._expected = []
            self._reaches.append(reach_of(script_of(seen.subject), seen.cwd))
        elif seen.kind == "call":  # Codex reports a command only once it has run for a while.
            self._expected = [Reach(paths_in(seen.subject, seen.cwd), is_opaque=True)]
        elif seen.kind == "edit":
            self._reaches.append(Reach(targets=frozenset([seen.subject])))
        elif seen.kind in ("tool", "subagent", "unknown"):
            self._reaches.append(Reach(is_opaque=True))

    def names(self, path: str) -> bool:
        return any(
            (reach.is_opaque and path in reach.paths)
            or any(is_within(path, target) for target in reach.targets)
            for reach in self._writing()
        )

    def is_opaque(self) -> bool:
        return any(reach.is_opaque for reach in self._writing())

    def moves_git(self) -> bool:
        return any(reach.moves_git for reach in self._writing())

    def _writing(self) -> list[Reach]:
        return [*self._reaches, *self._expected] if self._can_write else []


class WorkerFolder:
    """A project's folder on the worker. Every method blocks, and is thread-safe."""

    def __init__(self, root: Path, cowos_folders: list[Path]) -> None:
        self._folder = FolderScanner(root, cowos_folders)
        self._lock = threading.Lock()
        self._state = ""
        self._running: dict[str, WatchedTurn] = {}
        self._traces: dict[str, TurnTrace] = {}

    def begin(self, turn_id: str, can_write: bool) -> WatchedTurn:
        asked_at = time.time()
        with self._lock:
            self._catch_up(asked_at)
            trace = TurnTrace(self._state, asked_at)
            self._traces[turn_id] = trace
            if len(self._traces) > _TURNS_REMEMBERED:
                del self._traces[next(iter(self._traces))]
            turn = WatchedTurn(trace, can_write=can_write)
            self._running[turn_id] = turn
            return turn

    def end(self, turn_id: str) -> None:
        asked_at = time.time()
        with self._lock:
            self._catch_up(asked_at)
            self._running.pop(turn_id).trace.ended = asked_at

    def report(self, turn_ids: Iterable[str], since: float) -> Json:
        """Return the state, these turns' traces, and when ignored files changed after `since`."""
        with self._lock:
            now = time.time()
            self._catch_up(now)
            traces = {id: asdict(self._traces[id]) for id in turn_ids if id in self._traces}
            times = self._folder.times_of_ignored(since)
            return {"state": self._state, "traces": traces, "ignored_at": times, "at": now}

    def _catch_up(self, moment: float) -> None:
        if (self._folder.scanned_at or 0) >= moment:  # Another turn has scanned meanwhile.
            return
        found = [
            change
            for change in self._folder.scan()
            if not change.ignored or change.path == GIT_STATE
        ]
        before = self._state
        self._state = self._folder.state
        if before == self._state:
            return
        turns = list(self._running.values())
        makers = [self._makers_of(change, turns) for change in found]
        for turn in turns:
            is_maker = any(turn in file_makers for file_makers in makers)
            turn.trace.disturbed |= not all(makers)
            turn.trace.may_have_written |= is_maker or (turn.is_opaque() and not all(makers))
            if is_maker and all(makers):
                turn.trace.steps.append([before, self._state])

    def _makers_of(self, found: Found, turns: list[WatchedTurn]) -> list[WatchedTurn]:
        path = absolute(str(self._folder.root), found.path)
        namers = [turn for turn in turns if turn.names(path) or (found.by_git and turn.moves_git())]
        return namers or [turn for turn in turns if found.before == ABSENT and turn.is_opaque()]


class WorkerFolders:
    """The folders of all the projects that a worker's turns work in."""

    def __init__(self, cowos_folders: list[Path]) -> None:
        self._cowos_folders = cowos_folders
        self._folders: dict[Path, WorkerFolder] = {}

    def of(self, cwd: str) -> WorkerFolder:
        """Return the folder of the project that `cwd` lies in. This method blocks."""
        root = project_root(Path(cwd))
        return self._folders.setdefault(root, WorkerFolder(root, self._cowos_folders))


class RunsTraces:
    """The traces of all of a run's turns, on the caller's side. No method blocks."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._traces: dict[str, Json] = facts.of("fleet turn")
        """The traces by turn id. A trace is empty until a worker has reported on its turn."""
        began = (trace["began"] for trace in self._traces.values() if trace)
        self._since = min(began, default=time.time())

    def note(self, turn_id: str, trace: Json) -> None:
        if trace or turn_id not in self._traces:
            self._traces[turn_id] = trace
            self._facts.put("fleet turn", {turn_id: trace})

    def keep(self, turn_ids: Sequence[str], report: Json) -> None:
        """Let the answer of these turns depend on the reported state from now on."""
        self.note(
            f"kept {turn_ids[-1]}", asdict(TurnTrace(report["state"], report["at"], report["at"]))
        )

    def question(self, spec: ThreadSpec) -> FolderQuestion:
        """Return the request for a worker's report, which lists the turns with no known end."""
        unended = (id for id, trace in self._traces.copy().items() if not trace.get("ended"))
        return FolderQuestion(spec, tuple(unended), self._since)

    def may_have_written(self, turn_ids: Iterable[str]) -> bool:
        traces = (self._traces.get(id) for id in turn_ids)
        # A turn whose end is not known may have done anything.
        return any(trace and (trace["may_have_written"] or not trace["ended"]) for trace in traces)

    def still_holds(self, turn_ids: Sequence[str], report: Json) -> bool:
        """Return True if the answer of these turns holds on the worker that sent `report`."""
        known = self._traces | report["traces"]
        traces = {id: TurnTrace(**trace) for id, trace in known.items() if trace}
        if (kept := f"kept {turn_ids[-1]}") in traces:
            turn_ids = [kept]
        if not (own := [traces[id] for id in turn_ids if id in traces]):
            return True  # No worker has begun any of these turns.
        if any(trace.disturbed for trace in own):
            return False
        for at in report["ignored_at"]:
            during = (trace.began <= at <= (trace.ended or at) for trace in traces.values())
            if at > own[0].began and not any(during):
                return False

        steps = defaultdict(list)
        for before, after in (step for trace in traces.values() for step in trace.steps):
            steps[before].append(after)
        left_in = [own[0].state, *(after for trace in own for _, after in trace.steps)][-1]
        reached = [left_in]
        for state in reached:
            reached += steps.pop(state, ())
        return report["state"] in reached
