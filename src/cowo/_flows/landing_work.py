"""What a merge queue does to git, with the check and with the authors.

Each merge, verdict and request for a repair is recorded. A resumed run starts from where the branch
was before its first merge, and so reaches the same commits without doing any of that again.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cowo import _git as git
from cowo._agents.checking import complaint_of, in_a_worktree
from cowo._agents.context import Snapshot
from cowo._agents.follow_ups import follow_up
from cowo._agents.judging import takes_folder
from cowo._agents.options import Options
from cowo._agents.run_worktrees import Site, off_loop, spec_in, worktrees_of
from cowo._concurrency.task_group import TaskGroup
from cowo._errors import BrokenBase, CowoError, FatalError, GitError, InvalidArgument
from cowo._events import Noted, WorkSaved
from cowo._flows.merge_queue import Entry, MergeQueue, Problem
from cowo._journal.journal import Journal, Record
from cowo._reuse.captured import fingerprint_of
from cowo._runtime.scope import Scope
from cowo._text import digest

_RESTARTS = 5
_FILES_NAMED = 50


@dataclass(frozen=True, slots=True)
class Settings:
    into: str
    check: Callable[..., Any] | None
    repairs: int
    cwd: Path | None


@dataclass
class Change:
    first: git.Changes[Any]
    latest: git.Changes[Any]
    author: Snapshot | None
    unmarked: str | None = None
    """Its last version before `latest` that had no conflict markers."""
    markers: list[str] | None = None
    """The files of `latest` that have some. None until that has been looked into."""
    setback: str | None = None
    """Why its repair came to nothing."""


class _BranchMoved(Exception):
    pass


class LandingWork:
    def __init__(
        self, settings: Settings, changes: list[git.Changes[Any]], options: Options, scope: Scope
    ) -> None:
        """Waits for git."""
        run, runtime = scope.run, scope.run.runtime
        self._scope, self._shared = scope, worktrees_of(run)
        self._check = None if runtime.rehearsal else settings.check
        changed = [it for it in changes if it.changed] or changes
        self._sites = self._shared.sites_of(changed, options, settings.cwd)
        self._sites = self._sites or [Site(options, git.Worktree())]
        self._repo, _ = self._shared.pool.locate(self._sites[0].options.cwd)
        if changes and self._repo.root != changes[0].repo:
            raise InvalidArgument(f"cwd is not in {changes[0].repo}, which the changes are to")
        fingerprint = fingerprint_of(self._check, run.reuse.facts.digest)
        self._check_key = digest(fingerprint, sorted(map(self._shared.key_of, self._sites)))
        rehearsed = runtime.rehearsed_branches if runtime.rehearsal else None
        self._target = git.Target(self._repo, settings.into, rehearsed)
        self._target.require_movable()
        self._caller = self._shared.new_caller(scope, settings.into)
        self._has_passed = False

        self._entries: dict[str, Entry[Change]] = {}
        for it in changes:
            if it.changed:
                author = None if runtime.rehearsal else self._shared.authors.get(it.commit)
                entry = Entry(Change(it, it, author), settings.repairs if author else 0)
                self._entries.setdefault(it.commit, entry)
        bases = [it.base for it in changes] or [self._repo.head()]
        steps = self._target.since_first_merge(self._caller, bases)
        others = self._shared.callers - {self._caller}
        is_outdated = self._target.abandoned(steps, self._caller, self._entries, others)
        self._replaceable = {step.commit for step in steps} if is_outdated else set()
        self._start = steps[0].parents[0] if steps else self._target.tip() or self._repo.head()
        self._tip = self._start

    async def run(self) -> tuple[str | None, list[Entry[Change]]]:
        """The commit that it has reached, if the branch exists, and what became of each change."""
        waves = await self._waves()
        for _ in range(_RESTARTS):
            queue = MergeQueue(self, self._tip)
            with contextlib.suppress(_BranchMoved):
                for wave in waves:
                    await queue.run(wave)
                return await self._finish(queue), list(self._entries.values())
            moved_to = await off_loop(self._target.tip)
            self._tip, self._has_passed = moved_to or self._tip, False
            self._note(f"{self._target.name} has moved, so the queue goes on from {self._tip:.12}")
            for entry in self._entries.values():
                entry.landed = False
        raise GitError(
            f"{self._target.name!r} keeps moving. Resume when nothing else writes to it."
        )

    async def merge(self, tip: str, entry: Entry[Change]) -> str | Problem:
        with git.file_errors(f"merge into {self._target.name}"):
            return await off_loop(self._merge, tip, entry)

    async def check(self, commit: str, entries: Sequence[Entry[Change]]) -> str | None:
        if self._check is None:
            return None
        journal = self._scope.run.journal
        key = digest("land check", self._check_key, await off_loop(self._repo.git.tree, commit))
        record = await journal.call(Journal.record, key)
        if record is None:
            complaint = await self._run_check(commit, entries)
            # Until something has passed, the base or the machine may be at fault.
            if complaint and not self._has_passed:
                await self._require_sound_base()
            await journal.call(Journal.save, key, record := Record("accepted", complaint))
        return None if record.answer is None else str(record.answer)

    async def advance(self, commit: str) -> None:
        self._tip = commit
        with self._scope.run.reuse.watcher.running_code():
            await off_loop(self._move, commit, False)

    async def repair(self, tip: str, entries: Sequence[Entry[Change]]) -> list[Entry[Change]]:
        repaired: list[Entry[Change]] = []
        fatal: list[CowoError] = []

        async def send_back(entry: Entry[Change]) -> None:
            try:
                if await self._repair(tip, entry):
                    repaired.append(entry)
            except (FatalError, GitError) as error:
                fatal.append(error)  # The other repairs are being paid for, so they go on.
            except CowoError as error:
                entry.change.setback = f"Its repair failed. {type(error).__name__}: {error.message}"

        async with TaskGroup() as group:
            for entry in entries:
                group.start(send_back(entry))
        if fatal:
            raise fatal[0]
        return repaired

    async def _waves(self) -> list[list[Entry[Change]]]:
        """Changes that a resume adds come after the rest, whose repairs then stay valid."""
        journal, key = self._scope.run.journal, digest("land waves", self._caller.call)
        record = await journal.call(Journal.record, key)
        waves = [
            [it for it in wave if it in self._entries] for wave in (record.answer if record else ())
        ]
        known = {commit for wave in waves for commit in wave}
        waves = list(filter(None, [*waves, [it for it in self._entries if it not in known]]))
        await journal.call(Journal.save, key, Record("accepted", waves))
        return [[self._entries[commit] for commit in wave] for wave in waves]

    async def _finish(self, queue: MergeQueue[Change]) -> str | None:
        if not await off_loop(self._target.tip):
            if not self._entries:
                return None
            if self._check and not self._has_passed:
                await self._require_sound_base()
        await off_loop(self._move, queue.tip, True)
        run, task = self._scope.run, self._scope.task
        assert task
        work = str(self._repo.root), self._start, queue.tip, self._target.name
        run.emit(WorkSaved(run.id, task.id, task.name, *work))
        return queue.tip

    def _move(self, commit: str, is_last: bool) -> None:
        with git.file_errors(f"move {self._target.name}"), self._repo.lock():
            if (now := self._target.tip()) == commit:
                return
            if now and (beyond := self._target.steps(now, [commit])):
                own = [step for step in beyond if step.caller == self._caller]
                if self._repo.git.is_ancestor(commit, now) and not (is_last and own):
                    return  # An earlier start of the run got further, or others have built on it.
                if any(it not in own and it.commit not in self._replaceable for it in beyond):
                    raise _BranchMoved
            self._target.move(commit, now)

    def _merge(self, tip: str, entry: Entry[Change]) -> str | Problem:
        change, repo = entry.change, self._repo
        latest = change.latest
        if repo.git.is_ancestor(latest.commit, tip):
            return tip
        if change.markers is None:
            own = change.unmarked or latest.commit
            change.markers = git.files_with_markers(
                repo.git, latest.commit, latest.base, own, entry.conflicted
            )
        tree, conflicts = git.merge_trees(repo, tip, latest.commit)
        if conflicts or change.markers:
            return Problem(conflicts, change.markers)
        message = self._target.message(str(latest.branch), change.first.commit, self._caller)
        return self._commit_once(tree, [tip, latest.commit], message)

    def _commit_once(self, tree: str, parents: list[str], message: str) -> str:
        """Made again, it would have another date, and so would outdate all that rests on it."""
        journal, key = self._scope.run.journal, digest("land commit", parents, message)
        record = journal.wait_for(Journal.record, key)
        if record and (commit := self._repo.git.find(record.answer)):
            return commit
        commit = self._repo.commit(tree, parents, message)
        journal.wait_for(Journal.save, key, Record("accepted", commit))
        return commit

    async def _require_sound_base(self) -> None:
        if (complaint := await self._run_check(self._tip, [])) is not None:
            raise BrokenBase(
                f"the check already fails on the base of {self._target.name!r} ({self._tip:.12}), "
                f"without these changes. Mend the base or the check, and resume.\n{complaint}"
            )

    async def _run_check(self, commit: str, entries: Sequence[Entry[Change]]) -> str | None:
        assert self._check
        what = f"with {len(entries)} more of the changes" if entries else "the base"
        self._note(f"Checking {commit:.12}, {what}")
        changes = [entry.change.latest for entry in entries]
        for options, recipe in self._sites:
            async with self._shared.borrowed(options.cwd, recipe, commit) as prepared:
                arguments = [changes, prepared.cwd] if takes_folder(self._check) else [prepared.cwd]
                spec = spec_in(prepared, options.thread_spec())
                with in_a_worktree(self._check):
                    if complaint := await complaint_of(self._check, arguments, spec, self._scope):
                        return complaint
        self._has_passed = True
        return None

    async def _repair(self, tip: str, entry: Entry[Change]) -> bool:
        change = entry.change
        assert change.author
        with git.file_errors("prepare a repair"):
            start, prompt = await off_loop(self._brief, tip, entry)
        name = f"repair {str(change.first.branch).rpartition('/')[2]}"
        latest, change.author = await follow_up(change.author, start, prompt, name=name)
        if not latest.changed:
            change.setback = f"Its author withdrew it: {latest.value}"
            return False
        change.latest, change.markers = latest, None
        return True

    def _brief(self, tip: str, entry: Entry[Change]) -> tuple[git.Changes[None], str]:
        """The change merged with `tip`, conflict markers and all, and what to tell its author."""
        change, repo, into = entry.change, self._repo, self._target.name
        latest, problem = change.latest, entry.problem
        assert problem
        if not change.markers:
            change.unmarked = latest.commit
        tree, conflicts = git.merge_trees(repo, tip, latest.commit)
        entry.conflicted.update(conflicts)
        files = sorted({*conflicts, *(change.markers or ())})
        parents = [tip, *filter(None, [change.unmarked])]
        message = (
            f"Bring {latest.branch} up to date with {into}\n\nIt was at {latest.commit}.\n\n"
            f"{git.WORK_TRAILER}: {self._scope.run.id}"
        )
        # One with conflicts is on no branch for long, so git may collect it before a resume.
        commit = (repo.repeatable_commit if files else self._commit_once)(tree, parents, message)
        place = None, repo.root, tip, commit, latest.branch, None, git.recipe_of(latest)
        start = git.Conflicted(*place, parents) if files else git.Changes(*place)

        # A check's words may differ from run to run, and a new prompt would be paid for again.
        journal, key = self._scope.run.journal, digest("land repair", commit, entry.repairs_left)
        if not (record := journal.wait_for(Journal.record, key)):
            record = Record("accepted", _repair_prompt(into, files, problem.complaint, parents))
            journal.wait_for(Journal.save, key, record)
        return start, record.answer

    def _note(self, text: str) -> None:
        run, task = self._scope.run, self._scope.task
        assert task
        run.emit(Noted(run.id, task.id, task.name, text))


def reason_for(entry: Entry[Change]) -> str:
    """Why it was rejected."""
    change, problem = entry.change, entry.problem or Problem()
    parts = [
        problem.conflicts and f"It conflicts in {_listed(problem.conflicts)}.",
        problem.markers and f"It leaves conflict markers in {_listed(problem.markers)}.",
        problem.complaint and f"The check fails with it:\n{problem.complaint}",
        change.setback,
        change.latest is not change.first and f"Its last repair is on {change.latest.branch}.",
        not change.author and "Its author is not an agent of this run, so it was not sent back.",
    ]
    return "\n".join(part for part in parts if part and isinstance(part, str))


def _repair_prompt(into: str, files: list[str], complaint: str | None, sides: list[str]) -> str:
    parts = [
        f"Resolve the conflicts with {into}" if files else f"Make the change pass on {into}",
        f"Your change could not land on the branch {into}. Your folder now has that branch "
        f"({sides[0]:.12}) merged with your change ({sides[-1]:.12}).",
    ]
    if files:
        parts.append(
            f"These files conflict: {_listed(files)}. Edit them to keep the intent of both sides, "
            "and leave no conflict markers. One that has none, such as a binary or deleted file, "
            "holds one side only."
        )
    if complaint:
        parts.append(f"The check passes on {into}, and fails with your change:\n{complaint}")
    return "\n\n".join([*parts, "Keep what the others changed. Do not commit. Then answer again."])


def _listed(files: Sequence[str]) -> str:
    more = f" and {len(files) - _FILES_NAMED} more" if len(files) > _FILES_NAMED else ""
    return ", ".join(files[:_FILES_NAMED]) + more
