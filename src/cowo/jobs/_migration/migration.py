"""This module keeps the books of a migration: what to do next, and what has come of it.

A *place* is a file, or several that must change together. A *look* is a search for the places that
still need the change, and a *round* works on the places that one look found. To *land* a change is
to check it and put it on the migration's branch. A place that stays unfinished is *left*. A
*rehearsal* is a trial run that calls no model.
"""

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Self

from cowo import _git as git
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import Options
from cowo._agents.calls import as_task
from cowo._agents.worktrees.run_worktrees import Site, worktrees_of
from cowo._agents.worktrees.worktree_commands import Base, run_on
from cowo._api.results import mark, set_result
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import CowoError, InvalidArgument, fatal_part
from cowo._flows.command_nodes import command
from cowo._flows.landing_checks import Checker
from cowo._flows.landing_repairs import Change, reason_for
from cowo._flows.landing_work import LandingWork, Settings
from cowo._flows.merge_queue import Candidate
from cowo._flows.parallel import parallel
from cowo._journal.journal import Journal, Record
from cowo._runtime.scope import Scope, current_scope
from cowo._text import digest, first_few
from cowo.jobs._migration.branch import MigrationBranch
from cowo.jobs._migration.finding import places_printed, read_review
from cowo.jobs._migration.outcome import MigrationOutcome, MigrationPlan, PlaceOutcome
from cowo.jobs._migration.pieces import Pieces, require_unquoted_files
from cowo.jobs._migration.places import Place, PlaceReport, in_groups, in_stages
from cowo.jobs._migration.progress import MigrationProgress, Standing

Finder = Callable[[str | None], Awaitable[list[Place]]]
"""A function that has an agent list the places.

Its argument is None at first, and later the id of the git tree that the migration has reached.
"""

_MOST_ROUNDS = 5
_REPAIRS = 2
_FILES_LISTED = 200
_UNREVIEWED = "The review did not finish here. Resume it, and pass its new report with --continue."


@dataclasses.dataclass(kw_only=True)
class Migration:
    """One migration, used as `async with`. The arguments are the options of `cowo migrate`.

    Entering it refuses a branch with other work, and a check that fails. Leaving it sets
    `outcome`, and makes that the run's result. A *round* does the places that a look has found.
    """

    change: str
    check: str
    find: str | None = None
    quick_check: str | None = None
    review: Path | None = None
    into: str = "migrated"
    builds_on_branch: bool = False
    network: bool = False
    worktree: git.Worktree = dataclasses.field(default_factory=git.Worktree)
    """The worktree settings for agents. Inside `async with`, they start from all landed work."""
    outcome: MigrationOutcome | MigrationPlan | None = dataclasses.field(default=None, init=False)
    findings: list[Place] = dataclasses.field(default_factory=list, init=False)
    """The places of the review, if there is one."""

    def __post_init__(self) -> None:
        if not self.change.strip() and not self.review:
            raise InvalidArgument("say what to change, or give a review's findings with --from")
        if self.find and self.review:
            raise InvalidArgument("--find and --from both name the places; give one of them")
        require_unquoted_files(self.quick_check or "")
        self._tests = command(self.check, network=self.network)
        self._progress = MigrationProgress()
        self._flaky: set[str] = set()
        self._notes: list[str] = []
        self._lost_tests: set[str] = set()
        self._unreviewed: list[str] = []
        self._fixed_earlier: list[str] = []
        self._stopped_by: CowoError | None = None
        self._rounds = 0
        self._has_landed = False

    async def __aenter__(self) -> Self:
        self._scope = await current_scope()
        self._is_rehearsal = bool(self._scope.run.runtime.rehearsal)
        await in_thread(self._open, join=True)
        try:
            if not self._is_rehearsal:
                await as_task("check the base", self._check_base, "step")
        except BaseException:
            await tidy_up(self._branch.close)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await tidy_up(self._branch.close)
        if self._rounds and not self.outcome and not self._is_rehearsal:
            cause = error or self._stopped_by
            stopped = cause and (str(cause).partition("\n")[0] or "it was interrupted")
            places = self._progress.outcomes()
            if self._unreviewed:
                places.append(PlaceOutcome(self._unreviewed, "left", _UNREVIEWED))
            self.outcome = MigrationOutcome(
                self.into,
                places,
                flaky=sorted(self._flaky | self._pieces.flaky),
                scratch=sorted(self._pieces.scratch),
                notes=self._notes,
                stopped=stopped or None,
                lost_tests=sorted(self._lost_tests),
            )
        if self.outcome:
            set_result(self.outcome)
        if self._stopped_by and not error:
            raise self._stopped_by.for_agent(None)

    @property
    def is_unfinished(self) -> bool:
        return isinstance(self.outcome, MigrationOutcome) and not self.outcome.is_done

    def changed_files(self) -> list[str]:
        """Return the files that have changed so far, cut short if there are very many."""
        return first_few(sorted({*self._progress.changed, *self._fixed_earlier}), _FILES_LISTED)

    def tries_at(self, place: Place) -> int:
        """Return the number of agents that have worked on the place so far."""
        return max(self._progress.tries[file] for file in place.files)

    async def next_round(self, finder: Finder) -> list[Place]:
        """Look for the places that still need the change, and return those to work on now."""
        is_first = not self._rounds
        if not (is_first or self.find or self._has_landed):
            return []
        found = await self._look(finder, is_first)
        self._progress.note_found(found, is_exact=bool(self.find))
        # The first round's places stay the same on a resume, so that their agents are reused.
        taken_off = await in_thread(
            lambda: self._branch.files_taken_off(self._goal_line, by_this_run_too=not is_first),
            join=True,
        )
        self._progress.keep_off(taken_off)
        places = [
            place
            for place in found
            if self._progress.is_worth_a_try(place)
            and (self._has_landed or not self.tries_at(place))
        ]
        if is_first and places:
            await self._pieces.try_quick_check(places[0].files, self._branch.tip)
        self._rounds += 1
        # What an earlier run fixed may be half done, so it too has to be looked at again.
        self._has_landed = is_first and bool(self._fixed_earlier)
        return places if self._rounds <= _MOST_ROUNDS else []

    async def stop_at_plan(self, places: Sequence[Place]) -> bool:
        """Make the plan the `outcome` and return True, unless the run has already shown it."""
        journal = self._scope.run.journal
        key = digest("migration plan", self.change, places)
        was_shown = await journal.call(Journal.record, key)
        if was_shown or self._rounds > 1:
            return False
        groups = [group for stage in in_stages(places) for group in self._grouped(stage)]
        self.outcome = MigrationPlan(groups, self._scope.run.id)
        await journal.call(Journal.save, key, Record("accepted"))
        return True

    def groups(self, stage: Sequence[Place]) -> list[list[Place]]:
        """Return one group of places for each agent, without those that need unfinished work."""
        ready = []
        for place in stage:
            earlier = [file for file in place.after if file not in place.files]
            if missing := self._progress.unfinished(earlier):
                fault = f"It depends on {', '.join(missing)}, where the change is unfinished."
                self._progress.note(place.files, Standing(fault))
            else:
                ready.append(place)
        return self._grouped(ready)

    async def land(
        self, groups: Sequence[list[Place]], results: Sequence[git.Changes[PlaceReport] | Exception]
    ) -> None:
        """Land the agents' work. `results` has each group's changes, or its agent's error."""
        finished = []
        for group, result in zip(groups, results, strict=True):
            if isinstance(result, Exception):
                self._note_failure(group, result)
            else:
                finished.append((group, result))
        cuts = await parallel(in_thread(self._cut, *pair, join=True) for pair in finished)
        changes: list[git.Changes[PlaceReport]] = []
        for (_, result), (parts, untouched) in zip(finished, cuts, strict=True):
            changes += parts
            if parts and result.value.notes.strip():
                self._notes.append(f"{result.label}: {result.value.notes}")
            faults = [self._note_untouched(place, result.value) for place in untouched]
            if not parts and result.label:
                mark(result.label, "left" if any(faults) else "not needed", ok=not any(faults))
        await as_task(f"land on {self.into}", lambda scope: self._land(changes, scope), "land")

    def _open(self) -> None:
        run = self._scope.run
        options = Options.resolve(current_defaults(), run.runtime.env)
        self._site = Site(options, self.worktree)
        branch = MigrationBranch(self.into, options.cwd, run)
        self._branch = branch
        if not self.builds_on_branch:
            branch.refuse_others_work()
        self._first_base = branch.first_base(self.review, self.worktree)
        self._sizes = branch.sizes(self._first_base)
        if self.review:
            self.findings, self._unreviewed = read_review(self.review, branch, self._sizes)
        # By this line in its commits, a later run knows the work that was done for the same goal.
        self._goal_line = f"Cowo-Change: {digest(self.change, self.findings)[:12]}"
        self._fixed_earlier = branch.files_done(self._goal_line) if self.review else []
        quick = self.quick_check if not self._is_rehearsal else None
        quick_line = command(quick, network=self.network).command_line if quick else None
        self._pieces = Pieces(branch, self._site, quick_line)
        self.worktree = dataclasses.replace(self.worktree, start=branch.start_ref)
        branch.advance(branch.tip)

    async def _check_base(self, scope: Scope) -> None:
        assert scope.task
        scope.task.move_to("running")
        checker = await in_thread(Checker, self._tests, [self._site], self.into, scope, join=True)
        await checker.require_sound(self._branch.tip)
        self._flaky |= checker.flaky

    async def _look(self, finder: Finder, is_first: bool) -> list[Place]:
        commit = self._branch.tip
        if line := self.find:
            # A resume first finds what the run began with, so that each agent gets the same files.
            for revision in dict.fromkeys([self._first_base, commit] if is_first else [commit]):
                search = functools.partial(self._run_find, line, revision)
                if found := await as_task("find", search, "step"):
                    return found
            return []
        if is_first and self.review:
            untried = [
                place for place in self.findings if place.files[0] not in self._fixed_earlier
            ]
            if untried or not self.findings:
                return untried
        elif is_first:
            return await finder(None)
        found = await finder(await in_thread(self._branch.repo.git.tree, commit, join=True))
        for place in found:  # An agent that tries again needs the review's own words too.
            findings = [
                finding.task for finding in self.findings if finding.files[0] in place.files
            ]
            place.task = "\n\n".join(filter(None, [*findings, place.task])) or None
        return found

    async def _run_find(self, line: str, commit: str, scope: Scope) -> list[Place]:
        assert scope.task
        scope.task.move_to("running")
        if self._is_rehearsal and self.worktree.setup:  # --find may need the set-up to have run.
            return []
        finder = command(line, network=self.network).command_line
        outcome = await run_on(finder, commit, Base(self._site, commit), scope)
        files = await in_thread(self._branch.sizes, commit, join=True)
        return places_printed(outcome, files, self._branch.prefix)

    def _grouped(self, places: Sequence[Place]) -> list[list[Place]]:
        """Group the places for agents.

        A place gets its own agent if it comes from a review, whose findings have little in common,
        or if it has been tried before and so needs an agent's full attention.
        """
        alone = [place for place in places if self.review or self.tries_at(place)]
        others = [place for place in places if not (self.review or self.tries_at(place))]
        return [[place] for place in alone] + in_groups(others, self._sizes)

    def _cut(
        self, group: list[Place], work: git.Changes[PlaceReport]
    ) -> tuple[list[git.Changes[PlaceReport]], list[Place]]:
        parts, untouched = self._pieces.cut(group, work)
        authors = worktrees_of(self._scope.run).authors
        for part in parts:
            authors[part.commit] = authors[work.commit]
        if work.changed and work not in parts:
            git.retire_branches(self._branch.repo, [work])
        return parts, untouched

    async def _land(self, changes: list[git.Changes[Any]], scope: Scope) -> None:
        assert scope.task
        scope.task.move_to("running")
        settings = Settings(
            self.into,
            self._tests,
            _REPAIRS,
            cwd=None,
            squash=True,
            screen=self._pieces.screen,
            message=self._message,
        )
        work = await in_thread(LandingWork, settings, changes, self._site.options, scope, join=True)
        commit, candidates = await work.run()
        self._flaky.update(work.flaky)
        self._stopped_by = self._stopped_by or work.stopped_by
        await in_thread(self._note_landing, commit, candidates, join=True)

    def _message(self, change: Change) -> str:
        return f"{self._pieces.message(change, self.change)}\n\n{self._goal_line}"

    def _note_failure(self, group: list[Place], error: Exception) -> None:
        if not isinstance(error, CowoError):
            raise error
        self._stopped_by = self._stopped_by or fatal_part(error)
        notes = getattr(error, "__notes__", ())
        fault = "\n".join([f"Its agent failed. {type(error).__name__}: {error.message}", *notes])
        for place in group:
            self._progress.note(place.files, Standing(fault, is_final=True))

    def _note_untouched(self, place: Place, report: PlaceReport) -> str | None:
        """Record a place that its agent did not change, and return why it is left, if it is."""
        entries = report.on(place.files)
        remark = " ".join(entry.summary for entry in entries) or report.notes
        outcomes = {entry.outcome for entry in entries}
        fault: str | None = f"Its agent changed nothing. {remark}".strip()
        if outcomes == {"not needed"}:
            disputed = f"--find still names it. Its agent saw no need to change it: {remark}"
            fault = disputed if self.find else None
        elif "gave up" in outcomes:
            fault = f"Its agent gave up: {remark}"
        self._progress.note(place.files, Standing(fault, remark))
        return fault

    def _note_landing(self, commit: str | None, candidates: list[Candidate[Change]]) -> None:
        if commit and any(candidate.landed for candidate in candidates):
            self._branch.advance(commit)
        self._progress.changed.update(self._branch.files_changed())
        for candidate in candidates:
            piece = self._pieces.of(candidate.change)
            latest = candidate.change.latest
            edited = self._branch.local(latest.files)
            others = [file for file in edited if file not in piece.files]
            if candidate.landed:
                self._has_landed = True
                self._progress.changed.update(edited)
                self._lost_tests.update(piece.lost_tests or ())
            for place in piece.places:
                entries = latest.value.on(place.files)
                standing = Standing(None, " ".join(entry.summary for entry in entries))
                if not candidate.landed:
                    standing.fault = f"Its change is on {latest.branch}.\n{reason_for(candidate)}"
                    standing.is_final = True
                elif any(entry.outcome == "gave up" for entry in entries):
                    standing.fault = f"Its agent gave up on a part: {standing.remark}"
                    standing.is_half_made = True
                standing.other_files = others if candidate.landed else []
                self._progress.note(place.files, standing, has_landed=candidate.landed)
