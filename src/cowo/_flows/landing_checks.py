"""Running a merge queue's check, and telling a real failure from a flaky test.

The base is the commit that changes are merged onto. A site is a folder, with its worktree set-up,
in which the check runs. Each result is recorded in the journal, so that a resumed queue takes the
same course without running the check.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import Any

from cowo import _git as git
from cowo._agents.checking import CommandBase, announce, complaint_of, in_a_worktree, sendable
from cowo._agents.judging import takes_folder
from cowo._agents.worktrees.run_worktrees import Site, spec_in, worktrees_of
from cowo._agents.worktrees.worktree_commands import Base, checked_against, run_on
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import BrokenBase
from cowo._events import Noted
from cowo._journal.journal import Journal, Record
from cowo._reuse.captured import fingerprint_of
from cowo._runtime.scope import Scope
from cowo._text import digest, headline

_MOST_RERUNS = 4
_PATH = re.compile(r"[\w./@+-]*\w")


@dataclass(frozen=True)
class FailedRun:
    complaint: str
    tests: list[str] = field(default_factory=list)
    """The tests that failed, as far as their names are known."""
    suspects: list[int] = field(default_factory=list)
    """The positions of the changes whose files the output names."""
    is_from_earlier_start: bool = False

    @property
    def names(self) -> list[str]:
        """The names under which to report the failure if it proves flaky."""
        return self.tests or [headline(self.complaint.strip().rpartition("\n")[2], 200).unmasked]


class Checker:
    """The runner of one check on the commits of one merge queue."""

    def __init__(
        self, check: Callable[..., Any], sites: Sequence[Site], branch: str, scope: Scope
    ) -> None:
        """Prepare a check that runs in each of the `sites`. This blocks on the disk."""
        self.flaky: set[str] = set()
        """The tests that have both failed and passed on the same files."""
        self._check = check
        self._command = check.command_line if isinstance(check, CommandBase) else None
        self._sites = sites
        self._branch = branch
        self._scope = scope
        self._shared = worktrees_of(scope.run)
        self._repo, _ = self._shared.pool.locate(sites[0].options.cwd)
        fingerprint = fingerprint_of(check, scope.run.reuse.facts.digest)
        self._key = digest(fingerprint, sorted(map(self._shared.key_of, sites)))
        self._runs: dict[str, FailedRun | None] = {}
        self._seen_failing: set[str] = set()
        self._trusts_earlier_failures = True

    def distrust_earlier_failures(self) -> None:
        """Make later checks run again what failed before the run was resumed."""
        self._trusts_earlier_failures = False

    async def failure(
        self, commit: str, base: str, changes: Sequence[git.Changes[Any]], *, to_blame: bool
    ) -> FailedRun | None:
        """Return how the check fails on `commit`, which is `base` with `changes`, or None.

        A failing check is run again if someone is to be blamed, or a test fails for the first time.
        """
        key = await in_thread(self._key_for, commit, base, join=True)
        if not (failed := await self._run_once(key, commit, base, changes)):
            return None
        is_new = not self._seen_failing.issuperset(failed.tests or [""])
        self._seen_failing.update(failed.tests or [""])
        if not (to_blame or is_new or self._is_flaky(failed.tests)):
            return failed
        always_failing = failed.tests
        for number in range(1, _MOST_RERUNS + 1):
            again = await self._run_once(digest(key, number), commit, base, changes)
            if again is None:
                self.flaky.update(failed.names)
                return None
            if not (failed.tests and again.tests):
                return again
            # Without a report, the output may name only the first test that failed.
            if self._command and self._command.reports_tests:
                self.flaky.update(set(failed.tests) ^ set(again.tests))
            always_failing = [test for test in always_failing if test in again.tests]
            failed = again
            if not self.flaky.issuperset(always_failing):
                break
        return failed

    async def require_sound(self, base: str) -> None:
        """Raise `BrokenBase` unless the check passes on `base`."""
        journal = self._scope.run.journal
        key = await in_thread(self._key_of_passing, base, join=True)
        if await journal.call(Journal.record, key):
            return
        if failed := await self._run(base, base, []):
            if again := await self._run(base, base, []):
                advice = "Mend the base or the check, and resume."
                if again.tests:
                    advice += " With {junit} in the check, tests that fail already do not count."
                raise BrokenBase(
                    f"the check already fails on the base of {self._branch!r} ({base:.12}). "
                    f"{advice}\n{again.complaint}"
                )
            self.flaky.update(failed.names)
        await journal.call(Journal.save, key, Record("accepted"))

    def _is_flaky(self, tests: list[str]) -> bool:
        return bool(tests) and self.flaky.issuperset(tests)

    def _key_of_passing(self, commit: str) -> str:
        """Return the key of the record that says the commit passed, and so can serve as a base."""
        return digest("land base", self._key, self._repo.git.tree(commit))

    def _key_for(self, commit: str, base: str) -> str:
        key = digest("land check", self._key, self._repo.git.tree(commit))
        if self._command and self._command.reports_tests:
            key = digest(key, self._repo.git.tree(base))
        return key if self._trusts_earlier_failures else digest(key, "resumed")

    async def _run_once(
        self, key: str, commit: str, base: str, changes: Sequence[git.Changes[Any]]
    ) -> FailedRun | None:
        journal = self._scope.run.journal
        if key in self._runs:
            failed = self._runs[key]
        elif record := await journal.call(Journal.record, key):
            # The first releases recorded only the complaint.
            said = {"complaint": record.answer} if isinstance(record.answer, str) else record.answer
            failed = FailedRun(**{**said, "is_from_earlier_start": True}) if said else None
        else:
            if failed := await self._run(commit, base, changes):
                await self.require_sound(base)  # The base or the machine may be at fault.
            if failed is None or self._trusts_earlier_failures:
                await journal.call(Journal.save, key, Record("accepted", failed and asdict(failed)))
        self._runs[key] = failed
        if failed is None:
            passing = await in_thread(self._key_of_passing, commit, join=True)
            await journal.call(Journal.save, passing, Record("accepted"))
        return failed

    async def _run(
        self, commit: str, base: str, changes: Sequence[git.Changes[Any]]
    ) -> FailedRun | None:
        run = self._scope.run
        task = self._scope.task
        assert task
        what = f"with {len(changes)} more of the changes" if changes else "the base"
        run.emit(Noted(run.id, task.id, task.name, f"Checking {commit:.12}, {what}"))
        for site in self._sites:
            complaint, output, tests = await self._run_at(commit, Base(site, base), changes)
            if complaint:
                suspects = await in_thread(_suspects, output or complaint, changes, join=True)
                return FailedRun(complaint, tests, suspects)
        return None

    async def _run_at(
        self, commit: str, base: Base, changes: Sequence[git.Changes[Any]]
    ) -> tuple[str | None, str, list[str]]:
        """Run the check at one site. Return its complaint, relevant output and failed tests."""
        scope = self._scope
        if command := self._command:
            outcome = await run_on(command, commit, base, scope)
            complaint = outcome.complaint and sendable(outcome.complaint)
            announce(scope, command.line, complaint)
            return complaint, outcome.evidence, outcome.failed_tests
        options, recipe = base.site
        async with self._shared.borrowed(options.cwd, recipe, commit) as prepared:
            folder = prepared.cwd
            arguments = [list(changes), folder] if takes_folder(self._check) else [folder]
            spec = spec_in(prepared, options.thread_spec())
            with in_a_worktree(self._check), checked_against(base):
                return await complaint_of(self._check, arguments, spec, scope), "", []


def _suspects(output: str, changes: Sequence[git.Changes[Any]]) -> list[int]:
    """Return the positions of the changes with a file that the output names, even as `test_NAME`.

    This only decides the order of the checks. Output that names them all tells nothing.
    """
    words = set(_PATH.findall(output))
    # A path in the output may be absolute, or relative to a folder inside the repository.
    paths = {word.removeprefix("./") for word in words if "." in word}
    tails = {path.split("/", at)[-1] for path in paths for at in range(path.count("/") + 1)}
    parts = {part for word in words for part in re.split(r"[./]", word)}

    def is_named(file: str) -> bool:
        is_relative = any(file.split("/", at)[-1] in paths for at in range(1, file.count("/") + 1))
        return file in tails or is_relative or f"test_{PurePosixPath(file).stem}" in parts

    named = [at for at, change in enumerate(changes) if any(map(is_named, change.files))]
    return named if len(named) < len(changes) else []
