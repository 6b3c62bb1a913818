"""The git operations, checks and repairs that carry out a merge queue's decisions.

A change's author is the agent that wrote it. The tip is the last commit that passed the check. A
wave is the changes that one start of the run added to the queue.

Each merge, check and request for a repair is recorded. A resumed run starts from where the branch
was before its first merge, and so reaches the same commits without doing any of that again.
"""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cowo import _git as git
from cowo._agents.arguments.options import Options
from cowo._agents.worktrees.run_worktrees import Site, worktrees_of
from cowo._concurrency.sync_calls import in_thread
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import CowoError, FatalError, GitError, InvalidArgument
from cowo._events import Marked, Noted, WorkSaved
from cowo._flows.landing_checks import Checker
from cowo._flows.landing_repairs import Change, Repairer, commit_once
from cowo._flows.merge_queue import Candidate, Failure, MergeQueue, Problem
from cowo._flows.parallel import parallel
from cowo._journal.journal import Journal, Record
from cowo._masking import masked
from cowo._runtime.scope import Scope
from cowo._text import digest

TAKEN_OFF = "It was taken off the branch by hand, and stays off."
_RESTARTS = 5


@dataclass(frozen=True, slots=True)
class Settings:
    into: str
    check: Callable[..., Any] | None
    repairs: int
    cwd: Path | None
    squash: bool = False
    screen: Callable[[Change], Awaitable[None]] | None = None
    """A hook that sees each version first, and may trim its `latest` or set its `objection`."""
    message: Callable[[Change], str] | None = None
    """A function that gives a squashed commit's message, in place of the agent's own."""


class _BranchMoved(Exception):
    pass


class LandingWork:
    def __init__(
        self, settings: Settings, changes: list[git.Changes[Any]], options: Options, scope: Scope
    ) -> None:
        """Queue the changes and find the commit to build on. This blocks on git."""
        runtime = scope.run.runtime
        self.stopped_by: CowoError | None = None
        """The error that kept a repair from being made, such as the end of the budget."""
        self._settings = settings
        self._scope = scope
        self._shared = worktrees_of(scope.run)
        changed = [change for change in changes if change.changed]
        sites = self._shared.sites_of(changed or changes, options, settings.cwd)
        sites = sites or [Site(options, git.Worktree())]
        self._repo, _ = self._shared.pool.locate(sites[0].options.cwd)
        if changes and self._repo.root != changes[0].repo:
            raise InvalidArgument(
                f"cwd must be inside {changes[0].repo}, the repository that the changes belong to"
            )
        check = None if runtime.rehearsal else settings.check
        self._checker = Checker(check, sites, settings.into, scope) if check else None
        rehearsed = runtime.rehearsed_branches if runtime.rehearsal else None
        self._target = git.Target(self._repo, settings.into, rehearsed)
        self._target.require_movable()
        self._caller = self._shared.new_caller(scope, settings.into)
        self._blamed_earlier: set[Candidate[Change]] = set()

        self._candidates: dict[str, Candidate[Change]] = {}
        for change in changed:
            author = None if runtime.rehearsal else self._shared.authors.get(change.commit)
            candidate = Candidate(Change(change, change, author), settings.repairs if author else 0)
            self._candidates.setdefault(change.commit, candidate)
        self._heed_user()
        bases = [change.base for change in changes] or [self._repo.head()]
        self._line = git.StraightLine(self._target, bases) if settings.squash else None
        self._start, self._replaceable = self._starting_point(bases)
        self._tip = self._start
        self._repairer = Repairer(self._repo, settings.into, scope, self._combine, settings.squash)

    @property
    def flaky(self) -> list[str]:
        return sorted(self._checker.flaky) if self._checker else []

    async def run(self) -> tuple[str | None, list[Candidate[Change]]]:
        """Land every change that can be landed.

        Returns the commit that was reached, if the branch exists, and what became of each change.
        """
        candidates = list(self._candidates.values())
        waves = await self._waves()
        await self._screen([candidate for wave in waves for candidate in wave])
        for _ in range(_RESTARTS):
            with contextlib.suppress(_BranchMoved):
                commit = await self._run_queue(waves)
                self._mark(candidates)
                return commit, candidates
            moved_to = await in_thread(self._target.tip, join=True)
            self._tip = moved_to or self._tip
            await in_thread(self._heed_user, join=True)
            waves = await self._waves()
            self._note(f"{self._target.name} has moved, so the queue goes on from {self._tip:.12}")
            for candidate in candidates:
                candidate.landed = False
        raise GitError(
            f"{self._target.name!r} keeps moving. Resume when nothing else writes to it."
        )

    async def merge(self, tip: str, candidate: Candidate[Change]) -> str | Problem:
        with git.file_errors(f"merge into {self._target.name}"):
            return await in_thread(self._merge, tip, candidate, join=True)

    async def check(
        self, commit: str, batch: Sequence[Candidate[Change]], *, to_blame: bool
    ) -> Failure[Change] | None:
        if self._checker is None:
            return None
        changes = [candidate.change.latest for candidate in batch]
        failed = await self._checker.failure(commit, self._tip, changes, to_blame=to_blame)
        if failed is None:
            return None
        if to_blame and failed.is_from_earlier_start:
            self._blamed_earlier.add(batch[-1])
        elif to_blame:
            self._blamed_earlier.discard(batch[-1])
        return Failure(failed.complaint, [batch[at] for at in failed.suspects if at < len(batch)])

    async def advance(self, commit: str) -> None:
        self._tip = commit
        with self._scope.run.reuse.watcher.running_code():
            await in_thread(self._move, commit, False, join=True)

    async def repair(
        self, tip: str, candidates: Sequence[Candidate[Change]]
    ) -> list[Candidate[Change]]:
        repaired: list[Candidate[Change]] = []

        async def send_back(candidate: Candidate[Change]) -> None:
            try:
                if await self._repairer.repair(tip, candidate):
                    repaired.append(candidate)
            except CowoError as error:
                kind = type(error).__name__
                candidate.change.setback = f"Its repair failed. {kind}: {error.message}"
                if isinstance(error, FatalError | GitError):  # What is finished still lands.
                    self.stopped_by = self.stopped_by or error

        async with TaskGroup() as group:
            for candidate in candidates:
                group.start(send_back(candidate))
        await self._screen(repaired)
        return repaired

    def _heed_user(self) -> None:
        """Learn what the user has done to the branch so far."""
        self._moves_by_user = self._target.moves_by_user()
        self._taken_off = {step.change for step in self._target.taken_off()}

    def _starting_point(self, bases: list[str]) -> tuple[str, set[str]]:
        """Return the commit to build on, and an earlier start's commits that may be replaced."""
        target = self._target
        settled = self._shared.callers - {self._caller}
        if self._line:
            steps = target.replaceable(self._caller.run, settled)
            return target.start_before(steps), {step.commit for step in steps}
        steps = target.since_first_merge(self._caller, bases)
        is_outdated = target.abandoned(steps, self._caller, self._candidates, settled)
        start = steps[0].parents[0] if steps else target.tip() or self._repo.head()
        return start, {step.commit for step in steps if is_outdated}

    async def _waves(self) -> list[list[Candidate[Change]]]:
        """Group the changes into waves.

        Changes that are new on a resume go last, so that earlier commits stay the same.
        """
        wanted = dict(self._candidates)
        for commit in wanted.keys() & self._taken_off:
            wanted.pop(commit).change.setback = TAKEN_OFF
        journal = self._scope.run.journal
        key = digest("land waves", self._caller.call)
        record = await journal.call(Journal.record, key)
        earlier = record.answer if record else []
        waves = [[commit for commit in wave if commit in wanted] for wave in earlier]
        known = {commit for wave in waves for commit in wave}
        waves = list(filter(None, [*waves, [commit for commit in wanted if commit not in known]]))
        await journal.call(Journal.save, key, Record("accepted", waves))
        return [[wanted[commit] for commit in wave] for wave in waves]

    async def _screen(self, candidates: list[Candidate[Change]]) -> None:
        if screen := self._settings.screen:
            await parallel([screen(candidate.change) for candidate in candidates], fail_fast=True)

    async def _run_queue(self, waves: list[list[Candidate[Change]]]) -> str | None:
        queue = MergeQueue(self, self._tip)
        for wave in waves:
            await queue.run(wave)
        # What failed before a resume may have failed through no fault of its own.
        retried = [
            candidate
            for candidate in self._candidates.values()
            if candidate in self._blamed_earlier and not candidate.landed
        ]
        if self._checker and retried:
            self._checker.distrust_earlier_failures()
            for candidate in retried:
                candidate.repairs_left = 0
            await queue.run(retried)
        return await self._finish(queue.tip)

    async def _finish(self, tip: str) -> str | None:
        exists = await in_thread(self._target.tip, join=True)
        if not exists and not self._candidates:
            return None
        if self._checker and (not exists or (self._line and self._candidates)):
            await self._checker.require_sound(tip)
        start = self._start
        is_idle = self._line and tip == start and not self._replaceable
        if exists and is_idle:
            # With nothing to land, a branch that is behind HEAD stays where it is.
            start = exists
            tip = exists
        else:
            await in_thread(self._move, tip, True, join=True)
        run = self._scope.run
        if self._line and not run.runtime.rehearsal:
            with git.file_errors("remove the branches that have landed"):
                await in_thread(self._tidy_branches, join=True)
        assert self._scope.task
        task = self._scope.task.id, self._scope.task.name
        run.emit(WorkSaved(run.id, *task, str(self._repo.root), start, tip, self._target.name))
        return tip

    def _move(self, commit: str, is_last: bool) -> None:
        with git.file_errors(f"move {self._target.name}"), self._repo.lock():
            if (now := self._target.tip()) == commit:
                return
            # A commit that the user has amended still looks like ours, and a dropped one is gone.
            if self._target.moves_by_user() != self._moves_by_user:
                raise _BranchMoved
            if now and (beyond := self._target.steps(now, [commit])):
                own = [step for step in beyond if step.caller == self._caller]
                if self._repo.git.is_ancestor(commit, now) and not (is_last and own):
                    return  # An earlier start of the run got further, or others have built on it.
                if any(step not in own and step.commit not in self._replaceable for step in beyond):
                    raise _BranchMoved
            self._target.move(commit, now)

    def _merge(self, tip: str, candidate: Candidate[Change]) -> str | Problem:
        change = candidate.change
        latest = change.latest
        repo = self._repo
        if self._line and change.first.commit in self._line.holds(tip):
            return tip
        if not self._line and repo.git.is_ancestor(latest.commit, tip):
            return tip
        if change.markers is None:
            own = change.unmarked or latest.commit
            change.markers = git.files_with_markers(
                repo.git, latest.commit, latest.base, own, candidate.conflicted
            )
        tree, conflicts = self._combine(tip, latest)
        if conflicts or change.markers or change.objection:
            return Problem(conflicts, change.markers, change.objection)
        if not self._line:
            message = self._target.message(str(latest.branch), change.first.commit, self._caller)
            return commit_once(repo, self._scope, tree, [tip, latest.commit], message)
        if tree == repo.git.tree(tip):
            return tip
        describe = self._settings.message
        text = (
            masked(describe(change)) if describe else repo.git.describe(change.first.commit, "%B")
        )
        message = self._caller.signed(text, change.first.commit)
        commit = commit_once(repo, self._scope, tree, [tip], message)
        self._line.extend(tip, commit, [change.first, latest])
        return commit

    def _combine(self, tip: str, changes: git.Changes[Any]) -> tuple[str, list[str]]:
        if self._line:
            return self._line.apply(tip, changes)
        return git.merge_trees(self._repo, tip, changes.commit)

    def _tidy_branches(self) -> None:
        """Leave only the last version of each rejected change on a branch of its own."""
        journal = self._scope.run.journal
        rejected = [
            candidate.change.latest
            for candidate in self._candidates.values()
            if not candidate.landed
        ]
        wanted = {version.branch for version in rejected}
        done = []
        for change in (candidate.change for candidate in self._candidates.values()):
            # An earlier start may have needed more repairs than this one, and left the last.
            key = digest("land repair branches", change.first.commit)
            record = journal.wait_for(Journal.record, key)
            repairs = record.answer if record else {}
            repairs |= {fix.branch: fix.commit for fix in change.repairs if fix.changed}
            if change.repairs:
                journal.wait_for(Journal.save, key, Record("accepted", repairs))
            done += [
                dataclasses.replace(change.first, branch=branch, commit=commit, kept=None)
                for branch, commit in repairs.items()
            ]
            done += [change.first, *change.repairs]
        git.retire_branches(
            self._repo, [version for version in done if version.branch not in wanted]
        )
        git.restore_branches(self._repo, rejected)

    def _mark(self, candidates: list[Candidate[Change]]) -> None:
        """Tag each author's task. One agent may have written several of the changes."""
        outcomes: dict[str | None, list[bool]] = defaultdict(list)
        for candidate in candidates:
            versions = candidate.change.first, *candidate.change.repairs
            for label in {version.label for version in versions}:
                outcomes[label].append(candidate.landed)
        run = self._scope.run
        for label, landed in outcomes.items():
            some = f"{sum(landed)} of {len(landed)} landed" if any(landed) else "rejected"
            if label:
                run.emit(
                    Marked(run.id, label, None, "landed" if all(landed) else some, all(landed))
                )

    def _note(self, text: str) -> None:
        task = self._scope.task
        assert task
        self._scope.run.emit(Noted(self._scope.run.id, task.id, task.name, text))
