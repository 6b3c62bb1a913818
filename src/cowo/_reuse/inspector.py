"""This module gathers the evidence about files for `decide`, and repeats the commands it asks for.

An answer's *basis* is the record of what its agent saw and did. The *watcher* logs who changed
which file. A *survey* finds the changes in a folder that the watcher does not list, such as one
that git ignores. A *sitting* is one start of a run.
"""

import dataclasses
import math
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from cowo._backend import Json
from cowo._concurrency.sync_calls import in_thread
from cowo._concurrency.workers import BEFORE_A_SLOT
from cowo._folders import is_checkout
from cowo._reuse.basis import Basis
from cowo._reuse.change_log import FileChange, Viewpoint
from cowo._reuse.commands import RecordedCommand, Runner, repeat
from cowo._reuse.decision import Decision, Evidence, FileEvidence, decide
from cowo._reuse.folder import GIT_STATE, absolute
from cowo._reuse.ignored_writes import wrote_ignored_data
from cowo._reuse.shell import is_within
from cowo._reuse.unedited import UneditedCopy
from cowo._reuse.watcher import Watcher
from cowo._text import digest


class Inquiry(NamedTuple):
    """A recorded answer, and the circumstances in which it is asked for again."""

    key: str
    basis: Basis
    moment: float
    """The time up to which every change must be found."""
    runner: Runner | None
    """The function that repeats the agent's commands, or None if they cannot be repeated."""
    instructions: Collection[str] = ()
    """The paths at which the agent's AGENTS.md files are looked for."""
    beside: float = math.inf
    """The time from which other agents count as siblings, whose edits outdate nothing."""
    has_check: bool = False
    is_early: bool = False
    """True if the program has yet to make the call, and so may still set files up for it."""


class Inspection(NamedTuple):
    """The decision about a recorded answer, with what its caller needs to act on it."""

    decision: Decision
    acted: bool
    confirmed_at: float | None = None
    """The time at which the answer was judged, or None if no file had changed."""
    needs_check: bool = False
    """True if files have changed, and no agent of the run has edited any since the answer."""
    workers_report: Json | None = None
    """The state of the worker's folder, if the answer came from a fleet."""


class Inspector:
    def __init__(self, watcher: Watcher, folder_for_copies: Path, run_identity: str) -> None:
        self._run_identity = run_identity
        self._watcher = watcher
        self._folder_for_copies = folder_for_copies
        self._copies: dict[str, UneditedCopy] = {}

    async def inspect(self, inquiry: Inquiry, evidence: Evidence) -> Inspection:
        """Add the changes to the agent's files to `evidence`, and return the decision."""
        watcher = self._watcher
        basis = inquiry.basis
        await watcher.catch_up(basis.root, inquiry.moment, lambda: _named_files_only(inquiry))
        looked_at = time.time()
        if basis.commands or basis.images or not basis.complete:
            files, versions = await in_thread(self._file_evidence, inquiry, lane=BEFORE_A_SLOT)
        else:
            files, versions = self._logged_evidence(inquiry, set(), {})
        with watcher.lock:
            acted = basis.may_have_acted(inquiry.key, watcher.log) or bool(files.in_doubt)
            is_lost = inquiry.key in watcher.unchecked and not watcher.log.changes_by(inquiry.key)
            by_agents = files.changed and watcher.log.changed_by_run(basis.root, basis.began, True)
        # The process that ran the agent may have died before it could look at ignored files.
        if not acted and (files.changed or evidence.flaw) and basis.may_have_acted_unseen:
            acted = await in_thread(wrote_ignored_data, watcher, inquiry.key, basis)
        lost = "it was killed before what it wrote was recorded" if is_lost else ""
        evidence = dataclasses.replace(
            evidence, acted=acted, flaw=evidence.flaw or lost, files=files
        )

        decision = decide(evidence)
        if decision.action == "repeat commands" and inquiry.runner:
            differing = await self._differing(decision.commands, files, versions, inquiry.runner)
            files = dataclasses.replace(files, differing=differing)
            decision = decide(dataclasses.replace(evidence, files=files))
        changed_files = files.changed - {absolute(basis.root, GIT_STATE)}
        needs_check = bool(changed_files) and not by_agents
        return Inspection(decision, acted, looked_at if files.changed else None, needs_check)

    async def only_agents_edited(self, inquiry: Inquiry, inputs: list[str]) -> bool:
        """Return True if the run's agents, and nobody else, changed these files or folders."""
        key, basis, *_ = inquiry
        log = self._watcher.log

        def touches_inputs(paths: set[str]) -> bool:
            changed = (absolute(basis.root, path) for path in paths)
            return any(is_within(path, given) for path in changed for given in inputs)

        await self._watcher.catch_up(basis.root, inquiry.moment)
        view = Viewpoint(key, basis.root, basis.began, basis.until, beside=inquiry.beside)
        with self._watcher.lock:
            by_others = log.disturbed(view) | log.changed_by_run(basis.root, basis.began, False)
            by_agents = log.changed_by_run(basis.root, basis.began, True)
        return touches_inputs(by_agents) and not touches_inputs(by_others)

    def close(self) -> None:
        """Remove the temporary copies of the project. This method blocks."""
        for copy in self._copies.values():
            copy.remove()

    def _file_evidence(self, inquiry: Inquiry) -> tuple[FileEvidence, dict[str, str]]:
        """Gather the evidence for an agent that ran commands. This method blocks."""
        watcher = self._watcher
        basis = inquiry.basis
        folder = watcher.folder(basis.root)
        paths = basis.paths()
        named = {*paths, *map(os.path.realpath, paths)}
        sees_ignored = not basis.only_files and (
            not basis.complete
            or any(
                reach.sees_ignored or (reach.searches and GIT_STATE not in folder.known)
                for reach in basis.reaches()
            )
        )
        surveyed = {
            top: watcher.survey(basis.root, top, inquiry.moment)
            for top in folder.unlisted(() if basis.only_files else named, sees_ignored=sees_ignored)
        }
        files, versions = self._logged_evidence(inquiry, named, surveyed)
        indirect = {path for path in paths if files.changed and not folder.watches_file(path)}
        return dataclasses.replace(files, indirect=indirect), versions

    def _logged_evidence(
        self, inquiry: Inquiry, named: set[str], surveyed: dict[str, list[FileChange]]
    ) -> tuple[FileEvidence, dict[str, str]]:
        """Return the evidence, and the file versions that would undo the run's own changes."""
        key, basis, *_ = inquiry
        root = basis.root
        watcher = self._watcher
        log = watcher.log
        folder = watcher.folder(root)
        named_here = set(map(folder.relative, named))
        view = Viewpoint(key, root, basis.began, basis.until, named_here, inquiry.beside)
        with watcher.lock:
            edited = log.edits_of(key)
            rests_on = {*named_here, *edited, *map(folder.relative, inquiry.instructions)}
            disturbed = log.disturbed(view)
            if inquiry.is_early:
                disturbed -= log.changed_in(watcher.sitting, root)
            # Files outside the project are watched for whichever agent has named them.
            changed = {
                path
                for path in disturbed
                if path in rests_on
                or not (path[0] == "/" or watcher.is_incidental(absolute(root, path)))
            }
            since = log.judged_since(view)
            unlisted = [
                change
                for top, changes in surveyed.items()
                for change in changes
                if change.at > since
                and not log.is_expected(view, change, is_named=top in named)
                and not (inquiry.is_early and change.sitting == watcher.sitting)
            ]
            if not (changed or unlisted):
                return FileEvidence(basis), {}
            in_doubt = {
                change.path
                for change in (*log.changes_by(key), *unlisted)
                if change.sitting is None and key in change.suspects and change.at > since
            }
            own = (log.changed_by_run(root, basis.began) | disturbed) - changed
            # The copy in which edits are undone only links to ignored folders, and so could hide a
            # change in one.
            can_undo = not unlisted and folder.named.isdisjoint(changed)
            versions = log.versions_at(root, own - {GIT_STATE}, basis.began) if can_undo else {}
        changed.update(change.path for change in unlisted)

        def in_root(paths: set[str]) -> set[str]:
            return {absolute(root, path) for path in paths}

        evidence = FileEvidence(
            basis,
            changed=in_root(changed),
            own=in_root(own),
            edited=in_root(edited),
            in_doubt=in_root(in_doubt & changed),
            named=named,
            instructions=inquiry.instructions,
        )
        return evidence, versions

    async def _differing(
        self,
        commands: Sequence[RecordedCommand],
        files: FileEvidence,
        versions: dict[str, str],
        runner: Runner,
    ) -> list[RecordedCommand]:
        """Return the commands whose results differ even with the run's own edits undone."""
        root = files.basis.root
        differing = await _differing_in(root, commands, runner)
        own = {path for path in files.own if is_within(path, root)}
        may_be_own = differing and all(command.reach(root).sees(own) for command in differing)
        if not (may_be_own and versions and await in_thread(is_checkout, Path(root))):
            return differing
        path = self._folder_for_copies / digest(self._run_identity, root)
        copy = self._copies.setdefault(root, UneditedCopy(self._watcher.folder(root), path))
        async with copy.holding(versions) as place:
            return await _differing_in(place, differing, runner) if place else differing


async def _differing_in(
    root: str, commands: Sequence[RecordedCommand], runner: Runner
) -> list[RecordedCommand]:
    results = await repeat(commands, root, runner)
    pairs = zip(commands, results, strict=True)
    return [command for command, result in pairs if not command.gave(result, root)]


def _named_files_only(inquiry: Inquiry) -> set[str] | None:
    """Return the files that the answer depends on, or None unless it named them all."""
    basis = inquiry.basis
    if inquiry.has_check or basis.may_have_written or not basis.complete:
        return None
    is_known = all(reach.only_reads and not reach.searches for reach in basis.reaches())
    return {*basis.paths(), *inquiry.instructions} if is_known else None
